"""The weights of one op of a file as "rows": with a row for each output channel."""

import functools

import numpy as np

from pyiree_tf_support.backends.core.opened_file import (
  Constant,
  FileOp,
  FileReader,
  FileStep,
  hadamard_matrix,
)

# The cosine from which two rows are alike. Rounding to 4 bits leaves about 0.99.
SIMILAR = 0.98
# The quantile of the rows' cosines that stands for a layer, so that some rows may be unlike.
_LIKENESS_QUANTILE = 0.6
# How many rows are looked at to choose among layouts, products and foldings.
GLANCE = 32


def few_rows(count: int) -> slice:
  """Returns a slice that picks a few of `count` rows, evenly spread."""
  return slice(None, None, max(1, count // GLANCE))


class StoredWeights:
  """The weights of one op of a file, with a row for each output channel, and its bias."""

  def __init__(self, op: FileOp | FileStep, weights: Constant, bias: Constant | None) -> None:
    self.bias = bias
    self._axis = op.channel_axis
    self.rotation = op.rotation
    self._shape = np.moveaxis(weights.values, self._axis, 0).shape
    self.rows = weights.rearranged(self._as_rows)

  @classmethod
  def of_step(cls, step: FileStep, reader: FileReader) -> "StoredWeights":
    """Reads the weights and the bias of an op of a file."""
    assert step.weights is not None
    bias = None if step.bias is None else reader.constant(step.bias)
    return cls(step, reader.constant(step.weights), bias)

  def _as_rows(self, array: np.ndarray) -> np.ndarray:
    return np.moveaxis(array, self._axis, 0).reshape(self._shape[0], -1)

  def as_stored(self, rows: np.ndarray) -> np.ndarray:
    """Returns rows in the shape that the file has its weights in."""
    return np.ascontiguousarray(np.moveaxis(rows.reshape(self._shape), 0, self._axis))

  def rotated(self, rows: np.ndarray) -> np.ndarray:
    """Returns the source's rows with the same Hadamard rotation as the file's, if any.

    Some quantisers rotate the weights before rounding them, to spread the few large ones out.
    """
    if not self.rotation:
      return rows
    return (rows.reshape(-1, self.rotation) @ self._matrix).reshape(rows.shape)

  @functools.cached_property
  def _matrix(self) -> np.ndarray:
    return hadamard_matrix(self.rotation)

  def likeness(self, rows: np.ndarray) -> float:
    """Returns a cosine that is near 1 when many rows differ from the file's only by a factor.

    Folding multiplies each row by a factor, so this recognises a layer before its folding is known.
    """
    few = few_rows(len(rows))
    in_file = np.float64(self.rows.values[few])
    in_source = np.float64(self.rotated(rows[few]))
    lengths = np.sqrt((in_file**2).sum(axis=1) * (in_source**2).sum(axis=1))
    cosines = np.abs((in_file * in_source).sum(axis=1)) / lengths
    cosines = np.sort(cosines[np.isfinite(cosines)])
    if not cosines.size:
      return 0.0
    return float(cosines[int(_LIKENESS_QUANTILE * cosines.size)])
