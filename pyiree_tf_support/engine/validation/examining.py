"""Having the reference's examiner look into the few calls that show what is wrong."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pyiree_tf_support.diagnosis.result import Weights
from pyiree_tf_support.diagnosis.validation_facts import (
  Basis,
  OutputLostChannels,
  StreamStartSaved,
  WorstSamplesSaved,
)
from pyiree_tf_support.engine.pass_rule import losses, rule, task_losses
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.validation.batches import Samples, in_batches
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.reference import CallsToExamine, ReferenceExaminer
from pyiree_tf_support.engine.validation.scoring import Score
from pyiree_tf_support.engine.validation.stream import Stream
from pyiree_tf_support.engine.validation.worst import WorstSample
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.metrics import OutputMetrics

# How many samples are examined for having the largest absolute error, shared among the outputs.
# Each takes time.
_EXAMINED_SAMPLES = 2
# A sample's error recurs without its batch if at least this share of it is left.
_RECURRING_SHARE = 0.5


class ExaminedSamples(NamedTuple):
  """A report on the worst samples, and where in its trace each target's own are, by its id."""

  report: Report
  where_saved: Mapping[str, Fact]


def examine(
  examiner: ReferenceExaminer, stream: Stream, first: Samples, is_made_up: bool
) -> ExaminedSamples:
  """Has the examiner run each target's worst samples again, once the stream has ended.

  If there is no call to show, the `first` sample is examined.
  """
  calls_by_target = _worst_calls_by_id(stream)
  distinct = {}
  for calls in calls_by_target.values():
    for call in calls:
      distinct[_indices(call)] = call
  worst = list(distinct.values()) or [stream.feeder.call_of(first)]
  too_lossy = []
  # Only a target that is to give the reference's own outputs can be said to lose any of them.
  copies = [score for score in stream.scores if score.basis == Basis.SAME_MODEL]
  if not is_made_up:
    too_lossy = [score.target.id for score in copies if _is_too_lossy(score)]
  of_lost_classes = {
    score.target.id: as_calls(stream, _samples_of_lost_classes(score)) for score in copies
  }
  to_examine = CallsToExamine(
    worst=worst,
    resets_between=stream.samples_stand_alone,
    drawn=as_calls(stream, stream.drawn),
    of_lost_classes=of_lost_classes,
    too_lossy=too_lossy,
    least_hidden_error=_least_hidden_error(stream.scores),
  )
  report = examiner.examine(to_examine)
  if stream.runs_a_loop:  # Its examiner says which calls were saved.
    return ExaminedSamples(report, where_saved={})
  # With state, what was saved is the start of the stream, which is the same for every target.
  if stream.carries_state:
    return ExaminedSamples(report, dict.fromkeys(calls_by_target, StreamStartSaved(len(worst))))
  return ExaminedSamples(
    report, {name: _places(own, worst) for name, own in calls_by_target.items()}
  )


def _indices(call: Call) -> tuple[int, ...]:
  return tuple(call.samples.indices)


def _places(own: Sequence[Call], saved: Sequence[Call]) -> WorstSamplesSaved:
  """Returns where one target's `own` calls are among all the `saved` ones, counting from 1."""
  numbers = {_indices(call): number for number, call in enumerate(saved, 1)}
  places = dict.fromkeys((numbers[_indices(call)], call.span) for call in own)
  return WorstSamplesSaved(tuple(places))


def _worst_calls_by_id(stream: Stream) -> dict[str, list[Call]]:
  """Returns the calls that show what is wrong with each target, or with the reference."""
  if stream.reference_stop:
    return {stream.reference.id: [stream.reference_stop.call]}
  choose = _calls_from_the_start if stream.carries_state else _worst_calls
  return {score.target.id: choose(stream, score) for score in stream.scores}


def _calls_from_the_start(stream: Stream, score: Score) -> list[Call]:
  """Returns the stream's first calls, up to a little past where a target failed or went wrong."""
  places = []
  if score.stop:
    places.append(score.samples)
  if score.first_wrong is not None:
    places.append(score.first_wrong)
  return [stream.feeder.call_of(sample) for sample in stream.start.leading_to(places)]


