"""The ranges that the samples need, and what the file would gain from having those.

A "grid" is the values that a quantised tensor can hold. The "ends" are the tensors at which the
loss is measured (`ends.py`), and an "energy" is a sum of squares.
"""

import dataclasses
import functools
import itertools
import statistics
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, Span, Tensors
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import ends
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin, Grid, Grids

# Of a signal's energy. A gain is counted only up to this SNR of 55 dB. A 16-bit file has so little
# error that not clipping a single value would otherwise look like a large gain.
_NEGLIGIBLE_ERROR = 10**-5.5
# The steps from the least integer to the greatest.
_INT8_STEPS = 255
# The same for int16, which is symmetric and so leaves out its least integer.
_INT16_STEPS = 65534
# The step of a tensor that is always zero. Values are divided by it.
_LEAST_STEP = 1e-12


@dataclasses.dataclass(frozen=True)
class Recalibration:
  """The outcome of a simulated calibration on the samples.

  Attributes:
    gain_at_logits_db: How much the error falls, in the tensor of logits where it falls most.
    snr_db, recalibrated_snr_db: Those of the worst output, as the file is and as it would be.
  """

  gain_at_logits_db: float
  snr_db: float
  recalibrated_snr_db: float


@dataclasses.dataclass(frozen=True)
class _EndEnergies:
  """The energies of the signal, and of the error `before` and `after` a new calibration.

  Each has a row for each call, and a column for each end.
  """

  signal: np.ndarray
  before: np.ndarray
  after: np.ndarray

  def columns(self, chosen: slice) -> "_EndEnergies":
    return _EndEnergies(self.signal[:, chosen], self.before[:, chosen], self.after[:, chosen])


class Ranges:
  """What the float twin's tensors held, call by call.

  Attributes:
    ends: The tensors at which a gain is measured: the logits, and then the outputs.
    expected: What those held in each call.
  """

  def __init__(self, twin: FloatTwin) -> None:
    self._twin = twin
    graph = twin.graph
    real = [index for index in graph.producers if graph.tensors[index].is_real]
    self._spans: dict[int, list[Span]] = {index: [] for index in real}
    self._clipped_values = dict.fromkeys(real, 0)
    self._all_values = dict.fromkeys(real, 0)
    self._logits = ends.logits_of(graph)
    self.ends = [*self._logits, *ends.outputs_of(graph)]
    self.expected: list[Tensors] = []

  def add(self, tensors: Tensors) -> None:
    """Takes note of the twin's tensors in one more call."""
    self.expected.append(ends.only(self.ends, tensors))
    for index, spans in self._spans.items():
      array = tensors[index]
      spans.append(_span_of(array))
      self._all_values[index] += array.size
      if index in self._twin.grids:
        self._clipped_values[index] += _count_clipped(array, spans[-1], self._twin.grids[index])

  def of(self, index: int, without: int | None = None) -> Span:
    """Returns a tensor's range over all calls, or all but the one with the number `without`."""
    spans = self._spans[index]
    if without is not None and len(spans) > 1:
      spans = spans[:without] + spans[without + 1 :]
    return _covering(spans)

  def clipped(self, index: int) -> float:
    """Returns the share of a tensor's values that lie outside the file's range."""
    return self._clipped_values[index] / max(1, self._all_values[index])

  @functools.cached_property
  def _groups(self) -> set[frozenset[int]]:
    """The sets of tensors that must share a grid, as a pooling's input and result do.

    An input and a result of an op without weights are in one set if the file gives them one grid.
    """
    grids = self._twin.grids
    group_of = {index: frozenset([index]) for index in grids if index in self._spans}
    for op in self._twin.graph.ops:
      if op.weights is not None:
        continue
      for given, result in itertools.product(op.inputs, op.outputs):
        if given in group_of and result in group_of and grids[given] == grids[result]:
          joined = group_of[given] | group_of[result]
          group_of.update(dict.fromkeys(joined, joined))
    return set(group_of.values())

  def _calibrated_grids(self, without: int | None) -> Grids:
    """Returns the grids that calibrating would give, on all calls but number `without`."""
    graph = self._twin.graph
    grids = dict(self._twin.grids)
    for group in self._groups:
      if any(graph.producers[index].role in ("squashes", "fixed_range") for index in group):
        continue  # No calibration changes such a range, as that of a softmax.
      span = _covering([self.of(index, without) for index in group])
      grid = _grid_for(span, graph.tensors[min(group)].dtype)
      grids.update(dict.fromkeys(group, grid))
    return grids

  def recalibration(
    self, calls: Sequence[Arrays], answers: Sequence[Tensors], is_fair: bool
  ) -> Recalibration:
    """Simulates the file with the ranges that the samples need, and scores it on `calls`.

    `calls` are the inputs of the first few calls whose tensors were given to `add`, in that order.

    Args:
      answers: What the file gives at the `ends`, as it is.
      is_fair: A call has no say in its own ranges.
    """
    signal = []
    before = []
    after = []
    of_all_calls = self._calibrated_grids(without=None)
    for number, inputs in enumerate(calls):
      grids = self._calibrated_grids(without=number) if is_fair else of_all_calls
      simulated = self._twin.run_quantized(inputs, grids)
      expected = self.expected[number]
      signal.append(ends.energies(self.ends, expected))
      before.append(ends.error_energies(self.ends, answers[number], expected))
      after.append(ends.error_energies(self.ends, simulated, expected))
    energies = _EndEnergies(np.array(signal), np.array(before), np.array(after))
    at_logits = energies.columns(slice(len(self._logits)))
    at_outputs = energies.columns(slice(len(self._logits), None))
    return Recalibration(
      gain_at_logits_db=_largest_gain(at_logits),
      snr_db=_worst_snr(at_outputs.signal, at_outputs.before),
      recalibrated_snr_db=_worst_snr(at_outputs.signal, at_outputs.after),
    )


