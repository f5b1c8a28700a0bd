"""TensorFlow's dumping debugger, with what it takes to read the first NaN off its records."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.support import tf_graphs, tf_internals

# The ops that run another graph.
_CALLS = ("StatefulPartitionedCall", "While", "If", "Case")
# The debugger's ops have no kernels for these, and would fail the program.
_UNSUPPORTED_DTYPES = ("float8", "float4", "int4", "uint4", "int2", "uint2")


class OpDumpWriter(tf_internals.DumpingCallback):
  """An `OpDebugger` that writes TensorFlow's own format, so TensorBoard opens the result."""

  def __init__(
    self,
    folder: str,
    mode: str,
    buffer_size: int,
    op_regex: str | None,
    keeps_dtype: Callable[[tf.DType], bool] | None,
  ) -> None:
    mode_number = tf_internals.TensorDebugMode.Value(mode)
    super().__init__(folder, mode_number, buffer_size, op_regex, keeps_dtype)
    self._ops_seen: dict[tf.Graph, int] = {}  # How many ops each graph had at its last callback.
    self.get_writer()  # Threads would race to make it.

  def close(self) -> None:
    self.get_writer().Close()

  def callback(
    self, op_type: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any, graph: Any
  ) -> Any:
    """Records an op. In a graph, it also adds the edges that keep the records in order."""
    op_type = tf.compat.as_str(op_type)  # Some eager ops give bytes, on which `op_regex` raises.
    if graph is None and self._is_filtered_out(op_type, outputs):
      return None
    replacements = super().callback(op_type, inputs, attrs, outputs, op_name, graph)
    if graph is not None and outputs:
      for op in self._take_new_ops(outputs[0].op):
        _keep_records_in_order(op)
    return replacements

  def _take_new_ops(self, op: tf.Operation) -> Sequence[tf.Operation]:
    """Returns the ops that were added to a graph since the last callback, up to `op` itself.

    Some ops, such as the calls of functions, are made with no callback. All the ops that the graph
    has now are marked as seen.
    """
    seen = self._ops_seen.get(op.graph, 0)
    self._ops_seen[op.graph] = op.graph.version
    number = getattr(op, tf_internals.OP_ID)  # A graph numbers its ops from one.
    if number == seen + 1:
      return [op]
    return op.graph.get_operations()[seen:number]

  def _is_filtered_out(self, op_type: str, outputs: Sequence[tf.Tensor]) -> bool:
    """Whether the options keep no output of an op. TensorFlow would still list an eager one."""
    if not self._op_regex and not self._tensor_dtypes:
      return False
    return not any(self._should_dump_tensor(op_type, output.dtype) for output in outputs)

  def _should_dump_tensor(self, op_type: str, dtype: tf.DType) -> bool:
    """Overrides TensorFlow's filter, to leave out the outputs that its debugger cannot handle."""
    if dtype.name.startswith(_UNSUPPORTED_DTYPES):
      return False
    if dtype == tf.string and self.tensor_debug_mode == tf_internals.TensorDebugMode.FULL_TENSOR:
      return False  # TensorFlow's reader, and so TensorBoard, raises on them.
    return super()._should_dump_tensor(op_type, dtype)


def _keep_records_in_order(op: tf.Operation) -> None:
  """Makes a value's record come before the record of anything that is computed from it.

  Within a graph they already do. But a call or a loop that uses a variable is not ordered against
  the records around it, so an op that only passed a NaN on could be recorded before its maker.
  """
  sources = [tf_graphs.before_identities(tensor).op for tensor in op.inputs]
  calls = [source for source in sources if source.type in _CALLS]
  if op.type in _CALLS:  # The call waits for earlier calls, and for the records of its inputs.
    earlier = list(calls)
    for source in sources:
      earlier.extend(_records_of(source))
    tf_internals.add_control_inputs(op, earlier)
  elif calls:  # The op's records wait for the calls that gave it its inputs.
    for record in _records_of(op):
      tf_internals.add_control_inputs(record, calls)


def _records_of(op: tf.Operation) -> Iterator[tf.Operation]:
  """Yields the debugger's ops that write the records of this op's outputs."""
  for output in op.outputs:
    for consumer in output.consumers():
      if consumer.type == "DebugIdentityV2":
        yield consumer
      elif consumer.type == "DebugNumericSummaryV2":
        yield from _records_of(consumer)
