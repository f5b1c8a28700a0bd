"""LiteRT's interpreter, as a worker uses it. It needs numpy and `ai-edge-litert` only."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ai_edge_litert import interpreter as litert

from pyiree_tf_support.values import dtypes


class LiteRtRuntime:
  """A converted model with its own state.

  Args:
    delegates: Whether to apply the default delegate, XNNPACK.
    output_dtypes: The dtypes that each signature returns, which say how many results are real.
    layouts: For a signature with names of its own: that `function`, its `inputs` and its `outputs`.
  """

  def __init__(
    self,
    path: str,
    delegates: bool,
    output_dtypes: Mapping[str, Sequence[str]],
    layouts: Mapping[str, Mapping[str, Any]] | None = None,
  ) -> None:
    self._layouts = layouts or {}
    resolvers = litert.OpResolverType
    resolver = resolvers.AUTO if delegates else resolvers.BUILTIN_WITHOUT_DEFAULT_DELEGATES
    self._interpreter = litert.Interpreter(model_path=path, experimental_op_resolver_type=resolver)
    self._output_dtypes = output_dtypes
    self._runners: dict[str, Any] = {}

  @classmethod
  def signatures(cls, path: str) -> dict[str, Any]:
    """Returns the `inputs` and `outputs` of each signature: a name, dtype and shape for each."""
    interpreter = cls(path, False, {})._interpreter
    runners = {n: interpreter.get_signature_runner(n) for n in interpreter.get_signature_list()}
    return {
      name: {
        "inputs": _described(runner.get_input_details()),
        # A function with no results is converted with a dummy.
        "outputs": [o for o in _described(runner.get_output_details()) if o[0] != "nothing"],
      }
      for name, runner in runners.items()
    }

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    # By name: the interpreter puts output_10 before output_2.
    layout: Mapping[str, Any] = self._layouts.get(function) or {
      "function": function,
      "inputs": [f"input_{i}" for i in range(len(inputs))],
      "outputs": [f"output_{i}" for i in range(len(self._output_dtypes[function]))],
    }
    if (signature := layout["function"]) not in self._runners:
      self._runners[signature] = self._interpreter.get_signature_runner(signature)
    runner = self._runners[signature]
    try:
      results = runner(**dict(zip(layout["inputs"], inputs, strict=True)))
    except ValueError as error:
      if "Invalid tensor size" not in str(error):
        raise
      # The call has run, but the Python wrapper cannot fetch a result that has no elements.
      results = {
        name: np.empty(output["shape"], output["dtype"])
        if 0 in output["shape"]
        else self._interpreter.get_tensor(output["index"], runner._subgraph_index)
        for name, output in runner.get_output_details().items()
      }
    outputs = [np.asarray(results[name]) for name in layout["outputs"]]
    return [dtypes.as_bytes(o) if dtypes.is_string(o.dtype) else o for o in outputs]


def _described(details: Mapping[str, Any]) -> list[Any]:
  return [
    (
      name,
      dtypes.dtype_name(np.dtype(tensor["dtype"])),
      [None if size < 0 else int(size) for size in tensor["shape_signature"]],
    )
    for name, tensor in details.items()
  ]
