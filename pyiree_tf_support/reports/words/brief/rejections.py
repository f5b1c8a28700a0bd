"""The answer for a file that ran on every sample, and that the pass rule does not pass."""

from collections.abc import Sequence

from pyiree_tf_support.diagnosis import reference_facts, runtime_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.inquiries.file_facts import WrongOnUsersRuntime
from pyiree_tf_support.diagnosis.quantization.examination_facts import RuntimeDepartsFromTwin
from pyiree_tf_support.diagnosis.result import Verdict
from pyiree_tf_support.reports.answer import Answer, Severity, headline, verb_for, with_full_stop
from pyiree_tf_support.reports.words.brief import limits, names, shortfalls
from pyiree_tf_support.reports.words.brief.evidence import evidence_for, way_out_of
from pyiree_tf_support.reports.words.brief.findings import findings_of
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Statement

_ANOTHER_WAY = "Until that is mended, use another runtime, or change the model to avoid it."
_CHECK_THE_RUNTIME = (
  "If the runtime is your own, check how it passes the inputs and outputs: their order, layout and "
  "scale. If not, report this to its makers, and use another runtime."
)
# These find a runtime wrong, and cannot tell its kernels from the code that feeds them.
_OF_A_RUNTIME = (
  runtime_facts.DepartsFromCpu,
  runtime_facts.WrongKernelOfRuntime,
  RuntimeDepartsFromTwin,
  WrongOnUsersRuntime,
)
# With one of these as the cause, a diagnosis has nothing to add.
_NEED_NO_DIAGNOSIS = (
  facts.ExaminationUnfinished,
  facts.NeedsRealSamples,
  reference_facts.AccuracyNotRequired,
  task_facts.TaskMetricNotRequired,
)


def answer_to(
  ruling: facts.Ruling, diagnosed: Sequence[Statement], figures: limits.Figures, other: str
) -> Answer:
  """Returns the answer, given the diagnosis, the metrics and the word for the reference."""
  rejection = ruling.why
  assert isinstance(rejection, facts.Rejection)
  causes = _weightiest_first(rejection.causes)
  objections = [*causes, *_weightiest_first(_losses_among(rejection.consequences))]
  lead = shortfalls.leading(causes, rejection.verdict, other)
  is_broken = any(isinstance(each, facts.WrongModel) for each in causes)
  found = findings_of(() if isinstance(causes[0], _NEED_NO_DIAGNOSIS) else diagnosed)
  by_label = _reasons(objections, other)
  reasons = list(by_label.values())
  worst = _worst_sample(ruling)
  if is_broken or lead == shortfalls.BADLY_CALIBRATED:  # The rest follows from what was found.
    why = [*found.why[:2], *found.why_lost, *reasons[:1], *found.why[2:], *worst, *reasons[1:]]
  else:
    why = [*reasons[:1], *found.why_lost, *reasons[1:2], *found.why, *worst, *reasons[2:]]
  advice = list(found.advice)
  if lead != shortfalls.BADLY_CALIBRATED or not advice:  # Calibrating well would mend them all.
    advice += _ways_out(rejection, diagnosed, figures, names_shared_scale=bool(found.why_lost))
  verb = verb_for(ruling.status)
  return Answer(
    label=lead.label,
    severity=_severity(ruling.status, is_broken),
    headline=headline(ruling.target, verb, lead.cause),
    why=list(dict.fromkeys(why)),
    advice=list(dict.fromkeys(advice)),
    code=found.code,
    verb=verb,
    cause=lead.cause,
    shortfalls=list(
      dict.fromkeys(shortfalls.shortfall_of(each, other).label for each in objections)
    ),
    reason_for=by_label,
  )


def _is_drowned(objection: facts.Objection) -> bool:
  """Whether its way out is the one that a diagnosis gives for a shared scale."""
  return isinstance(objection, facts.OutputLostChannels) and objection.lost.cause == "drowned"


def _weightiest_first(objections: Sequence[facts.Objection]) -> list[facts.Objection]:
  """Puts the doubts last, and before those what says little beside the other objections."""
  return sorted(objections, key=lambda each: (each.is_doubt, _says_little(each, objections)))


