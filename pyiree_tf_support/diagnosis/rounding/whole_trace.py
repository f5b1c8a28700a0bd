"""Whether rounding explains what differs, judged against float64 through a whole trace.

Throughout, `ours` is of the target and `theirs` of the reference. The two can have been given
slightly different inputs, so each has its own float64 result. An envelope is the range around a
float64 result that rounding can reach. A `stepped` result is what the backend gave while each of
its ops was checked, which keeps it from fusing them.
"""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.dataflow import Contents, outputs_of
from pyiree_tf_support.diagnosis.graph.history import Output, State, TracedCall
from pyiree_tf_support.diagnosis.graph.replay import WideReplay, size_of
from pyiree_tf_support.diagnosis.rounding import noisy_replays
from pyiree_tf_support.diagnosis.rounding.measures import (
  distance,
  is_identical,
  least_tolerance,
  magnitude,
  roundoff,
  smallest_normal,
  typical,
)
from pyiree_tf_support.diagnosis.rounding.noisy_replays import Envelope
from pyiree_tf_support.diagnosis.rounding.rounding_facts import (
  OpDoubt,
  OpTrouble,
  OutputDoubt,
  OutputTrouble,
)
from pyiree_tf_support.values import dtypes

# How many times worse than a sound run of the same graph a run can be by luck.
WORSE_BY_LUCK = 8
# An error of up to this many times the reference's counts as being as near float64.
_AS_NEAR = 4
# An element's error is usual while it is within twice this quantile of the reference's errors.
_USUAL_QUANTILE = 0.75
# The reference gets an element right if its error is this many times less than too much.
_MUCH_NEARER = 1000
# A relative error of the roundoff to this power leaves only a third of the digits.
_DIGITS_LEFT = 1 / 3
# A relative error beyond this is too much in any precision.
_MOST_RELATIVE_ERROR = 0.25


class Float64Run:
  """A trace in float64, with noisy copies beside it. Each has its own state from call to call."""

  def __init__(self, budget: Budget) -> None:
    self._budget = budget
    self.replay = WideReplay(budget)
    self._state: State = {}
    # A state is replaced and never changed in place, so the copies can start by sharing one.
    self._noisy_states: list[State] = [{}] * noisy_replays.SAMPLES
    self._calls = 0

  def reset(self) -> None:
    """Puts the variables back to their initial values."""
    self._state = {}
    self._noisy_states = [{}] * noisy_replays.SAMPLES

  def exact(self, call: TracedCall, inputs: Arrays) -> list[Contents]:
    """Makes the next call with no noise, and returns its results."""
    self._budget.begin(f"replaying {call} in float64")
    expected = [output.expected for output in call.differing]
    for array in (*inputs, *expected):
      self._budget.check_room_for(np.dtype(np.float64).itemsize * array.size)
    operands = [kernels.widen(array) for array in call.operands(inputs, self._state)]
    results = self.replay.run(call.program, operands)
    self._state = call.state_after(self._state, results)
    return results

  def envelopes(
    self, call: TracedCall, inputs: Arrays, exact: Sequence[Contents]
  ) -> list[Envelope]:
    """Makes the same call on each noisy copy, and returns an envelope for each result."""
    self._budget.begin(f"replaying {call} with rounding noise")
    for_states = noisy_replays.SAMPLES * size_of(self._state.values())
    self._budget.check_memory(for_states + noisy_replays.ENVELOPE_COPIES * size_of(exact))
    self._calls += 1
    envelopes = [Envelope(result) for result in exact]
    states = self._noisy_states

    def operands_of(index: int) -> list[Contents]:
      return call.operands(inputs, states[index])

    samples = noisy_replays.samples(call.program, operands_of, self._budget, seed=self._calls)
    for index, results in enumerate(samples):
      states[index] = call.state_after(states[index], results)
      for envelope, result in zip(envelopes, results, strict=True):
        envelope.add(result)
    return envelopes


def is_outside(
  array: np.ndarray, envelope: Envelope, where: np.ndarray | bool = True, gain: float = 1
) -> bool:
  """Whether an element at `where` is further off than `gain` times what rounding explains."""
  if array.shape != envelope.exact.shape:
    return True
  is_too_far = distance(array, envelope.exact) > gain * envelope.limit(array.dtype)
  return bool(np.any(where & is_too_far))


def reference_agrees(output: Output, envelope: Envelope) -> bool:
  """Whether the reference's own result is within a generous multiple of the envelope.

  If it is not, the float64 replay is a poor guide here, and is no ground to blame the target.
  """
  return not is_outside(output.expected, envelope, gain=noisy_replays.AMPLIFIED)


def doubts(
  call: TracedCall, output: Output, ours: Envelope, theirs: Envelope, stepped: np.ndarray | None
) -> list[OutputDoubt]:
  """Returns the reasons not to put a differing output down to rounding.

  Args:
    stepped: What the backend gave when each op was in view and was checked.
  """
  troubles = _troubles(call, output, ours, theirs, stepped)
  return [OutputDoubt(trouble, output.path, str(call)) for trouble in troubles]


