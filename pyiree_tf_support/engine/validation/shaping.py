"""Reading a data set's arrays as samples: which axis counts them, and what shape each takes.

A data set yields *parts*, which may not say whether they hold one sample or `many`. A sample is
mostly one row of a batch. It is `whole` if it holds all the arguments of a call instead, as for
a method with no batch axis. To fit `loosely` is to fit after a harmless reshape, as when `[784]`
or `[28, 28]` becomes `[28, 28, 1]`.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.datasets.dataset import Part, Wanted
from pyiree_tf_support.engine.validation import channel_order
from pyiree_tf_support.engine.validation.specs import MethodSpecs, Sizes, describe_inputs, fits
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

Shape = tuple[int, ...]
GIVE_A_LOOP = "give your own loop over one sample with --run file.py:function"


class ShapedArrays(NamedTuple):
  """An array for each input, with samples along the first axis. `whole` is as in `Samples`."""

  arrays: list[np.ndarray]
  whole: bool


class _Guess(NamedTuple):
  """What a part might hold: `many` samples or one, each a `whole` call or a row of a batch."""

  many: bool
  whole: bool


class Shaper:
  """Shapes the parts of a data set for one method.

  Args:
    as_stored: Each sample stays as it is, and gets a call to itself, as for a user's loop.

  Attributes:
    fixed_size: The one batch size that the method takes, if it has one.
  """

  def __init__(self, specs: MethodSpecs, as_stored: bool = False) -> None:
    self._specs = specs
    self._as_stored = as_stored
    batch_axis = _batch_axis(specs)
    self._has_batch_axis = batch_axis != ()
    self.fixed_size = batch_axis[0] if batch_axis else None

  def shaped(self, part: Part, arrays: list[np.ndarray], first_index: int) -> ShapedArrays:
    """Returns a part's arrays, one for each input, with samples along the first axis.

    It takes the first guess that fits exactly, or else the first that fits loosely.
    `first_index` is the part's place in the data set, for an error's message.
    """
    if self._as_stored or not self._specs.inputs:
      return ShapedArrays(_as_rows(arrays, bool(part.many)), whole=self._as_stored)
    guesses = self._guesses(part.many)
    for loosely in (False, True):
      for guess in guesses:
        found = self._shaped_as(guess, arrays, loosely)
        if found is not None:
          return found
    raise self._misfit(part, arrays, first_index)

  def _guesses(self, many: bool | None) -> list[_Guess]:
    """Returns what a part could be, with the likeliest first."""
    if not self._has_batch_axis:
      return [_Guess(bool(many), whole=True)]
    guesses = [_Guess(bool(many), whole=False)]
    if many is None and not self._takes_fixed_vectors():
      guesses.append(_Guess(many=True, whole=False))
    guesses.append(_Guess(bool(many), whole=True))
    return guesses

  def _takes_fixed_vectors(self) -> bool:
    """Whether each input is a vector of a fixed length.

    Such a vector is one sample, even if the method treats its elements as a batch.
    """
    shapes = [wanted.shape for wanted in self._specs.inputs]
    are_vectors = all(shape is not None and len(shape) == 1 for shape in shapes)
    return are_vectors and self.fixed_size is not None and self.fixed_size > 1

  def _shaped_as(
    self, guess: _Guess, arrays: list[np.ndarray], loosely: bool
  ) -> ShapedArrays | None:
    """Returns the arrays read as `guess` says, or None if they then do not fit the inputs."""
    all_rows = _as_rows(arrays, guess.many)
    if not all(rows.ndim and len(rows) == len(all_rows[0]) for rows in all_rows):
      return None
    shaped = []
    for rows, wanted in zip(all_rows, self._specs.inputs, strict=True):
      sizes = wanted.shape if guess.whole else less_the_batch(wanted.shape)
      shape = fitting_shape(rows.shape[1:], sizes, loosely)
      if shape is None:
        return None
      shaped.append(rows.reshape(len(rows), *shape))
    if guess.whole and self._has_batch_axis and all(rows.shape[1:2] == (1,) for rows in shaped):
      # Each call is a batch of one, so several can share a call.
      return ShapedArrays([rows[:, 0] for rows in shaped], whole=False)
    return ShapedArrays(shaped, guess.whole)

  def _misfit(self, part: Part, arrays: list[np.ndarray], first_index: int) -> UsageError:
    """Returns the error for a part that fits in no way, with advice to transpose or reshape it."""
    inputs = self._specs.inputs
    given_sizes = [sorted(rows.shape[1:]) for rows in _as_rows(arrays, bool(part.many))]
    wanted_sizes = [_sorted_sample_sizes(wanted) for wanted in inputs]
    fix = "Transpose them" if given_sizes == wanted_sizes else "Reshape them"
    for array, wanted in zip(arrays, inputs, strict=True):
      sizes = less_the_batch(wanted.shape)
      at = channel_order.of_misfit(array.shape[-len(sizes or ()) :], sizes)
      if at:
        fix = f"They have {at.against('it')}. Transpose them, as {at.move} does"
    subject = "The samples are" if part.many else f"Sample {part.name or first_index} is"
    given = ", ".join(text.describe(array) for array in arrays)
    message = (
      f"{subject} {given}, but {self._specs.shown_name} takes {describe_inputs(inputs)}. {fix}, "
      "with the samples along the first axis."
    )
    pairs = zip(_as_rows(arrays, bool(part.many)), inputs, strict=True)
    if any(_may_be_clip(rows.shape[1:], wanted) for rows, wanted in pairs):
      message += f" If each is a clip that the model takes piece by piece, {GIVE_A_LOOP}."
    return UsageError(message)


def _may_be_clip(shape: Shape, wanted: Wanted) -> bool:
  """Whether a sample has more axes or more values than one call takes."""
  sizes = less_the_batch(wanted.shape) or ()
  return len(shape) > len(sizes) or math.prod(shape) > math.prod(size or 1 for size in sizes)


def could_fit(array: np.ndarray, wanted: Wanted) -> bool:
  """Whether an array could be for this input, with or without a batch axis on either side."""
  for shape in (array.shape, array.shape[1:]):
    for sizes in (wanted.shape, less_the_batch(wanted.shape)):
      if fits(shape, sizes) or fitting_shape(shape, sizes, loosely=True) is not None:
        return True
  return False


def _batch_axis(specs: MethodSpecs) -> tuple[int | None, ...]:
  """Returns `(size,)` for a first axis that the inputs and outputs share, and `()` for none.

  The size is None if it is open. An input or output of unknown rank is taken to share the axis.
  """
  open_axis = (None,)
  if not specs.inputs:
    return open_axis
  taken = _first_axes([wanted.shape for wanted in specs.inputs])
  given = _first_axes([output.shape for output in specs.outputs])
  if len(taken) > 1:
    return ()
  axis = taken.pop() if taken else open_axis
  return axis if given <= {axis, open_axis} else ()


def _first_axes(shapes: Sequence[Sizes]) -> set[tuple[int | None, ...]]:
  """Returns the distinct first axes of these shapes, each as `(size,)`, or `()` for a scalar."""
  return {tuple(shape[:1]) for shape in shapes if shape is not None}


def less_the_batch(sizes: Sizes) -> Sizes:
  return None if sizes is None else sizes[1:]


def _sorted_sample_sizes(wanted: Wanted) -> list[int]:
  sizes = less_the_batch(wanted.shape) or ()
  return sorted(size or 0 for size in sizes)


def _as_rows(arrays: list[np.ndarray], are_many: bool) -> list[np.ndarray]:
  return arrays if are_many else [array[None] for array in arrays]


def fitting_shape(shape: Shape, sizes: Sizes, loosely: bool) -> Shape | None:
  """Returns the shape to give a sample so that it fits, or None if there is none."""
  candidates = _loose_shapes(shape, sizes) if loosely and sizes is not None else [shape]
  for candidate in candidates:
    if fits(candidate, sizes):
      return candidate
  return None


def _loose_shapes(shape: Shape, sizes: Sequence[int | None]) -> list[Shape]:
  """Returns the shapes that a sample could be given without reordering its values.

  They add or drop axes of size 1, or fold a flat row into the declared `sizes`.
  """
  candidates = [(1, *shape), (*shape, 1), _squeezed(shape)]
  declared = tuple(size or 1 for size in sizes)
  is_flat = len(shape) < 2
  has_as_many = math.prod(declared) == math.prod(shape)
  if has_as_many and (is_flat or _squeezed(shape) == _squeezed(declared)):
    candidates.append(declared)
  return candidates


def _squeezed(shape: Shape) -> Shape:
  return tuple(size for size in shape if size != 1)
