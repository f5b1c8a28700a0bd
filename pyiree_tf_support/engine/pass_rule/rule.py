"""The rule by which a validation passes. `docs/pass-rule.md` has the same five lines.

Each line is a function that is named after what must hold, and yields objections if it does not.
A *requirement* is a limit on a metric that the user has stated, and a *floor* is a default one.
An output is `inexact` if any sample is beyond the default tolerance. It has a `hidden_error` if
it is within that only by being tiny.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from pyiree_tf_support.diagnosis import reference_facts, runtime_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  ExcusedKernel,
  TwinIsNotReference,
)
from pyiree_tf_support.diagnosis.result import FAILING, OUT_OF_RANGE, Diagnosis, Verdict, Weights
from pyiree_tf_support.diagnosis.validation_facts import Basis, Objection
from pyiree_tf_support.engine.pass_rule import task_rule
from pyiree_tf_support.engine.pass_rule.requirements import Figures, Requirement, unmet
from pyiree_tf_support.engine.pass_rule.task_rule import TaskFindings
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.values.accuracy import Accuracy
from pyiree_tf_support.values.channel_sums import CENTRED_FROM
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.tolerance import FLOAT32_SNR_FLOOR_DB

# An error of a tenth of the signal. Sound int8 files have 26 dB or more.
SNR_FLOOR_DB = 20.0
# The floor for two float32 sides, with each channel's mean taken out. It is 10 dB below
# `FLOAT32_SNR_FLOOR_DB`, as the ordinary centred floor is below `SNR_FLOOR_DB`.
CENTRED_FLOAT32_FLOOR_DB = 40.0
# Other weights show in a stream's first samples. After this many that agree, rounding may have
# built up in the state.
_AGREEING_BEFORE_A_DRIFT = 10
# The floor with each channel's mean taken out of the signal: an R² of 0.9. Measured so, sound files
# have 13 dB or more, and ruined ones 3 or less.
CENTRED_SNR_FLOOR_DB = 10.0
# Sound int8 classifiers change a few choices in a hundred, all of them near ties.
TOP1_FLOOR = 0.95
# Integers, booleans and strings have no near misses.
AGREEMENT_FLOOR = 0.99
# An error of 1e-4 of the signal. Float32 rounding through a whole model stays below that.
_ROUNDING_SNR_DB = 80.0
# Shown as an example of a requirement on floats. It decides nothing.
_EXAMPLE_SNR_DB = 30.0
# The same for classes and integers.
_EXAMPLE_AGREEMENT = 0.99


@dataclasses.dataclass(frozen=True)
class Grounds:
  """What is known of a target that has run on all the samples.

  Attributes:
    metrics: The values of each output's metrics.
    weights: Whether they are the reference's. None if the reference has none to compare.
    diagnosis: What the examination found, if there was anything to examine.
    has_source: The reference is a TensorFlow model, by which a diagnosis can tell rounding.
    of_the_run: What the way in which it was run has shown, or has left in doubt.
    is_made_up: The inputs were generated, so they are no ground for blaming a file's precision.
    basis: What it is held to. With other weights, or no reference, labels decide lines 4 and 5.
    is_all_float32: Neither side is known to be quantised or in half precision.
    reference_has_low_precision: The reference is, so its own rounding is a part of the error.
    carries_state: Each sample's answer depends on those before it.
    is_against_file: The reference is another file, and not the source.
    has_other_pixels: As in `Reference`.
    own_kernels_are_right: Whether its worst answers were shown to come from right kernels, for a
      file with quantised activations whose reference is itself on `cpu`. It is None for any other.
    tasks: What each task has found, but for classification, which needs no rule of its own.
  """

  outputs: Mapping[str, OutputMetrics]
  metrics: Figures
  requirements: Sequence[Requirement]
  weights: Weights | None
  diagnosis: Diagnosis | None = None
  has_source: bool = True
  of_the_run: Sequence[Objection] = ()
  is_made_up: bool = False
  basis: Basis = Basis.SAME_MODEL
  is_all_float32: bool = False
  reference_has_low_precision: bool = False
  carries_state: bool = False
  is_against_file: bool = False
  has_other_pixels: bool = False
  own_kernels_are_right: bool | None = None
  tasks: Sequence[TaskFindings] = ()

  @property
  def verdict(self) -> Verdict | None:
    return Verdict(self.diagnosis.verdict) if self.diagnosis else None

  @property
  def is_wrong(self) -> bool:
    return self.verdict in FAILING and not self.may_blame_the_inputs

  @property
  def may_blame_the_inputs(self) -> bool:
    """Whether a value is out of float16's range on inputs that were generated."""
    return self.is_made_up and self.verdict in OUT_OF_RANGE

  @property
  def weights_are_in_doubt(self) -> bool:
    """Whether there were weights to confirm, and they were not confirmed."""
    return self.weights not in (Weights.CONFIRMED, None)

  @property
  def is_exact(self) -> bool:
    return not any(output.inexact for output in self.outputs.values())

  @property
  def labelled(self) -> dict[str, Accuracy]:
    """The counts of each output that the labels fit."""
    return {name: output.accuracy for name, output in self.outputs.items() if output.accuracy}

  def requirements_on(self, name: str) -> list[Requirement]:
    """Returns those that limit this output's error, or its task's metric."""
    task = self.task_of(name)
    found = []
    for each in self.requirements:
      listed_under = task.lead if task and each.is_of_a_task else name
      applies = listed_under in each.outputs(self.metrics)
      if applies and each.limits_the_error_of(self.outputs[name]):
        found.append(each)
    return found

  def requirements_on_task(self, task: TaskFindings) -> list[Requirement]:
    """Returns those on a task's metrics. The user's own metric may stand for one."""
    stated = [each for name in task.outputs for each in self.requirements_on(name)]
    return [each for each in stated if each.is_of_a_task or each.is_own]

  def task_of(self, name: str) -> TaskFindings | None:
    return next((task for task in self.tasks if name in task.outputs), None)

  def is_left_to_its_task(self, name: str) -> bool:
    """Whether an output may be right in another order, so that its elements say nothing."""
    task = self.task_of(name)
    if task is None or (self.is_all_float32 and task.spares_only_lost_precision):
      return False
    return task.replaces_elements