def _span_of(array: np.ndarray) -> Span:
  """Returns the range of an array's finite values."""
  if not array.size:
    return 0.0, 0.0
  low, high = float(array.min()), float(array.max())
  if np.isfinite(high - low):
    return low, high
  finite = array[np.isfinite(array)]
  return float(finite.min(initial=0)), float(finite.max(initial=0))


def _covering(spans: Sequence[Span]) -> Span:
  lows, highs = zip(*spans, strict=True)
  return min(lows), max(highs)


def _count_clipped(array: np.ndarray, span: Span, grid: Grid) -> int:
  """Returns how many values lie more than a step outside a grid. `span` is that of the array."""
  low, high = span
  count = 0
  if low < grid.low - grid.step:
    count += int(np.count_nonzero(array < grid.low - grid.step))
  if high > grid.high + grid.step:
    count += int(np.count_nonzero(array > grid.high + grid.step))
  return count


def _grid_for(span: Span, dtype: str) -> Grid:
  """Returns the grid that the converter gives a range. Zero is one of its values."""
  low, high = span
  low, high = min(low, 0), max(high, 0)
  steps = _INT8_STEPS
  if dtype == "int16":
    low, high = min(low, -high), max(high, -low)
    steps = _INT16_STEPS
  step = max((high - low) / steps, _LEAST_STEP)
  low = round(low / step) * step
  return Grid(step, low, high=low + steps * step)


def _worst_snr(signal: np.ndarray, error: np.ndarray) -> float:
  """Returns the signal-to-noise ratio of the worst end, over all calls."""
  totals = zip(signal.sum(axis=0), error.sum(axis=0), strict=True)
  return min((margins.decibels(*total) for total in totals), default=0)


def _largest_gain(energies: _EndEnergies) -> float:
  """Returns the decibels by which the error falls, at the end where it falls the most."""
  floored = np.maximum(energies.after, _NEGLIGIBLE_ERROR * energies.signal)
  gains = []
  for before, after in zip(energies.before.T, floored.T, strict=True):
    gains.append(margins.decibels(before.sum(), after.sum()))
    # One odd sample, which the others' ranges clip, must not hide a gain on all the rest.
    by_call = [_gain(*errors) for errors in zip(before, after, strict=True)]
    gains.append(statistics.median(by_call))
  return max(gains, default=0)


def _gain(before: float, after: float) -> float:
  """Returns the decibels by which one error falls, or 0 if it is zero before or after."""
  return margins.decibels(before, after) if before and after else 0
