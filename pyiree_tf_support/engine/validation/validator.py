"""The engine of a validation: score each target, examine its worst samples, and judge it."""

from collections.abc import Sequence

from pyiree_tf_support.datasets.metadata_facts import MetadataWarning
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.diagnosis.validation_facts import Basis
from pyiree_tf_support.engine.pass_rule import requirements
from pyiree_tf_support.engine.validation import examining, labels, outcomes
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.examining import ExaminedSamples
from pyiree_tf_support.engine.validation.feeder import Feed, Feeder
from pyiree_tf_support.engine.validation.judging import Excuse, Judge
from pyiree_tf_support.engine.validation.label_scoring import LabelScore
from pyiree_tf_support.engine.validation.notes import worded_for
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.request import RETRAINED_NEEDS_LABELS, Request
from pyiree_tf_support.engine.validation.scoring import Score
from pyiree_tf_support.engine.validation.stream import Stream
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.reports.words.brief import answers
from pyiree_tf_support.support.errors import Status, UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.values import own_metrics


class Interrupted(KeyboardInterrupt):
  """Ctrl-C during a validation. `report` has the figures so far, and does not pass."""

  def __init__(self, report: Report) -> None:
    super().__init__()
    self.report = report


def validate(
  name: str,
  reference: Reference,
  targets: Sequence[ValidationTarget],
  request: Request,
  progress: Progress,
) -> Report:
  """Validates targets that are ready to run on the request's data set. `name` names the report."""
  request.check()
  if request.dataset is None:
    raise UsageError(f"Inputs cannot be generated for {reference.name}. Give a data set.")
  ids = [target.id for target in targets]
  if not ids or len(set(ids)) < len(ids):
    raise UsageError(f"Give at least one target, each with an id of its own, and not {ids}.")
  feeder = Feeder(reference.specs, request)
  for target in targets:
    feeder.add_scales(target.input_scales())
  feed = feeder.begin(feeder.source.open_dataset())
  validator = Validator(
    name, reference, targets, request=request, feeder=feeder, feed=feed, progress=progress
  )
  report = validator.run()
  answers.add_to(report)
  return report