def _says_little(objection: facts.Objection, beside: Sequence[facts.Objection]) -> bool:
  if isinstance(objection, facts.OutputLostChannels):
    of_the_whole = (facts.BelowMetricFloors, facts.BelowFloat32Floor)
    is_all_far_off = any(isinstance(each, of_the_whole) for each in beside)
    return is_all_far_off and objection.lost.cause not in ("drowned", "offset")
  has_company = any(each is not objection and not each.is_doubt for each in beside)
  return isinstance(objection, facts.NeedsRequirement) and has_company


def _losses_among(consequences: Sequence[facts.Objection]) -> list[facts.Objection]:
  """Returns the losses themselves. Real samples would not help a wrong model."""
  return [
    each.loss if isinstance(each, facts.LossOnGeneratedInputs) else each
    for each in consequences
    if not isinstance(each, facts.NeedsRealSamples)
  ]


def _severity(status: Status, is_broken: bool) -> Severity:
  if status == Status.INCONCLUSIVE:
    return Severity.INCONCLUSIVE
  return Severity.BROKEN if is_broken else Severity.FAIL


def _by_kind(objections: Sequence[facts.Objection]) -> list[list[facts.Objection]]:
  """Groups the objections, since a model with many outputs may have one of a kind for each."""
  groups: dict[type, list[facts.Objection]] = {}
  for each in objections:
    groups.setdefault(type(each), []).append(each)
  return [sorted(group, key=_share_of_the_limit) for group in groups.values()]


def _share_of_the_limit(objection: facts.Objection) -> float:
  """A key that puts the output which is furthest below a limit first."""
  if isinstance(objection, facts.BelowMetricFloors):
    return min(each.value / each.limit for each in objection.missed)
  return 0.0


def _reasons(objections: Sequence[facts.Objection], other: str) -> dict[str, str]:
  """Returns the figures behind each shortfall, by its label."""
  reasons: dict[str, str] = {}
  for first, *rest in _by_kind(objections):
    if isinstance(first, facts.WrongModel):  # The headline says all of it.
      continue
    if isinstance(first, facts.OutputLostChannels) and _says_little(first, objections):
      continue
    reason = names.as_sentence(evidence_for(first, other))
    if rest:
      reason += f" There {'is' if len(rest) == 1 else 'are'} {len(rest):,} more like it."
    reasons.setdefault(shortfalls.shortfall_of(first, other).label, reason)
  return reasons


def _ways_out(
  rejection: facts.Rejection,
  diagnosed: Sequence[Statement],
  figures: limits.Figures,
  names_shared_scale: bool,
) -> list[str]:
  causes = _weightiest_first(rejection.causes)
  weighty = [each for each in causes if not _says_little(each, causes)]
  if names_shared_scale:
    weighty = [each for each in weighty if not _is_drowned(each)]
  ways = [way_out_of(group[0]) for group in _by_kind(weighty)]
  ways.append(limits.advice_on(rejection, figures))
  if any(isinstance(each, facts.UnmetRequirements) for each in causes):
    ways.append("Mend the file, or change the limit if it asks for more than you need.")
  if any(isinstance(each, facts.WrongModel) and each.verdict == Verdict.FAULT for each in causes):
    ways.append(_way_around_a_fault(diagnosed))
  return [with_full_stop(way) for way in ways if way]


def _way_around_a_fault(diagnosed: Sequence[Statement]) -> str:
  may_be_own = any(isinstance(each, _OF_A_RUNTIME) for each in diagnosed)
  return _CHECK_THE_RUNTIME if may_be_own else _ANOTHER_WAY


def _worst_sample(ruling: facts.Ruling) -> list[str]:
  """Returns where to look first, if the file was shown to be wrong."""
  kinds = (facts.FurthestOff, task_facts.WorstAtTheTask)
  samples = {each.sample: None for each in ruling.remarks if isinstance(each, kinds)}
  if len(samples) != 1 or ruling.status != Status.MISMATCH:
    return []
  return [f"Its worst sample is {names.short(next(iter(samples)))}."]
