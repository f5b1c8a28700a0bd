"""Whether rounding explains what differs, judged against float64 through a whole trace."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.base import Arrays
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph import kernels, op_kinds
from pyiree_tf_support.diagnosis.graph.replay import WideReplay, size_of
from pyiree_tf_support.diagnosis.history import Output, State, TracedCall
from pyiree_tf_support.diagnosis.rounding import error_model, noise
from pyiree_tf_support.diagnosis.rounding.noise import Envelope, distance
from pyiree_tf_support.values import dtypes

# How much worse than a sound run of the same graph a run can be by luck.
WORSE_BY_LUCK = 8
_AS_NEAR = 4


class Float64Run:
  """A trace in float64, with noisy copies beside it. Each has its own state from call to call."""

  def __init__(self, budget: Budget) -> None:
    self._budget = budget
    self.replay = WideReplay(budget)
    self._state: State = {}
    self._noisy_states: list[State] = [{}] * noise.SAMPLES
    self._calls = 0

  def reset(self) -> None:
    self._state, self._noisy_states = {}, [{}] * noise.SAMPLES

  def exact(self, call: TracedCall, inputs: Arrays) -> list[Any]:
    self._budget.begin(f"replaying {call} in float64")
    for array in (*inputs, *(output.expected for output in call.differing)):
      self._budget.check_room_for(8 * array.size)
    operands = [kernels.widen(array) for array in call.operands(inputs, self._state)]
    results = self.replay.run(call.program, operands)
    self._state = call.state_after(self._state, results)
    return results

  def envelopes(self, call: TracedCall, inputs: Arrays, exact: Sequence[Any]) -> list[Envelope]:
    self._budget.begin(f"replaying {call} with rounding noise")
    self._budget.check_memory(noise.SAMPLES * size_of(self._state.values()) + 3 * size_of(exact))
    self._calls += 1
    envelopes = [Envelope(result) for result in exact]
    states = self._noisy_states
    samples = noise.samples(
      call.program, lambda i: call.operands(inputs, states[i]), self._budget, seed=self._calls
    )
    for index, results in enumerate(samples):
      states[index] = call.state_after(states[index], results)
      for envelope, result in zip(envelopes, results, strict=True):
        envelope.add(result)
    return envelopes


def is_outside(array: np.ndarray, envelope: Envelope, where: Any = True, gain: float = 1) -> bool:
  if array.shape != envelope.exact.shape:
    return True
  return bool(
    np.any(where & (distance(array, envelope.exact) > gain * envelope.limit(array.dtype)))
  )


def doubts(
  call: TracedCall, output: Output, ours: Envelope, theirs: Envelope, stepped: np.ndarray | None
) -> Iterator[str]:
  """Yields the reasons not to put a differing output down to rounding.

  Args:
    ours, theirs: The envelopes on the target's inputs and on the reference's.
    stepped: What the backend gave when each op was in view and was checked.
  """
  what, differs = f"{output.path} of {call}", output.differs
  if not output.is_comparable or not dtypes.is_inexact(output.actual.dtype):
    yield f"{what} is not a float of the same shape; rounding may have tipped a comparison"
    return
  if not np.isfinite(distance(output.actual, output.expected)).all():
    yield f"only one side has NaN or an infinity in {what}"
  if output.actual.shape != ours.exact.shape:
    yield f"{what} has another shape in float64, so its rounding cannot be measured"
    return
  if is_outside(output.actual, ours, differs):
    yield f"{what} is further from float64 than rounding usually goes"
  if is_outside(output.expected, theirs, differs):
    yield f"the reference's {what} is further from float64 than rounding usually goes"
  # If the checked run gave these very bits, no fault is left that the envelope could hide.
  checked = stepped is not None and not distance(stepped, output.actual).any()
  reach = distance(output.actual, output.expected)
  if not checked:
    reach = np.maximum(reach, ours.limit(output.actual.dtype))
  scale = np.maximum(error_model.magnitude(ours.exact), error_model.typical(ours.exact))
  too_much = _ill_conditioned_from(call)
  if np.any(differs & (reach > too_much * scale)):
    yield f"{what} is ill-conditioned: rounding can move it far enough to hide a fault"
  elif np.any(differs & _lost_digits(output, ours.exact, theirs.exact, too_much)):
    yield f"{what} has small elements that the reference gets right and the target does not"
  if not checked and stepped is not None and _is_worse_fused(output, ours, theirs, stepped):
    yield f"{what} is much less accurate than it is when the ops are not fused"


def is_as_near_as_the_reference(
  call: TracedCall, output: Output, ours: np.ndarray, theirs: np.ndarray
) -> bool:
  """Whether the target rounds no worse than TensorFlow, in an output that rounds well at all.

  That is much stricter than an envelope. `ours` and `theirs` are the float64 results.
  """
  if not output.is_comparable or not dtypes.is_inexact(output.actual.dtype):
    return False
  errors = distance(output.actual, ours), distance(output.expected, theirs)
  if not all(np.isfinite(error).all() for error in errors) or ours.shape != theirs.shape:
    return False
  size = np.maximum(error_model.magnitude(ours), error_model.typical(ours))
  too_much, (own, usual) = _ill_conditioned_from(call), (error / size for error in errors)
  # A few ill-conditioned elements raise the reference's worst error, and must excuse no others.
  like_the_others = np.maximum(usual, 2 * np.quantile(usual, 0.75))
  return bool(
    not np.any(output.differs & (own > WORSE_BY_LUCK * like_the_others))
    and error_model.typical(own) <= _AS_NEAR * error_model.typical(usual)
    and own.max() <= min(_AS_NEAR * usual.max(), too_much / WORSE_BY_LUCK)
    and not np.any(output.differs & _lost_digits(output, ours, theirs, too_much))
  )


def _is_worse_fused(output: Output, ours: Envelope, theirs: Envelope, stepped: np.ndarray) -> bool:
  """A long sum's envelope is wide enough to hide a fault, so sound runs are the measure here."""
  dtype = output.actual.dtype
  their_exact = theirs.exact if theirs.exact.shape == ours.exact.shape else ours.exact
  errors = (
    distance(output.actual, ours.exact),
    distance(stepped, ours.exact),
    distance(output.expected, their_exact),
    error_model.roundoff(dtype) * error_model.magnitude(ours.exact),
  )
  error, *sound = map(error_model.typical, errors)
  # An average hides one wrong element among many, and a small one beside a large one.
  worst, *usual = (error_model.magnitude(each / ours.limit(dtype)) for each in errors)
  worst_sound = max(each.max(initial=0) for each in usual)
  is_outlier = np.any(output.differs & (worst > WORSE_BY_LUCK * worst_sound))
  return error > WORSE_BY_LUCK * max(sound) or bool(is_outlier)