class Validator:
  """One validation of one method.

  `validate` is the usual way in. This is for a kind of reference that needs to see samples before
  its targets exist, and so has opened the feed itself.

  Args:
    name: The test's or the command's, for the report.
    excuse: What marks a known failure.
    recorder: What saves the reference's answers. With one, there need be no targets.
  """

  def __init__(
    self,
    name: str,
    reference: Reference,
    targets: Sequence[ValidationTarget],
    *,
    request: Request,
    feeder: Feeder,
    feed: Feed,
    progress: Progress,
    excuse: Excuse | None = None,
    recorder: Recorder | None = None,
  ) -> None:
    self._name = name
    self._reference = reference
    self._request = request
    self._feed = feed
    self._notes = feeder.notes
    self._labels = feeder.labels
    self._progress = progress
    self._stated = request.requirements()
    if request.retrained and feed.first.labels is None:
      raise self._labels.refusal or UsageError(RETRAINED_NEEDS_LABELS)
    if not targets and recorder and (self._stated or request.retrained):
      raise UsageError(
        f"The outputs of {reference.name} are only recorded, so there is nothing to hold to "
        "--require or --retrained. Leave that out, or add a file to validate."
      )
    score_class = LabelScore if reference.kind == ReferenceKind.LABELS else Score
    class_names = feeder.source.metadata.class_names(feed.data.dataset)
    self._scores = [
      score_class(target, request, self._stated, feeder.labels, class_names) for target in targets
    ]
    self._stream = Stream(reference, self._scores, feeder, request, recorder)
    self._judge = Judge(self._stream, request.is_made_up, excuse)

  def run(self) -> Report:
    """Returns the report, or raises `Interrupted` with the figures so far."""
    try:
      self._score()
      report, where_saved = self._examine()
      self._judge.settle(report, where_saved)
      self._add_figures(report)
      return report
    except KeyboardInterrupt:
      raise Interrupted(self._report_so_far()) from None

  def run_without_scoring(self) -> Report:
    """Runs no stream, as for `--compile_only`, and returns the examiner's report on one sample."""
    try:
      return self._examine().report
    except KeyboardInterrupt:
      raise Interrupted(self._report_so_far()) from None

  def _score(self) -> None:
    """Runs all the samples, and raises if the labels or requirements turn out not to fit."""
    with self._progress.counting(self._feed.expected_count) as bar:

      def after_batch(batch: Samples) -> None:
        for score in self._scores:
          is_first_batch = score.samples == len(batch)
          # A long run should not end on bad use that its start showed. But a user's score over
          # the whole data set may raise on a part of it.
          if is_first_batch and not own_metrics.keep_state(self._request.metrics):
            self._require_computable(score, has_ended=False)
        bar.update(len(batch))

      self._stream.run(self._feed, after_batch)
    for score in self._scores:
      if score.basis == Basis.LABELS:
        labels.choose_own_outputs(score.outputs, self._stated)
      else:
        labels.choose_outputs(score.outputs)
      self._require_computable(score, has_ended=True)
      if not score.stop and not self._stream.reference_stop:
        self._require_telling_labels(score)

  def _require_telling_labels(self, score: Score) -> None:
    """Refuses labels with which even a ruined file would seem no worse than the reference."""
    for task in score.tasks:
      task.require_sound_labels()
    if score.basis == Basis.SAME_MODEL:
      labels.require_learnt(score.outputs, self._stated)
      for name, output in score.outputs.items():
        if score.task_of(name):
          labels.require_in_step(name, output)
    elif score.basis == Basis.RETRAINED:
      labels.require_one_has_learnt(score.outputs)
      labels.require_enough_samples(score.outputs, score.requirements)

  def _require_computable(self, score: Score, has_ended: bool) -> None:
    """Refuses labels and requirements that fit none of a target's outputs."""
    figures = score.results()
    if figures:
      were_asked_for = self._request.labels is not None and self._feed.first.labels is not None
      are_needed = were_asked_for or score.basis != Basis.SAME_MODEL
      are_unused = not _uses_the_labels(score)
      if are_needed and are_unused and self._labels.refusal:
        raise self._labels.refusal
      labels.require_used(score.outputs, self._feed.data.dataset, are_needed and are_unused)
      # A task may need more than one batch for a figure, as neighbours do.
      is_whole = has_ended and not score.stop and not self._stream.reference_stop
      due = [each for each in self._stated if is_whole or not each.is_of_a_task]
      requirements.require_computable(due, figures)

  def _examine(self) -> ExaminedSamples:
    examiner = self._reference.examiner
    if examiner is None:
      return ExaminedSamples(self._unexamined_report(), where_saved={})
    self._progress.begin("Examining the worst samples", announce=False)
    return examining.examine(examiner, self._stream, self._feed.first, self._request.is_made_up)

  def _unexamined_report(self) -> Report:
    """Returns a report that holds nothing against any target, for the judge to settle."""
    report = self._blank_report(Status.MATCH, summary="")
    report.methods = [self._reference.specs.name]
    return report

  def _report_so_far(self) -> Report:
    unjudged = sentences.sentence(facts.TargetLeftUnjudged(was_interrupted=True))
    report = self._blank_report(Status.INCONCLUSIVE, unjudged)
    report.problems.append(sentences.sentence(facts.ValidationCutShort()))
    self._add_figures(report)
    answers.add_to(report)
    return report

  def _blank_report(self, status: Status, summary: str) -> Report:
    """Returns a report that gives every target this status."""
    report = Report(
      test=self._name,
      module=self._reference.name,
      function="validate",
      reference=Outcome(self._reference.id, Status.MATCH),
    )
    for score in self._scores:
      report.outcomes[score.target.id] = Outcome(score.target.id, status, summary=summary)
    return report

  def _add_notes(self, report: Report) -> None:
    """Adds the notes that were gathered. Those that are warnings go among the warnings."""
    warnings = [note for note in self._notes if isinstance(note, MetadataWarning)]
    notes = [note for note in self._notes if note not in warnings]
    report.notes = worded_for(report, notes) + report.notes
    report.warnings += worded_for(report, warnings)

  def _gather_last_notes(self) -> None:
    """Notes labels that went unused, and what there is to tell of tasks and requirements."""
    scored = [score for score in self._scores if score.outputs]
    has_labels = self._feed.first.labels is not None
    if has_labels and scored and not any(_uses_the_labels(score) for score in scored):
      self._notes.add(facts.LabelsFitNoOutput())
    for score in scored:
      for note in [*outcomes.notes_on_tasks(score), *outcomes.undecided_requirements(score)]:
        self._notes.add(note)

  def _add_figures(self, report: Report) -> None:
    """Adds what the samples showed, whatever was decided: the metrics, warnings and notes."""
    self._gather_last_notes()
    report.dataset = self._feed.data.dataset.name
    report.reference_kind = self._reference.kind
    self._add_notes(report)
    for score in self._scores:
      outcome = report[score.target.id]
      outcomes.add_figures(outcome, score)
      report.warnings += worded_for(report, outcomes.warnings(outcome, score))
    batch_failure = self._stream.reference_batch_failure
    if batch_failure and report.reference:
      alone = facts.GivenSingleSamples(self._reference.name, batch_failure)
      report.warnings += worded_for(report, [alone])
    if self._request.is_made_up:
      report.warnings += worded_for(report, [facts.NoDataSetGiven()])
    report.warnings = list(dict.fromkeys(report.warnings))


def _uses_the_labels(score: Score) -> bool:
  has_an_accuracy = any(output.accuracy for output in score.outputs.values())
  return has_an_accuracy or any(each.is_labelled for each in score.tasks if not each.classifies)
