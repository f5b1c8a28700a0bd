"""A file's float twin: each of its ops in float32, with quantisation put back where wanted.

The twin separates the causes of an error. Where it differs from the source, the file is of another
model or was converted wrongly. Where the real run differs from it by more than rounding, a kernel
is wrong. Quantising only some of its ops shows what each of them loses.
"""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.opened_file import (
  Arrays,
  Constant,
  FileOp,
  FileTensor,
  OpenedFile,
  OpFunction,
  Tensors,
)
from pyiree_tf_support.diagnosis.files import margins


class Grid(NamedTuple):
  """The values that a quantised tensor can hold: from `low` to `high`, a `step` apart."""

  step: float
  low: float
  high: float

  def round(self, array: np.ndarray) -> np.ndarray:
    """Returns the nearest of these values to each element."""
    values = np.atleast_1d(array.clip(np.float32(self.low), np.float32(self.high)))
    values *= np.float32(1 / self.step)
    np.rint(values, out=values)
    values *= np.float32(self.step)
    return values.reshape(array.shape)


# By the index of a tensor.
Grids = Mapping[int, Grid]


def grid_of(tensor: FileTensor) -> Grid | None:
  """Returns None for a tensor that is not quantised."""
  if not tensor.scale or not tensor.range:
    return None
  return Grid(tensor.scale.step, *tensor.range)


class FloatTwin:
  """The ops of a file in float32. Each has the source's own weights, where those are known.

  Attributes:
    grids: Those of the file's quantised tensors.
    trained: The tensors that the source quantises too, as after quantisation-aware training.
  """

  def __init__(self, file: OpenedFile) -> None:
    self.file = file
    self.graph = file.graph
    self.grids: dict[int, Grid] = {}
    for index, tensor in self.graph.tensors.items():
      grid = grid_of(tensor)
      if grid:
        self.grids[index] = grid
    self.trained: Collection[int] = ()
    self._with_file_weights: dict[int, OpFunction] = {}
    self._as_it_is = functools.cache(file.alone)
    self._with_source_weights: dict[int, OpFunction] = {}

  def use_constants(self, op: FileOp, constants: Mapping[int, np.ndarray]) -> None:
    """Gives an op the source's constants, by their indices. With none, it has the file's again."""

    def values(index: int | None, stored: Constant) -> np.ndarray:
      return stored.values if index is None else constants.get(index, stored.values)

    self._with_source_weights.pop(op.index, None)
    if constants:
      self._with_source_weights[op.index] = self.file.in_float(op, values)

  def with_file_weights(self, op: FileOp) -> OpFunction:
    """Returns an op in float32, with the weights that the file has."""
    if op.index not in self._with_file_weights:
      self._with_file_weights[op.index] = self.file.in_float(op)
    return self._with_file_weights[op.index]

  def function(self, op: FileOp) -> OpFunction:
    """Returns an op with the source's weights, or failing that with the file's."""
    return self._with_source_weights.get(op.index) or self.with_file_weights(op)

  def _rounded_function(self, op: FileOp) -> OpFunction:
    """Returns an op with the file's weights.

    A hybrid op also rounds its float inputs to 8 bits, inside its kernel. A float32 copy would
    leave that loss out, so the real op is run.
    """
    if op.arithmetic == "hybrid":
      return self._as_it_is(op)
    return self.with_file_weights(op)

  def run(
    self,
    inputs: Arrays,
    rounded: Collection[int] = (),
    grids: Grids | None = None,
    known: Tensors | None = None,
  ) -> Tensors:
    """Makes a call, and returns every tensor.

    Args:
      rounded: The ops that have the file's weights.
      grids: Those to which tensors are rounded. The trained ones always have the file's.
      known: The call's tensors with nothing rounded. Ops that would repeat those are not run.
    """
    changed = set(grids or ())  # The tensors that may not be the `known` ones.
    grids = dict(grids or {})
    for index in self.trained:
      grids[index] = self.grids[index]
    tensors = dict(zip(self.graph.inputs, inputs, strict=True))
    for op in self.graph.ops:
      if known and op.index not in rounded and changed.isdisjoint((*op.inputs, *op.outputs)):
        tensors.update((index, known[index]) for index in op.outputs)
        continue
      changed.update(op.outputs)
      function = self._rounded_function(op) if op.index in rounded else self.function(op)
      results = function([tensors[index] for index in op.inputs])
      for index, result in zip(op.outputs, results, strict=True):
        tensors[index] = grids[index].round(result) if index in grids else result
    return tensors

  def run_quantized(self, inputs: Arrays, grids: Grids) -> Tensors:
    """Makes a call as a sound runtime would, if the file had these grids."""
    return self.run(inputs, rounded=range(len(self.graph.ops)), grids=grids)

  def run_part(self, ops: Sequence[FileOp], given: Tensors) -> Tensors:
    """Runs some ops on the tensors that they start from, and returns every tensor."""
    tensors = dict(given)
    for op in ops:
      results = self.function(op)([tensors[index] for index in op.inputs])
      tensors.update(zip(op.outputs, results, strict=True))
    return tensors

  def run_part_shaken(
    self, ops: Sequence[FileOp], given: Tensors, dithered: Collection[int], seed: int
  ) -> Tensors:
    """Does what `run_part` does, with random errors as large as rounding leaves.

    The float inputs of each op that computes are moved a little. The ops whose indices are in
    `dithered` also have the file's constants moved by half a step, as another rounding might.
    """
    random = np.random.default_rng(seed)

    def rounded_anew(_: int | None, stored: Constant) -> np.ndarray:
      return margins.shaken(stored.values, random, stored.step)

    tensors = dict(given)
    for op in ops:
      inputs = [tensors[index] for index in op.inputs]
      if op.computes:
        inputs = [margins.shaken(array, random) for array in inputs]
      function = self.file.in_float(op, rounded_anew) if op.index in dithered else self.function(op)
      tensors.update(zip(op.outputs, function(inputs), strict=True))
    return tensors
