"""Holding a file on a runtime whose kernels were not examined to the same file on `cpu`.

Sound quantised kernels differ by a step here and there, and a deep network magnifies that. How much
is measured on the file itself: `cpu` runs the samples again with a *dither*, which is a random
change of less than a step to each input. That changes how every later value is rounded.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.runtime_facts import DepartsFromCpu
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.scoring import answer_of
from pyiree_tf_support.engine.validation.target import ValidationTarget

# The steps of an int8, into which the range of an input's samples is taken to be cut.
_STEPS = 255
# The dither is doubled, up to these sizes, while it moves nothing: the file's step may be coarser.
_SIZES = (1, 2, 4, 8, 16)
# How often the samples are dithered. One draw may move nothing where few values are near a tie.
_DITHERS = 3
# How many times the dither's effect a sound runtime may be from `cpu`. benchmarks/README.md has
# what LiteRT's other kernels reach.
_LIMIT = 3.0
# With fewer samples than this, the effect is so unsure that the limit is doubled.
_ENOUGH_SAMPLES = 8
# A sound kernel may round every result the other way, so the limit is never below this many steps.
_LEAST_STEPS = 1.5
# A channel is judged on its own from this many values. With fewer, one in many is off by chance.
_VALUES_IN_A_CHANNEL = 16

# For each output, its values in each call.
_Answers = dict[str, list[np.ndarray]]


def departure(
  target: ValidationTarget,
  on_cpu: ValidationTarget,
  drawn: Sequence[Call],
  worst: Sequence[Call],
  resets: bool,
) -> DepartsFromCpu | None:
  """Returns the output that is furthest beyond rounding, if any is. It raises what a call does.

  Args:
    drawn: A fair draw of the samples, which are judged together.
    worst: Calls for the samples on which the file is furthest off, which are judged one by one.
    resets: Each call starts from the initial state, and not only the first.
  """
  calls = [*drawn, *worst]
  expected = _answers(on_cpu, calls, resets)
  actual = _answers(target, calls, resets)
  if _are_equal(expected, actual):
    return None
  dithered = _dithered_answers(on_cpu, calls, resets, expected)
  found: list[DepartsFromCpu] = []
  for name, right in expected.items():
    output = _AnsweredOutput(name, right, actual[name], [each[name] for each in dithered])
    if output.can_be_measured:
      samples = sum(len(call.samples) for call in drawn)
      found += [output.worst_channel(len(drawn), samples), output.worst_call(calls, samples)]
  beyond = [each for each in found if each.error > each.limit]
  return max(beyond, key=_share_of_limit, default=None)


def _share_of_limit(found: DepartsFromCpu) -> float:
  return found.error / found.limit


def _answers(target: ValidationTarget, calls: Sequence[Call], resets: bool) -> _Answers:
  answers: _Answers = {}
  target.reset()
  for call in calls:
    for name, array in answer_of(target, call).outputs.items():
      answers.setdefault(name, []).append(call.rows(name, array))
    if resets:
      target.reset()
  return answers


def _dithered_answers(
  on_cpu: ValidationTarget, calls: Sequence[Call], resets: bool, expected: _Answers
) -> list[_Answers]:
  """Returns the answers for each draw of the least dither that moves any of them."""
  random = np.random.default_rng(0)
  scaled = on_cpu.input_scales().keys()
  for size in _SIZES:
    dithered = [
      _answers(on_cpu, [_dithered(call, scaled, size, random) for call in calls], resets)
      for _ in range(_DITHERS)
    ]
    if not all(_are_equal(expected, answers) for answers in dithered):
      break
  return dithered


def _dithered(call: Call, scaled: Collection[int], size: int, random: np.random.Generator) -> Call:
  """Returns a call with a dither. `scaled` has the positions of the inputs that are quantised."""
  inputs = []
  for position, array in enumerate(call.inputs):
    # It reaches past half a step, or samples that lie on the steps, as pixels do, would stay.
    steps = random.triangular(-size, 0, size, array.shape)
    if array.dtype.kind == "f":
      finite = array[np.isfinite(array)]
      step = (float(finite.max(initial=0)) - float(finite.min(initial=0))) / _STEPS
      moved = array + step * steps
    elif position in scaled:
      limits = np.iinfo(array.dtype)
      moved = np.rint(array + steps).clip(limits.min, limits.max)
    else:
      moved = array
    inputs.append(np.asarray(moved, array.dtype))
  return dataclasses.replace(call, inputs=inputs)


@dataclasses.dataclass(frozen=True)
class _AnsweredOutput:
  """One output in each call: on `cpu`, on the runtime, and on `cpu` with each draw of a dither."""

  name: str
  right: Sequence[np.ndarray]
  actual: Sequence[np.ndarray]
  dithered: Sequence[Sequence[np.ndarray]]

  @property
  def can_be_measured(self) -> bool:
    """An integer has no near misses, and a dither may change how many results there are."""
    if not all(_same_shapes(self.right, each) for each in (self.actual, *self.dithered)):
      return False
    return self.right[0].dtype.kind == "f" and len(self._levels) > 1

  @functools.cached_property
  def _levels(self) -> np.ndarray:
    levels = np.unique([_flat(each) for each in (self.right, *self.dithered)])
    return levels[np.isfinite(levels)]

  def _limits(self, effects: np.ndarray, samples: int) -> np.ndarray:
    step = float(np.diff(self._levels).min())
    limits = np.maximum(_LIMIT * effects, _LEAST_STEPS * step)
    return 2 * limits if samples < _ENOUGH_SAMPLES else limits

  def worst_channel(self, count: int, samples: int) -> DepartsFromCpu:
    """Returns the error and the limit of the worst channel, over the first `count` calls."""
    expected = _flat(self.right[:count])
    others = np.stack([_flat(each[:count]) for each in self.dithered])
    widths = {array.shape[-1] if array.ndim > 1 else 1 for array in self.right}
    channels = widths.pop()
    if widths or expected.size < channels * _VALUES_IN_A_CHANNEL:
      channels = 1
    errors = _by_channel(_flat(self.actual[:count]), expected, channels)
    effects = _by_channel(others, expected, channels)
    # A quiet channel may have been lucky, so none is held to less than the output's own effect.
    limits = self._limits(np.maximum(effects, _by_channel(others, expected, 1)), samples)
    worst = int(np.argmax(errors / limits))
    channel = worst if channels > 1 else None
    return DepartsFromCpu(self.name, channel, float(errors[worst]), float(limits[worst]), samples)

  def worst_call(self, calls: Sequence[Call], samples: int) -> DepartsFromCpu:
    """Returns the error of the worst call, which is held to the most that any dither did to any."""
    errors = self._by_call(self.actual)
    effect = np.max([self._by_call(each) for each in self.dithered])
    worst = int(np.argmax(errors))
    limit = float(self._limits(effect, samples))
    return DepartsFromCpu(self.name, None, errors[worst], limit, len(calls[worst].samples))

  def _by_call(self, answers: Sequence[np.ndarray]) -> list[float]:
    pairs = zip(answers, self.right, strict=True)
    return [float(_by_channel(own, right, 1)[0]) if own.size else 0.0 for own, right in pairs]


def _by_channel(values: np.ndarray, expected: np.ndarray, channels: int) -> np.ndarray:
  """Returns the root mean square difference of each channel. The pass rule sees to NaN."""
  with np.errstate(invalid="ignore"):
    differences = np.nan_to_num(values.astype(np.float64) - expected, posinf=0, neginf=0)
  return np.sqrt(np.mean(np.square(differences).reshape(-1, channels), axis=0))


def _are_equal(first: _Answers, second: _Answers) -> bool:
  return all(np.array_equal(_flat(first[name]), _flat(second[name])) for name in first)


def _flat(arrays: Sequence[np.ndarray]) -> np.ndarray:
  return np.concatenate([array.ravel() for array in arrays])


def _same_shapes(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> bool:
  return [array.shape for array in first] == [array.shape for array in second]
