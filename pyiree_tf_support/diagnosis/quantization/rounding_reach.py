"""How far rounding can move a file's answers, measured on its float twin.

The twin is run with small random errors in every op. The "dithered" ops also have their constants
moved by half a step, since nothing says what those were before the file rounded them.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.worst_calls import joined

# Times the usual error. Luck can take an answer somewhat beyond that, but not this far.
_FAR = 10.0


class RoundingReach:
  """The reach of rounding in one call, which the file takes as these `batches`.

  If it has variables, each batch gets the values that the one before it has left.
  """

  def __init__(
    self, file: FileUnderExamination, batches: Sequence[Arrays], dithered: Collection[int] = ()
  ) -> None:
    self._file = file
    self._examiner = file.examiner
    self._outputs = file.graph.outputs
    self._batches = batches
    self._dithered = dithered
    self._unrounded = self._run_each(file.examiner.run_unrounded)
    self._shaken: list[list[list[np.ndarray]]] = []  # By draw, by batch, and by output.

  def _run_each(
    self, run: Callable[..., list[np.ndarray]], *arguments: object
  ) -> list[list[np.ndarray]]:
    results: list[list[np.ndarray]] = []
    for batch in self._batches:
      state = self._file.state_in(results[-1] if results else batch)
      inputs = [*batch[: len(batch) - len(state)], *state]
      results.append(run(inputs, self._outputs, *arguments))
    return results

  def of_twin(self, position: int, expected: np.ndarray) -> Reach:
    """Returns where the error of an output of the twin lies."""
    return self.of(position, _output(self._unrounded, position, like=expected), expected)

  def twin_snr_db(self, position: int, expected: np.ndarray) -> float:
    """Returns how near an output of the twin is. One of another shape is all error."""
    actual = _output(self._unrounded, position, like=expected)
    if actual is None:
      return 0.0
    error = margins.energy(margins.difference(actual, expected))
    return margins.decibels(margins.energy(expected), error)

  def of(self, position: int, actual: np.ndarray | None, expected: np.ndarray) -> Reach:
    """Returns where the error of any answer for an output lies. None has another shape."""
    if actual is None or actual.shape != expected.shape:
      return Reach.FAR_BEYOND
    if margins.is_tight(actual, expected):
      return Reach.WITHIN
    error = margins.difference(actual, expected)
    # One draw settles most cases, and each costs a rebuilding of the dithered ops.
    if expected.dtype.kind == "f" and margins.is_as_small(
      error, next(self._effects(position, expected))
    ):
      return Reach.WITHIN
    usual = margins.usual_error(self._effects(position, expected), expected)
    if margins.is_within(error, usual):
      return Reach.WITHIN
    return Reach.BEYOND if margins.is_within(error, _FAR * usual) else Reach.FAR_BEYOND

  def _effects(self, position: int, like: np.ndarray) -> Iterator[np.ndarray]:
    """Yields, without end, how far a random rounding moves an output."""
    unrounded = _output(self._unrounded, position, like)
    for seed in itertools.count():
      if seed == len(self._shaken):
        self._shaken.append(self._run_each(self._examiner.run_shaken, self._dithered, seed))
      moved = _output(self._shaken[seed], position, like)
      if moved is None or unrounded is None:
        yield np.zeros(like.shape)
      else:
        yield margins.difference(moved, unrounded)


def _output(results: Sequence[Arrays], position: int, like: np.ndarray) -> np.ndarray | None:
  return joined([result[position] for result in results], like)