def _worst_calls(stream: Stream, score: Score) -> list[Call]:
  """Returns the calls for a target's worst samples, worst first, or the call that it failed on.

  Each sample gets a call to itself, unless it goes wrong only along with the rest of its batch.
  """
  if score.stop:
    return [score.stop.call]
  calls: dict[str, Call] = {}
  for sample in _worst_samples(score):
    if sample.name in calls:
      continue
    call = stream.feeder.call_of(sample.alone)
    if sample.is_wrong and len(sample.batch) > 1 and not _recurs(stream, score, sample, call):
      call = stream.feeder.call_of(sample.batch)
    calls[sample.name] = call
  for task in score.tasks:
    for sample in task.worst.by_error[:1]:
      if sample.is_wrong:
        calls.setdefault(sample.name, stream.feeder.call_of(sample.alone))
  spoiled = [score.overflows.spoiled] if score.overflows.spoiled else []
  for large in [*spoiled, *score.largest]:
    calls.setdefault(large.name(0), stream.feeder.call_of(large))
  return list(calls.values())


def _worst_samples(score: Score) -> list[WorstSample]:
  """Returns those that are wrong, or else the one that is furthest off."""
  count = max(1, _EXAMINED_SAMPLES // max(1, len(score.worst)))
  samples: list[WorstSample] = []
  for kept in score.worst.values():
    samples += kept.to_examine(count)
  samples.sort(key=lambda sample: sample.badness, reverse=True)
  wrong = [each for each in samples if each.is_wrong or score.outputs[each.output].hidden_error]
  return wrong or samples[:1]


def _recurs(stream: Stream, score: Score, sample: WorstSample, alone: Call) -> bool:
  """Whether a sample also goes wrong without the rest of its batch.

  It runs the sample on both sides. If the target fails on it, that counts as going wrong, and is
  kept in `score.stop`.
  """
  if score.basis == Basis.LABELS:  # There is no error to measure.
    return True
  expected = stream.expected_afresh(alone)
  answer = score.answer(alone)
  if answer is None or not score.check_types(alone, expected, answer.outputs):
    return True
  name = sample.output
  measured = OutputMetrics(score.tolerance, {})
  errors = measured.add(expected[name][None], answer.outputs[name][None], None)
  return bool(errors.is_wrong[0] and errors.largest[0] >= _RECURRING_SHARE * sample.error)


def _is_too_lossy(score: Score) -> bool:
  """Whether a target would miss a requirement or a floor, or lose a channel, with right weights."""
  grounds = Grounds(
    score.outputs, score.results(), score.requirements, Weights.CONFIRMED, tasks=score.findings()
  )
  objections = list(rule.requirements_hold(grounds))
  for name in score.outputs:
    objections += losses.it_clears_the_floors(grounds, name)
    lost = losses.no_part_is_lost(grounds, name)
    objections += [each for each in lost if isinstance(each, OutputLostChannels)]
  for task in grounds.tasks:
    objections += task_losses.the_task_clears_its_floors(grounds, task)
  return bool(objections)


def _samples_of_lost_classes(score: Score) -> list[Samples]:
  """Returns the worst samples of the first output that has lost a class."""
  for name, output in score.outputs.items():
    if output.lost_classes():
      return [sample.alone for sample in score.worst[name].by_error]
  for task in score.tasks:
    if task.findings(has_reference=True).lost_parts:
      return [sample.alone for sample in task.worst.by_error or score.worst[task.lead].by_error]
  return []


def as_calls(stream: Stream, samples: Iterable[Samples]) -> list[Call]:
  """Returns the smallest calls that the method takes."""
  feeder = stream.feeder
  return [feeder.call_of(batch) for batch in in_batches(samples, feeder.fixed_size or 1)]


def _least_hidden_error(scores: Sequence[Score]) -> float | None:
  errors = [output.hidden_error for score in scores for output in score.outputs.values()]
  return min((error for error in errors if error), default=None)