def objections(grounds: Grounds) -> list[Objection]:
  """Returns each way in which a target falls short. With none, it passes."""
  if grounds.diagnosis and grounds.verdict and grounds.may_blame_the_inputs:
    doubt = facts.OutOfRangeOnGeneratedInputs(grounds.verdict, grounds.diagnosis.op_type)
    return [doubt, *grounds.of_the_run]  # Any NaN or loss follows from that.
  return _objections_of_each_line(grounds)


def _objections_of_each_line(grounds: Grounds) -> list[Objection]:
  found = [
    *it_was_compared(grounds),
    *it_is_this_model(grounds),
    *requirements_hold(grounds),
    *grounds.of_the_run,
  ]
  if grounds.basis == Basis.LABELS:
    return found + list(it_is_accurate_enough(grounds))
  if grounds.basis == Basis.RETRAINED:
    return found + list(it_is_no_worse(grounds))
  losses: list[Objection] = []
  for name, output in grounds.outputs.items():
    # With the right weights and every sample within the tolerance, lines 4 and 5 have nothing to
    # add.
    is_settled = grounds.weights == Weights.CONFIRMED and not output.inexact
    if _was_compared(output) and not is_settled:
      losses += no_part_is_lost(grounds, name)
      losses += it_clears_the_floors(grounds, name)
  for task in grounds.tasks:
    is_exact = not any(grounds.outputs[name].inexact for name in task.outputs)
    if not (grounds.weights == Weights.CONFIRMED and is_exact):
      losses += no_part_of_the_task_is_lost(grounds, task)
      losses += the_task_clears_its_floors(grounds, task)
  if grounds.own_kernels_are_right is not None and not grounds.is_wrong:
    losses = _beyond_rounding_apart(grounds, losses)
  if grounds.is_made_up:
    losses = [facts.LossOnGeneratedInputs(loss) for loss in losses]
  return found + losses


