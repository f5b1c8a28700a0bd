"""One target's answers, batch by batch: its metrics, its worst samples, and what stopped it."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.support.errors import Failure, Stage, Status, UsageError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import dtypes, structure, text
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.metrics import Metric, OutputMetrics
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

_KEPT_SAMPLES = 2  # By their absolute error. One more is kept by its relative error.
_ACCURACIES = ("accuracy", "reference_accuracy", "accuracy_drop")
Outputs = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Call:
  """A batch, with the arguments that stand for it. Those have `size` rows."""

  method: str
  samples: Samples
  size: int
  args: Sequence[Any]
  kwargs: Mapping[str, Any]

  def run(self, runner: Runner, record: CallRecord | None = None) -> Outputs:
    result = runner.invoke(self.method, self.args, self.kwargs, record or CallRecord())
    arrays = [leaf for leaf in structure.leaves(result) if leaf is not None]
    names = interfaces.output_names(next(reversed(runner.binder.graphs)).template)
    return dict(zip(names, arrays, strict=True))

  def rows(self, name: str, array: np.ndarray) -> np.ndarray:
    """Returns an output with one row for each sample, less those that only filled the batch."""
    count = len(self.samples)
    if not self.samples.whole and array.shape[:1] == (self.size,):
      return array[:count]
    if count == 1:
      return array[None]
    raise UsageError(
      f"For {self.size} samples, {name} is {text.describe(array)}, so it has no row for each. "
      "Use a batch size of 1."
    )


@dataclasses.dataclass(frozen=True)
class WorstSample:
  """`rank` is whether it is out of tolerance, and then its largest error."""

  rank: tuple[float, float]
  call: Call
  row: int
  output: str
  relative_rank: tuple[float, float] = (0, 0)

  @property
  def name(self) -> str:
    return self.call.samples.name(self.row)


class Score:
  """A target stops at its first failure.

  Attributes:
    failure: Why it stopped, on the call `failed_call`.
    repeated: For a model with state, the metrics of one sample's second call.
    remembers: Says how a repeated call showed state that only one side has, if it did.
  """

  def __init__(self, runner: Runner, tolerance: Tolerance, own: Mapping[str, Metric]) -> None:
    self.runner, self._own = runner, own
    self.tolerance = tolerance.otherwise(Tolerance(runner.backend.rtol, runner.backend.atol))
    self.outputs: dict[str, OutputMetrics] = {}
    self.worst: dict[str, list[WorstSample]] = {}
    self._worst_for_its_size: dict[str, WorstSample] = {}
    self.repeated: dict[str, OutputMetrics] = {}
    self.failure: Failure | None = None
    self.failed_call: Call | None = None
    self.remembers: str | None = None
    self.clipped = self.quantized = 0

  def answer(self, call: Call, record: CallRecord | None = None) -> Outputs | None:
    try:
      return None if self.failure else call.run(self.runner, record)
    except UsageError:
      raise
    except Exception as error:
      self.failure, self.failed_call = Failure.of(error), call
      return None

  def add(self, call: Call, expected: Outputs, actual: Outputs | None, record: CallRecord) -> None:
    if actual is None or not self._fits(call, expected, actual):
      return
    for outside in record.clipped:
      outside = outside if call.samples.whole else outside[: len(call.samples)]
      self.clipped, self.quantized = (
        self.clipped + int(outside.sum()),
        self.quantized + outside.size,
      )
    for name in expected:
      if name not in self.outputs:
        self.outputs[name] = OutputMetrics(self.tolerance, self._own)
      theirs, ours = (call.rows(name, side[name]) for side in (expected, actual))
      found = self.outputs[name].add(theirs, ours, call.samples.labels).tolist()
      ranks = [(is_wrong, error) for is_wrong, error, _ in found]
      # The rounding of a few huge values could otherwise be all that gets diagnosed.
      row = max(range(len(found)), key=lambda row: found[row][::2])
      relative = WorstSample(ranks[row], call, row, name, (found[row][0], found[row][2]))
      so_far = self._worst_for_its_size.get(name, relative)
      self._worst_for_its_size[name] = max(so_far, relative, key=lambda each: each.relative_rank)
      kept, room = self.worst.setdefault(name, []), max(1, _KEPT_SAMPLES // len(expected))
      if len(kept) < room or max(ranks) > kept[-1].rank:
        kept += [WorstSample(rank, call, row, name) for row, rank in enumerate(ranks)]
        kept[:] = sorted(kept, key=lambda sample: sample.rank, reverse=True)[:room]

  def add_repeat(self, call: Call, expected: Outputs, actual: Outputs | None) -> None:
    if actual is None or not self._fits(call, expected, actual):
      return
    for name in expected:
      self.repeated[name] = OutputMetrics(self.tolerance, {})
      self.repeated[name].add(call.rows(name, expected[name]), call.rows(name, actual[name]), None)

  def results(self) -> dict[str, dict[str, float]]:
    """The labels are not for an output on which the reference does far worse than on another."""
    found = {name: output.results() for name, output in self.outputs.items()}
    best = max((values.get("reference_accuracy", 0) for values in found.values()), default=0)
    for values in found.values():
      if values.get("reference_accuracy", best) < best / 2:
        for name in _ACCURACIES:
          del values[name]
    return found

  def _fits(self, call: Call, expected: Outputs, actual: Outputs) -> bool:
    for name, theirs in expected.items():
      ours = actual[name]
      same_dtype = dtypes.dtype_name(ours.dtype) == dtypes.dtype_name(theirs.dtype)
      if not same_dtype or ours.shape != theirs.shape:
        summary = (
          f"the {'shape' if same_dtype else 'dtype'} of {name} differs: got {text.describe(ours)}, "
          f"expected {text.describe(theirs)}"
        )
        self.failure, self.failed_call = Failure(Status.MISMATCH, Stage.RUN, summary), call
        return False
    return True

  def check_repeat(
    self, before: Outputs | None, after: Outputs | None, source_changes: bool
  ) -> None:
    if before is None or after is None or self.remembers:
      return
    if not source_changes and changes(before, after):
      self.remembers = "its answer to a repeated call changes, and the model's does not"
    elif source_changes and all(map(np.array_equal, before.values(), after.values())):
      self.remembers = "the model's answer to a repeated call changes, and its own does not"

  def calls_to_keep(self, alone: Callable[[Samples], Call], reference: Runner) -> list[Call]:
    """Each of the worst samples goes alone, unless it is wrong only within its batch."""
    if self.failed_call:
      return [self.failed_call]
    samples = [sample for kept in self.worst.values() for sample in kept]
    samples += self._worst_for_its_size.values()
    wrong = list({s.name: s for s in reversed(samples) if s.rank[0]}.values())
    calls = []
    for sample in sorted(wrong, key=lambda each: each.rank, reverse=True) or samples[:1]:
      call = alone(sample.call.samples[sample.row : sample.row + 1])
      is_batched = sample.rank[0] and len(sample.call.samples) > 1
      calls.append(
        sample.call if is_batched and not self._recurs(sample, call, reference) else call
      )
    return calls

  def _recurs(self, sample: WorstSample, call: Call, reference: Runner) -> bool:
    expected, actual = call.run(reference.fresh()), self.answer(call)
    if actual is None or not self._fits(call, expected, actual):
      return True
    theirs, ours = (side[sample.output][None] for side in (expected, actual))
    ((is_wrong, error, _),) = OutputMetrics(self.tolerance, {}).add(theirs, ours, None)
    return bool(is_wrong and error >= sample.rank[1] / 2)


def changes(before: Outputs, after: Outputs) -> bool:
  return first_difference(before, after, BY_DTYPE, "") is not None
