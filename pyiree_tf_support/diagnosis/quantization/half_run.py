"""One call of a file in half precision: which ops go wrong, and whether that reaches the answers.

Many an overflow does no harm, as when a sigmoid follows it. So each is tried alone: the file is run
in float32 with only those elements spoiled. It counts if the answers are then beyond the *reach* of
rounding, which is how far random errors of the usual size in every op move them.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileOp, Tensors
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.quantization import half_range, half_rounding, kernel_check
from pyiree_tf_support.diagnosis.quantization.half_facts import Holder, OutOfRange
from pyiree_tf_support.diagnosis.quantization.half_range import HalfResult
from pyiree_tf_support.diagnosis.quantization.half_rounding import is_float
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin

# Of an output's largest value. An underflow that costs less is left to the floors, as rounding is.
MATERIAL = 0.03
# Times the usual error. The reach is an estimate, so a runtime is blamed only this far beyond it.
_FAR = 2.5
# The random runs that must all stay well short of an error before it is blamed. One in a few may
# tip a near tie, as the runtime has.
_DRAWS_BEFORE_BLAME = 32
# Of the worst element's error. A reproducer's limit is at most this, so that one element breaks it.
_BELOW_THE_WORST = 0.9

# An op, the position of one of its results and that result, to what is used in its place.
_Change = Callable[[FileOp, int, np.ndarray], np.ndarray]


@dataclasses.dataclass(frozen=True)
class HalfFinding:
  """What explains the answers to one call.

  Attributes:
    harmful: The first value out of range that spoils them.
    reach: Where they lie, if neither that nor the ops that were seen account for them.
    is_simulated: `harmful` was found by rounding float32 values, and not seen on the runtime.
  """

  harmful: OutOfRange | None = None
  reach: Reach = Reach.WITHIN
  is_simulated: bool = False


class _Spoiled(NamedTuple):
  """A result with a value out of range, and the elements that are lost by it."""

  why: OutOfRange
  position: int
  actual: np.ndarray
  lost: np.ndarray


class HalfRun:
  """One call. Tensors hold the values that they stand for.

  Args:
    seen: The runtime's tensors. If it cannot show them, half precision is simulated.
    stored: The same as the runtime stores them.

  Attributes:
    wrong: The kernels whose errors neither rounding nor the range accounts for.
  """

  def __init__(
    self, twin: FloatTwin, inputs: Arrays, seen: Tensors | None, stored: Tensors | None
  ) -> None:
    self._twin = twin
    self._graph = twin.graph
    self._inputs = inputs
    self._stored = stored
    self._seen = seen or self._simulated()
    self._spoiled: list[_Spoiled] = []
    self._has_unexplained_loop = False
    self._shaken: list[Tensors] = []
    self.wrong: list[WrongKernel] = []
    for op in self._graph.ops:
      if op.type != "INPUT" and not op.hides_steps:
        self._check(op)

  def explain(self, answers: Mapping[int, np.ndarray]) -> HalfFinding:
    """Explains what the runtime gave the test, by the index of each output's tensor."""
    candidates = [each for each in self._spoiled if each.why.is_too_large]
    if self._is_material(answers):
      candidates = self._spoiled
    is_as_seen = self._was_seen_to_give(answers)
    if is_as_seen and not candidates:
      return HalfFinding()
    reach = self._reach_of(answers)
    if reach == Reach.WITHIN:
      return HalfFinding()
    if harmful := self._first_harmful(candidates, answers):
      return HalfFinding(harmful, is_simulated=self._stored is None)
    if is_as_seen or self._is_harmful(self._spoiled, answers):
      return HalfFinding()  # Each op only rounds, or underflows too little to count.
    if self._is_material(answers) and (inside := self._first_large_inside()):
      return HalfFinding(inside, is_simulated=True)
    has_loop = any(op.type in half_rounding.LOOPS for op in self._graph.ops)
    return HalfFinding(reach=Reach.BEYOND if has_loop else reach)

  def _was_seen_to_give(self, answers: Mapping[int, np.ndarray]) -> bool:
    """Whether each op on the way to these very answers has been checked on the runtime."""
    if self._stored is None or self._has_unexplained_loop:
      return False
    for index, answer in answers.items():
      if answer.shape != self._seen[index].shape or not margins.is_tight(answer, self._seen[index]):
        return False
    return True

  def explain_itself(self) -> HalfFinding:
    """Does what `explain` does for the answers of this very run."""
    made = [index for index in self._graph.outputs if index in self._graph.producers]
    return self.explain({index: self._seen[index] for index in made})

  @functools.cached_property
  def floats(self) -> Tensors:
    """The call's tensors in float32."""
    return self._run(self._inputs, lambda op, position, result: result)

  def _run(self, inputs: Arrays, change: _Change) -> Tensors:
    tensors = dict(zip(self._graph.inputs, inputs, strict=True))
    for op in self._graph.ops:
      results = half_rounding.results_of(self._twin, op, [tensors[index] for index in op.inputs])
      for position, (index, result) in enumerate(zip(op.outputs, results, strict=True)):
        tensors[index] = change(op, position, result)
    return tensors

  def _simulated(self) -> Tensors:
    tensors = dict(zip(self._graph.inputs, self._inputs, strict=True))
    for op in self._graph.ops:
      inputs = [tensors[index] for index in op.inputs]
      if op.arithmetic == "integer":
        results = half_rounding.results_of(self._twin, op, inputs)
      else:
        results = half_range.simulated(self._twin, op, inputs, half_range.in_half)
      tensors.update(zip(op.outputs, results, strict=True))
    return tensors

  def _check(self, op: FileOp) -> None:
    """Adds an op to `_spoiled` or to `wrong`, unless it is sound."""
    as_quantized = None
    if op.arithmetic != "float" and self._stored:
      as_quantized = kernel_check.check(self._twin, op, self._stored, self._seen)
      if not as_quantized:
        return
    inputs = [self._seen[index] for index in op.inputs]
    exact = half_rounding.results_of(self._twin, op, inputs)
    for position, index in enumerate(op.outputs):
      result = HalfResult(self._twin, op, inputs, position, exact, self._seen[index])
      if why := result.out_of_range():
        self._spoiled.append(_Spoiled(why, position, result.actual, result.lost()))
      elif not self._stored or self._is_sound(result):
        continue
      elif op.type in half_rounding.LOOPS:  # It may as well have magnified its rounding.
        self._has_unexplained_loop = True
      elif all(np.isfinite(array).all() for array in inputs if is_float(array)):
        # What a kernel makes of an infinity is not defined, and the op that gave it is the cause.
        self.wrong.append(as_quantized or _as_wrong_kernel(result))
        return

  def _is_sound(self, result: HalfResult) -> bool:
    return result.is_near or result.is_only_tipped() or self._is_right_for_unrounded_inputs(result)

  def _is_right_for_unrounded_inputs(self, result: HalfResult) -> bool:
    """Whether an op seems to have got tiny values in float32, which were shown in float16."""
    inputs = []
    for index, seen in zip(result.op.inputs, result.inputs, strict=True):
      if is_float(seen) and seen.shape == self.floats[index].shape:
        inputs.append(np.where(np.abs(seen) < half_range.LEAST_NORMAL, self.floats[index], seen))
      else:
        inputs.append(seen)
    exact = half_rounding.results_of(self._twin, result.op, inputs)
    return dataclasses.replace(result, inputs=inputs, exact_results=exact).is_near

  def _is_material(self, tensors: Mapping[int, np.ndarray]) -> bool:
    """Whether any of these outputs is far off for its size."""
    return any(is_far_off(array, self.floats[index]) for index, array in tensors.items())

  def _first_harmful(
    self, candidates: Sequence[_Spoiled], answers: Mapping[int, np.ndarray]
  ) -> OutOfRange | None:
    if not candidates:
      return None
    for each in candidates:
      outputs = self._outputs_with([each], answers)
      is_large_enough = each.why.is_too_large or self._is_material(outputs)
      if is_large_enough and self._reach_of(outputs) != Reach.WITHIN:
        return each.why
    # It may take several, or the next kernel may make more of an infinity than float32's does.
    too_large = [each for each in candidates if each.why.is_too_large]
    has_nan = any(np.isinf(self._error(*pair)).any() for pair in answers.items())
    if too_large and (has_nan or self._is_harmful(too_large, answers)):
      return too_large[0].why
    return candidates[0].why if self._is_harmful(candidates, answers) else None

  def _is_harmful(self, spoiled: Sequence[_Spoiled], answers: Mapping[int, np.ndarray]) -> bool:
    return bool(spoiled) and self._reach_of(self._outputs_with(spoiled, answers)) != Reach.WITHIN

  def _outputs_with(
    self, spoiled: Sequence[_Spoiled], answers: Mapping[int, np.ndarray]
  ) -> Tensors:
    """Returns the outputs of a run in float32 in which only these elements are lost."""
    by_result = {(each.why.op, each.position): each for each in spoiled}

    def spoil(op: FileOp, position: int, result: np.ndarray) -> np.ndarray:
      found = by_result.get((op.index, position))
      if not found or found.lost.shape != result.shape:
        return result
      return np.where(found.lost, found.actual, result)

    tensors = self._run(self._inputs, spoil)
    return {index: tensors[index] for index in answers}

  def _first_large_inside(self) -> OutOfRange | None:
    """Returns the first sum that may overflow, where the runtime's own ops were not seen."""
    for op in self._graph.ops:
      inputs = [self.floats[index] for index in op.inputs]
      sizes = half_range.sizes_inside(self._twin, op, inputs, self.floats[op.outputs[0]])
      if sizes.max(initial=0) > half_range.LARGEST:
        return OutOfRange(op.index, Holder.INSIDE, float(sizes.max()))
    return None

  def _error(self, index: int, array: np.ndarray) -> np.ndarray:
    if array.shape != self.floats[index].shape:
      return np.full(self.floats[index].shape, np.inf)
    return margins.difference(array, self.floats[index])

  def _reach_of(self, outputs: Mapping[int, np.ndarray]) -> Reach:
    """Returns where the worst of these outputs lies."""
    found = Reach.WITHIN
    for index, array in outputs.items():
      error = self._error(index, array)
      if not error.any():
        continue
      if not np.isfinite(error).all():
        return Reach.FAR_BEYOND
      usual = margins.usual_error(self._effects(index), self.floats[index])
      if margins.is_within(error, usual):
        continue
      effects = itertools.islice(self._effects(index), _DRAWS_BEFORE_BLAME)
      may_be_tipped = is_float(array) and any(_FAR * each.max() >= error.max() for each in effects)
      if not may_be_tipped and not margins.is_within(error, _FAR * usual):
        return Reach.FAR_BEYOND
      found = Reach.BEYOND
    return found

  def _effects(self, index: int) -> Iterator[np.ndarray]:
    """Yields, without end, how far random errors of the usual size move an output."""
    for seed in itertools.count():
      if seed == len(self._shaken):
        self._shaken.append(self._run_shaken(np.random.default_rng(seed)))
      effect = self._error(index, self._shaken[seed][index])
      yield np.where(np.isfinite(effect), effect, 0)

  def _run_shaken(self, random: np.random.Generator) -> Tensors:
    def shake(op: FileOp, position: int, result: np.ndarray) -> np.ndarray:
      usual = self._usual_errors.get(op.index)
      if not usual or not is_float(result) or usual[position].shape != result.shape:
        return result
      size = np.nan_to_num(usual[position], posinf=0)
      return np.asarray(result + size * random.standard_normal(result.shape), np.float32)

    tensors = self._run([half_rounding.shaken(array, random) for array in self._inputs], shake)
    return {index: tensors[index] for index in self._graph.outputs if index in tensors}

  @functools.cached_property
  def _usual_errors(self) -> dict[int, list[np.ndarray]]:
    """Those of each op that computes or quantises, by its index."""
    found = {}
    for op in self._graph.ops:
      if op.computes or op.role == "converts":
        inputs = [self.floats[index] for index in op.inputs]
        exact = [self.floats[index] for index in op.outputs]
        found[op.index] = half_rounding.usual_errors(self._twin, op, inputs, exact, margins.DRAWS)
    return found


def is_far_off(actual: np.ndarray, expected: np.ndarray, share: float = MATERIAL) -> bool:
  """Whether some element is off by more than this share of the largest."""
  if actual.shape != expected.shape:
    return True
  largest = np.abs(expected[np.isfinite(expected)]).max(initial=0) if is_float(expected) else 0
  return bool(margins.difference(actual, expected).max(initial=0) > share * largest)


def _as_wrong_kernel(result: HalfResult) -> WrongKernel:
  limit = np.zeros(())
  if result.actual.shape == result.exact.shape and is_float(result.exact):
    worst = float(np.nanmax(margins.difference(result.actual, result.exact) / result.usual))
    limit = min(half_range.LOST, _BELOW_THE_WORST * worst) * result.usual
  return WrongKernel(
    result.op, result.position, result.inputs, result.actual, result.exact, np.asarray(limit)
  )