def _beyond_rounding_apart(grounds: Grounds, losses: Sequence[Objection]) -> list[Objection]:
  """Returns the losses that count against a quantised file whose reference is itself on `cpu`.

  Two sound sets of kernels can round further apart than the floors allow, and neither is the right
  one. So a loss is none if the kernels are right, and else a doubt. A drop in accuracy stays, and a
  lost class or channel is always a doubt, since it may not be in the worst samples.
  """
  found: list[Objection] = []
  for loss in losses:
    is_of_an_output = isinstance(loss, (facts.OutputLostClasses, facts.OutputLostChannels))
    is_of_a_part = is_of_an_output or any(loss in task.lost_parts for task in grounds.tasks)
    is_a_drop = any(task.is_labelled and loss in task.missed_floors for task in grounds.tasks)
    if is_a_drop or isinstance(loss, facts.AccuracyDropped):
      found.append(loss)
    elif is_of_a_part or not grounds.own_kernels_are_right:
      found.append(runtime_facts.MayBeRoundingApart(loss))
  return found


def status_of(found: Sequence[Objection]) -> Status:
  """Returns `match` for no objections, `inconclusive` for doubts alone, and else `mismatch`."""
  if not found:
    return Status.MATCH
  return Status.INCONCLUSIVE if all(each.is_doubt for each in found) else Status.MISMATCH


def it_was_compared(grounds: Grounds) -> Iterator[Objection]:
  """Line 1: objects to an output that has NaN or an infinity on one side, or is mostly NaN."""
  for name, output in grounds.outputs.items():
    if output.non_finite:
      yield facts.OneSidedNan(name, samples=output.non_finite)
    elif output.is_mostly_uncompared:
      total = output.uncompared + output.values
      yield facts.MostlyNan(name, uncompared=output.uncompared, total=total)


def it_is_this_model(grounds: Grounds) -> Iterator[Objection]:
  """Line 2: objects to a fault, an overflow, another model, or a diagnosis that did not finish.

  If nothing confirms the weights or explains the differences, each output that differs needs a
  requirement. Only the first that lacks one is named.
  """
  diagnosis = grounds.diagnosis
  if grounds.verdict and grounds.is_wrong:
    yield facts.WrongModel(grounds.verdict, grounds.weights, grounds.is_against_file)
  elif diagnosis and diagnosis.unfinished:
    yield facts.ExaminationUnfinished(diagnosis.reason)
  elif grounds.weights_are_in_doubt and grounds.verdict != Verdict.ROUNDING:
    for name, output in grounds.outputs.items():
      differs = output.inexact or output.hidden_error
      if differs and not grounds.requirements_on(name):
        yield _needs_a_requirement(grounds, name)
        return
  elif not grounds.has_source and grounds.verdict in (None, Verdict.UNDETERMINED):
    yield from _lost_precision_may_explain_it(grounds)


def _lost_precision_may_explain_it(grounds: Grounds) -> Iterator[Objection]:
  """Objects to the first output that differs, if that cannot be put down to a loss of precision.

  The floors are meant for such a loss. A wrong kernel or a stale weight would often clear them.
  """
  doubts = [type(why) for why in grounds.diagnosis.reasons] if grounds.diagnosis else []
  may_be_stale = TwinIsNotReference in doubts and not grounds.reference_has_low_precision
  for name, output in grounds.outputs.items():
    snr_db = grounds.metrics[name].get("snr_db", _ROUNDING_SNR_DB)
    if snr_db >= _ROUNDING_SNR_DB or not (output.inexact or output.hidden_error):
      continue
    if grounds.is_all_float32:
      if grounds.is_left_to_its_task(name):
        continue
      # An excused kernel of a float file seems to compute in half precision.
      if grounds.weights == Weights.CONFIRMED and ExcusedKernel not in doubts:
        yield reference_facts.FloatFilesDiffer(name, snr_db, least_db=_ROUNDING_SNR_DB)
        return
    elif may_be_stale and not grounds.requirements_on(name):
      yield _needs_a_requirement(grounds, name)
      return


def requirements_hold(grounds: Grounds) -> Iterator[Objection]:
  """Line 3: objects if any of the user's requirements is missed."""
  missed = unmet(grounds.requirements, grounds.metrics)
  if missed:
    yield facts.UnmetRequirements(missed)


