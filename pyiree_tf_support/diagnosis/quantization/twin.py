"""A file's float twin: each of its ops in float32, with quantisation put back where wanted."""

import functools
from collections.abc import Collection, Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.opened_file import Arrays, FileOp, OpenedFile, OpFunction, Tensors
from pyiree_tf_support.diagnosis.quantization import noise

# For a tensor: the step between its integers, and the least and the greatest value.
Grids = Mapping[int, tuple[float, float, float]]


def on_grid(array: np.ndarray, step: float, low: float, high: float) -> np.ndarray:
  steps = np.atleast_1d(array.clip(np.float32(low), np.float32(high)))
  steps *= np.float32(1 / step)
  np.rint(steps, out=steps)
  steps *= np.float32(step)
  return steps.reshape(array.shape)


class FloatTwin:
  """Ops run with the source's own weights where those are known, unless they are `rounded`.

  Attributes:
    grids: Those of the file's quantised tensors.
    trained: The tensors that the source quantises too, as after quantisation-aware training.
  """

  def __init__(self, file: OpenedFile) -> None:
    self.file, self.graph = file, file.graph
    tensors = self.graph.tensors.items()
    self.grids: Grids = {i: (t.scale[0], *t.range) for i, t in tensors if t.scale and t.range}
    self.trained: Collection[int] = ()
    self.with_file_weights = functools.cache(file.in_float)
    self._as_it_is = functools.cache(file.alone)
    self._with_source_weights: dict[FileOp, OpFunction] = {}

  def use_constants(self, op: FileOp, constants: Mapping[int, np.ndarray]) -> None:
    self._with_source_weights.pop(op, None)
    if constants:
      self._with_source_weights[op] = self.file.in_float(
        op, lambda index, own: own.values if index is None else constants.get(index, own.values)
      )

  def function(self, op: FileOp, rounded: bool = False) -> OpFunction:
    if rounded and op.arithmetic == "hybrid":
      return self._as_it_is(op)
    return not rounded and self._with_source_weights.get(op) or self.with_file_weights(op)

  def run(
    self, inputs: Arrays, rounded: Collection[int] = (), grids: Grids | None = None
  ) -> Tensors:
    """Returns every tensor. The ops at `rounded` have the file's weights."""
    grids = {**(grids or {}), **{index: self.grids[index] for index in self.trained}}
    tensors = dict(zip(self.graph.inputs, inputs, strict=True))
    for op in self.graph.ops:
      results = self.function(op, op.index in rounded)([tensors[index] for index in op.inputs])
      for index, result in zip(op.outputs, results, strict=True):
        tensors[index] = on_grid(result, *grids[index]) if index in grids else result
    return tensors

  def run_part(
    self, ops: Sequence[FileOp], given: Tensors, dithered: Collection[int], seed: int | None
  ) -> Tensors:
    """With a seed, floats are shaken, and the constants of the ops at `dithered` rounded anew."""
    random = np.random.default_rng(seed)
    tensors = dict(given)
    for op in ops:
      function, inputs = self.function(op), [tensors[index] for index in op.inputs]
      if seed is not None and op.computes:
        inputs = [noise.shaken(array, random) for array in inputs]
      if seed is not None and op.index in dithered:
        function = self.file.in_float(op, lambda _, c: noise.shaken(c.values, random, c.step))
      tensors.update(zip(op.outputs, function(inputs), strict=True))
    return tensors
