"""The answer for a file that ran on every sample, and that the pass rule does not pass."""

from collections.abc import Sequence

from pyiree_tf_support.diagnosis import reference_facts, task_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Verdict
from pyiree_tf_support.reports.answer import Answer, Severity, headline, verb_for, with_full_stop
from pyiree_tf_support.reports.words.brief import names, shortfalls
from pyiree_tf_support.reports.words.brief.evidence import evidence_for, way_out_of
from pyiree_tf_support.reports.words.brief.findings import findings_of
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Statement

_ANOTHER_WAY = "Until that is mended, use another runtime, or change the model to avoid it."
# With one of these as the cause, a diagnosis has nothing to add.
_NEED_NO_DIAGNOSIS = (
  facts.ExaminationUnfinished,
  facts.NeedsRealSamples,
  reference_facts.AccuracyNotRequired,
  task_facts.TaskMetricNotRequired,
)


def answer_to(ruling: facts.Ruling, diagnosed: Sequence[Statement], other: str) -> Answer:
  """Returns the answer, given the facts of the diagnosis and the word for the reference."""
  rejection = ruling.why
  assert isinstance(rejection, facts.Rejection)
  causes = _weightiest_first(rejection.causes)
  objections = [*causes, *_weightiest_first([_unwrapped(each) for each in rejection.consequences])]
  lead = shortfalls.leading(causes, rejection.verdict, other)
  is_broken = any(isinstance(each, facts.WrongModel) for each in causes)
  found = findings_of(() if isinstance(causes[0], _NEED_NO_DIAGNOSIS) else diagnosed)
  reasons = _reasons(objections, other)
  if is_broken or lead == shortfalls.BADLY_CALIBRATED:  # The rest follows from what was found.
    why = [*found.why[:2], *found.why_lost, *reasons, *found.why[2:]]
  else:
    why = [*reasons[:1], *found.why_lost, *reasons[1:], *found.why]
  advice = list(found.advice)
  if lead != shortfalls.BADLY_CALIBRATED or not advice:  # Calibrating well would mend them all.
    advice += _ways_out([each for each in causes if not (found.why_lost and _is_drowned(each))])
  verb = verb_for(ruling.status)
  return Answer(
    label=lead.label,
    severity=_severity(ruling.status, is_broken),
    headline=headline(ruling.target, verb, lead.cause),
    why=list(dict.fromkeys([*why, *_worst_sample(ruling)])),
    advice=list(dict.fromkeys(advice)),
    code=found.code,
    verb=verb,
    cause=lead.cause,
    shortfalls=list(
      dict.fromkeys(shortfalls.shortfall_of(each, other).label for each in objections)
    ),
  )


def _is_drowned(objection: facts.Objection) -> bool:
  """Whether its way out is the one that a diagnosis gives for a shared scale."""
  return isinstance(objection, facts.OutputLostChannels) and objection.lost.cause == "drowned"


def _weightiest_first(objections: Sequence[facts.Objection]) -> list[facts.Objection]:
  """Puts the doubts last, and before those what says little beside the other objections."""
  of_the_whole = (facts.BelowMetricFloors, facts.BelowFloat32Floor)
  is_all_far_off = any(isinstance(each, of_the_whole) for each in objections)

  def says_little(objection: facts.Objection) -> bool:
    if isinstance(objection, facts.OutputLostChannels):
      return is_all_far_off and objection.lost.cause not in ("drowned", "offset")
    return isinstance(objection, facts.NeedsRequirement) and len(objections) > 1

  return sorted(objections, key=lambda each: (each.is_doubt, says_little(each)))


def _unwrapped(consequence: facts.Objection) -> facts.Objection:
  """Returns the loss itself. Real samples would not help a wrong model."""
  if isinstance(consequence, facts.LossOnGeneratedInputs):
    return consequence.loss
  return consequence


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


def _reasons(objections: Sequence[facts.Objection], other: str) -> list[str]:
  """Returns a sentence for each kind of objection, which begins with its label."""
  reasons = []
  for first, *rest in _by_kind(objections):
    if isinstance(first, facts.WrongModel):  # The headline says all of it.
      continue
    label = shortfalls.shortfall_of(first, other).label
    reason = names.as_sentence(f"{label}: {evidence_for(first, other)}")
    if rest:
      reason += f" There {'is' if len(rest) == 1 else 'are'} {len(rest):,} more like it."
    reasons.append(reason)
  return reasons


def _ways_out(causes: Sequence[facts.Objection]) -> list[str]:
  ways = [way_out_of(group[0]) for group in _by_kind(causes)]
  if any(isinstance(each, facts.UnmetRequirements) for each in causes):
    ways.append("Mend the file, or change the limit if it asks for more than you need.")
  if any(isinstance(each, facts.WrongModel) and each.verdict == Verdict.FAULT for each in causes):
    ways.append(_ANOTHER_WAY)
  return [with_full_stop(way) for way in ways if way]


def _worst_sample(ruling: facts.Ruling) -> list[str]:
  """Returns where to look first, if the file was shown to be wrong."""
  kinds = (facts.FurthestOff, task_facts.WorstAtTheTask)
  samples = {each.sample: None for each in ruling.remarks if isinstance(each, kinds)}
  if len(samples) != 1 or ruling.status != Status.MISMATCH:
    return []
  return [f"Its worst sample is {names.short(next(iter(samples)))}."]