def _lost_digits(output: Output, ours: np.ndarray, theirs: np.ndarray, too_much: float) -> Any:
  """Returns where the target is off by much of an element's own size, and the reference is not."""
  if theirs.shape != ours.shape:
    return False
  size, u = error_model.magnitude(ours), error_model.roundoff(output.actual.dtype)
  is_normal = size > float(dtypes.float_info(output.actual.dtype).tiny) / u
  # In half precision the reference is often within a few roundings by luck.
  near = min(WORSE_BY_LUCK * u, too_much / 1000) * size
  is_off = distance(output.actual, ours) > too_much * size
  return is_normal & is_off & (distance(output.expected, theirs) <= near)


def _ill_conditioned_from(call: TracedCall) -> float:
  """Returns the relative error at which about two thirds of the digits have been lost."""
  types = {op_kinds.dtype_of(value) for node in call.program.walk() for value in node.outputs}
  u = max((error_model.roundoff(dtype) for dtype in types if dtypes.is_inexact(dtype)), default=0)
  return min(u ** (1 / 3), 0.25)


def coarse_ops(call: TracedCall) -> Iterator[str]:
  for node in call.program.walk():
    if kernels.lacks_float64(node) and op_kinds.kind_of(node) is not op_kinds.OpKind.EXACT:
      yield f"TensorFlow has no float64 kernel for {node}, so its rounding cannot be measured"


def passing_tolerance(outputs: Iterable[Output]) -> float:
  """Returns the least value of two digits that passes every float, as both rtol and atol."""
  least = 0.0
  for output in outputs:
    if output.is_comparable and dtypes.is_inexact(output.expected.dtype):
      size = error_model.magnitude(dtypes.widen(output.expected))
      ratio = distance(output.actual, output.expected) / (1 + size)
      least = max(least, float(ratio.max(initial=0)))
  if not 0 < least < math.inf:
    return least
  step = 10.0 ** max(math.floor(math.log10(least)) - 1, -320)
  return float(f"{(math.floor(least / step) + 1) * step:.2g}")