def _troubles(
  call: TracedCall, output: Output, ours: Envelope, theirs: Envelope, stepped: np.ndarray | None
) -> Iterator[OutputTrouble]:
  """Yields each way in which a differing output fails to look like rounding."""
  if not output.is_comparable or not dtypes.is_inexact(output.actual.dtype):
    yield OutputTrouble.NOT_COMPARABLE
    return
  difference = distance(output.actual, output.expected)
  if not np.isfinite(difference).all():
    yield OutputTrouble.NOT_FINITE_ON_ONE_SIDE
  if output.actual.shape != ours.exact.shape:
    yield OutputTrouble.OTHER_SHAPE_IN_FLOAT64
    return
  if is_outside(output.actual, ours, output.differs):
    yield OutputTrouble.TARGET_TOO_FAR
  if is_outside(output.expected, theirs, output.differs):
    yield OutputTrouble.REFERENCE_TOO_FAR

  # A wide envelope could hide a fault, so its width counts as well as the difference. But if the
  # run whose ops were checked gave these very bits, there is no fault to hide.
  is_checked = stepped is not None and is_identical(stepped, output.actual)
  reach = difference if is_checked else np.maximum(difference, ours.limit(output.actual.dtype))
  too_much = _too_much_relative_error(call)
  if np.any(output.differs & (reach > too_much * _scale_of(ours.exact))):
    yield OutputTrouble.ILL_CONDITIONED
  elif _has_lost_digits(output, ours.exact, theirs.exact, too_much):
    yield OutputTrouble.SMALL_ELEMENTS_LOST
  if not is_checked and stepped is not None and _is_worse_fused(output, ours, theirs, stepped):
    yield OutputTrouble.WORSE_WHEN_FUSED


def is_as_near_as_the_reference(
  call: TracedCall, output: Output, ours: np.ndarray, theirs: np.ndarray
) -> bool:
  """Whether the target rounds no worse than TensorFlow, in an output that rounds well at all.

  That is much stricter than an envelope. `ours` and `theirs` are the float64 results.
  """
  if not output.is_comparable or not dtypes.is_inexact(output.actual.dtype):
    return False
  our_distance = distance(output.actual, ours)
  their_distance = distance(output.expected, theirs)
  is_finite = np.isfinite(our_distance).all() and np.isfinite(their_distance).all()
  if not is_finite or ours.shape != theirs.shape:
    return False
  scale = _scale_of(ours)
  our_error = our_distance / scale
  their_error = their_distance / scale
  too_much = _too_much_relative_error(call)

  # A few ill-conditioned elements raise the reference's worst error, and must excuse no others.
  usual_error = np.maximum(their_error, 2 * np.quantile(their_error, _USUAL_QUANTILE))
  has_outlier = np.any(output.differs & (our_error > WORSE_BY_LUCK * usual_error))
  is_near_on_average = typical(our_error) <= _AS_NEAR * typical(their_error)
  is_near_at_worst = our_error.max() <= min(_AS_NEAR * their_error.max(), too_much / WORSE_BY_LUCK)
  if has_outlier or not is_near_on_average or not is_near_at_worst:
    return False
  return not _has_lost_digits(output, ours, theirs, too_much)


def _scale_of(exact: np.ndarray) -> np.ndarray:
  """Returns what each element's error is relative to: its size, or the typical size if larger."""
  return np.maximum(magnitude(exact), typical(exact))


def _is_worse_fused(output: Output, ours: Envelope, theirs: Envelope, stepped: np.ndarray) -> bool:
  """Whether the target's error is far above that of the runs that are known to be sound.

  A long sum's envelope is wide enough to hide a fault, so it cannot be the measure here.

  The sound runs are the stepped one and the reference's, and each may be off by one rounding.
  """
  dtype = output.actual.dtype
  their_exact = theirs.exact if theirs.exact.shape == ours.exact.shape else ours.exact
  error = distance(output.actual, ours.exact)
  sound_errors = (
    distance(stepped, ours.exact),
    distance(output.expected, their_exact),
    roundoff(dtype) * magnitude(ours.exact),
  )
  if typical(error) > WORSE_BY_LUCK * max(typical(each) for each in sound_errors):
    return True
  # An average hides one wrong element among many, and a small one beside a large one.
  limit = ours.limit(dtype)
  worst_sound = max(magnitude(each / limit).max(initial=0) for each in sound_errors)
  return bool(np.any(output.differs & (magnitude(error / limit) > WORSE_BY_LUCK * worst_sound)))


def _has_lost_digits(output: Output, ours: np.ndarray, theirs: np.ndarray, too_much: float) -> bool:
  """Whether the target is off by much of an element's own size, where the reference is not."""
  if theirs.shape != ours.shape:
    return False
  size = magnitude(ours)
  u = roundoff(output.actual.dtype)
  is_far_from_underflow = size > smallest_normal(output.actual.dtype) / u
  we_are_off = distance(output.actual, ours) > too_much * size
  # In half precision the reference is often within a few roundings by luck.
  near = min(WORSE_BY_LUCK * u, too_much / _MUCH_NEARER) * size
  they_are_right = distance(output.expected, theirs) <= near
  return bool(np.any(output.differs & is_far_from_underflow & we_are_off & they_are_right))


def _too_much_relative_error(call: TracedCall) -> float:
  """Returns the error at which about two thirds of the call's narrowest type's digits are lost."""
  types = {op_kinds.dtype_of(value) for value in outputs_of(call.program.walk())}
  u = max((roundoff(dtype) for dtype in types if dtypes.is_inexact(dtype)), default=0)
  return min(u**_DIGITS_LEFT, _MOST_RELATIVE_ERROR)


def coarse_ops(call: TracedCall) -> Iterator[OpDoubt]:
  """Yields a doubt for each op that rounds, and that could not be replayed in float64."""
  for node in call.program.walk():
    if kernels.lacks_float64(node) and op_kinds.kind_of(node) is not op_kinds.OpKind.EXACT:
      yield OpDoubt(OpTrouble.NO_FLOAT64_KERNEL, str(node))


def passing_tolerance(calls: Iterable[TracedCall]) -> float:
  """Returns the least value of two digits that passes every float, as both rtol and atol."""
  outputs = [output for call in calls for output in call.outputs if output.is_comparable]
  return least_tolerance((output.actual, output.expected) for output in outputs)