def no_part_is_lost(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Line 4: objects if the output of this name has lost a class or a channel.

  A requirement on the worst class or channel takes the place of this check.
  """
  if grounds.is_left_to_its_task(name) or _has_a_requirement_on_parts(grounds, name):
    return
  output = grounds.outputs[name]
  lost_classes = output.lost_classes()
  if lost_classes:
    yield facts.OutputLostClasses(name, tuple(lost_classes))
  lost_channels = output.lost_channels()
  if lost_channels:
    yield facts.OutputLostChannels(name, lost_channels, rank=len(output.shape))


def it_clears_the_floors(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Line 5: objects if the output of this name misses a floor, or has lost much accuracy.

  A requirement on the output takes the place of the floors, unless the weights are in doubt.
  """
  may_be_replaced = not grounds.weights_are_in_doubt
  if grounds.is_left_to_its_task(name) or (may_be_replaced and grounds.requirements_on(name)):
    return
  output = grounds.outputs[name]
  missed = unmet(_floors(name, output), grounds.metrics)
  # Below the ordinary floor too, a float32 file is told the higher one, unless that is a doubt.
  for objection in _it_is_as_near_as_float32(grounds, name):
    if not (missed and objection.is_doubt):
      yield objection
      missed = tuple(each for each in missed if each.metric != "snr_db")
  if missed:
    yield facts.BelowMetricFloors(missed, may_be_replaced=may_be_replaced)
  elif output.samples >= CENTRED_FROM:
    # A large constant offset can make the SNR look good, so it is measured without that too.
    centred = output.centred_snr_db()
    if centred is not None and centred < CENTRED_SNR_FLOOR_DB:
      yield facts.BelowCentredFloor(
        name, snr_db=centred, floor_db=CENTRED_SNR_FLOOR_DB, may_be_replaced=may_be_replaced
      )
  if output.accuracy and output.accuracy.has_dropped:
    yield facts.AccuracyDropped(
      name,
      reference_accuracy=grounds.metrics[name]["reference_accuracy"],
      accuracy=grounds.metrics[name]["accuracy"],
      may_be_replaced=may_be_replaced,
    )


def no_part_of_the_task_is_lost(grounds: Grounds, task: TaskFindings) -> Sequence[Objection]:
  """Line 4 for a task's own parts. A requirement on the worst class takes its place."""
  stated = [each for name in task.outputs for each in grounds.requirements_on(name)]
  if not task.replaces_elements and any(each.is_on_parts for each in stated):
    return ()
  for each in grounds.requirements:
    is_the_tasks = each.metric in task.figures and each.may_be_for(task.lead)
    # A limit that faces the wrong way is met however much is lost.
    less_is_better = each.metric.endswith("_drop")
    if each.is_on_parts and is_the_tasks and each.is_upper == less_is_better:
      return ()
  return task.lost_parts


def the_task_clears_its_floors(grounds: Grounds, task: TaskFindings) -> Sequence[Objection]:
  """Line 5 for a task. A requirement on its metric takes its place, as it does for an output."""
  if not grounds.weights_are_in_doubt and grounds.requirements_on_task(task):
    return ()
  if not task.missed_floors and grounds.weights is None and grounds.is_all_float32:
    return task.missed_float32_floors
  return [
    dataclasses.replace(each, may_be_replaced=not grounds.weights_are_in_doubt)
    if isinstance(each, facts.BelowAFloor)
    else each
    for each in task.missed_floors
  ]


def _it_is_as_near_as_float32(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Objects to a loss that no quantisation explains, if only the answers can show a stale file."""
  if grounds.weights is not None or not grounds.is_all_float32:
    return
  output = grounds.outputs[name]
  # Classes and masks are often cast to floats. Rounding may flip a few, as it may integers.
  if (output.equal_whole_numbers or 0) >= AGREEMENT_FLOOR * output.values:
    return
  floor = Requirement("snr_db", FLOAT32_SNR_FLOOR_DB, is_upper=False, output=name)
  missed = unmet([floor], grounds.metrics)
  if missed:
    yield _objection_to_a_float32_miss(grounds, output, missed[0])
  elif output.inexact and output.samples >= CENTRED_FROM:
    centred = output.centred_snr_db()
    if centred is not None and centred < CENTRED_FLOAT32_FLOOR_DB:
      yield facts.OffsetHidesALoss(name, snr_db=centred, floor_db=CENTRED_FLOAT32_FLOOR_DB)


def _objection_to_a_float32_miss(
  grounds: Grounds, output: OutputMetrics, missed: facts.MissedLimit
) -> Objection:
  """Returns a doubt if a sound file could have missed the floor in this way, and else blames it."""
  if grounds.has_other_pixels:
    return facts.LossOnOtherPixels(missed)
  if not output.inexact:  # It is within the tolerance only by being tiny.
    return facts.BelowFloat32Floor(missed)
  if (output.samples - output.inexact) / output.samples >= AGREEMENT_FLOOR:
    return facts.FewSamplesFarOff(missed, differing=output.inexact, samples=output.samples)
  if grounds.carries_state and output.exact_at_first >= _AGREEING_BEFORE_A_DRIFT:
    return facts.DriftsApart(missed, agreeing=output.exact_at_first)
  return facts.BelowFloat32Floor(missed)


def it_is_accurate_enough(grounds: Grounds) -> Iterator[Objection]:
  """Lines 4 and 5 with labels alone: objects to a class that is never right, or no requirement."""
  for name, accuracy in grounds.labelled.items():
    lost = accuracy.never_right()
    if lost and not _has_a_requirement_on_parts(grounds, name):
      yield reference_facts.ClassesNeverRight(name, tuple(lost))
    if not grounds.requirements_on(name):
      yield reference_facts.AccuracyNotRequired(name, grounds.metrics[name]["accuracy"])
  for task in grounds.tasks:
    if task.is_labelled:
      yield from no_part_of_the_task_is_lost(grounds, task)
      if not grounds.requirements_on_task(task):
        yield task_rule.not_required(task)


def it_is_no_worse(grounds: Grounds) -> Iterator[Objection]:
  """Lines 4 and 5 for a retrained model: objects to each drop that no requirement covers."""
  for drop in significant_drops(grounds):
    if not grounds.requirements_on(drop.output):
      yield drop
  for task in grounds.tasks:
    if not grounds.requirements_on_task(task):
      yield from drops_of_task(grounds, task)


def drops_of_task(grounds: Grounds, task: TaskFindings) -> list[Objection]:
  """Returns how a retrained model is worse at a task, if the labels are for that."""
  if not task.is_labelled:
    return []
  return list(task_rule.drops(task, grounds.outputs[task.lead].samples))


def has_dropped(grounds: Grounds) -> bool:
  """Whether a retrained model may be worse, by its accuracy or at a task."""
  at_a_task = any(drops_of_task(grounds, task) for task in grounds.tasks)
  return at_a_task or bool(significant_drops(grounds))


def significant_drops(grounds: Grounds) -> list[reference_facts.WorseThanBefore]:
  """Returns each output of a retrained model that is worse, overall or in a class."""
  found = []
  for name, accuracy in grounds.labelled.items():
    changes = accuracy.changes()
    drops = tuple(each for each in (changes.overall, *changes.classes) if each.has_dropped)
    if drops:
      found.append(reference_facts.WorseThanBefore(name, drops))
  return found


def _has_a_requirement_on_parts(grounds: Grounds, name: str) -> bool:
  return any(each.is_on_parts for each in grounds.requirements_on(name))


def _was_compared(output: OutputMetrics) -> bool:
  return output.values > 0 and not output.non_finite and not output.is_mostly_uncompared


def _floors(name: str, output: OutputMetrics) -> list[Requirement]:
  """Returns the floors of an output as requirements. Each holds only if it has that metric."""
  floors = {"snr_db": SNR_FLOOR_DB, "agreement": AGREEMENT_FLOOR}
  if output.is_for_classes:
    floors["top1_agreement"] = TOP1_FLOOR
  return [Requirement(each, floor, is_upper=False, output=name) for each, floor in floors.items()]


def _needs_a_requirement(grounds: Grounds, name: str) -> facts.NeedsRequirement:
  """Returns the objection that an output lacks a requirement, with an example that suits it."""
  task = grounds.task_of(name)
  if task and task.metrics[0] in task.figures:
    metric = task.metrics[0]
    return facts.NeedsRequirement(task.lead, metric, float(f"{task.figures[metric]:.2g}"))
  output = grounds.outputs[name]
  figures = output.results()
  if "top1_agreement" in figures and output.is_for_classes:
    return facts.NeedsRequirement(name, "top1_agreement", _EXAMPLE_AGREEMENT)
  if "snr_db" in figures:
    return facts.NeedsRequirement(name, "snr_db", _EXAMPLE_SNR_DB)
  return facts.NeedsRequirement(name, "agreement", _EXAMPLE_AGREEMENT)
