"""Validating compiled files by a user's loop, with no TensorFlow."""

import contextlib
from collections.abc import Sequence

from pyiree_tf_support.engine.validation.calls import LoopStep, Outputs
from pyiree_tf_support.engine.validation.loops import step_examiner, user_loop, watch
from pyiree_tf_support.engine.validation.loops.user_loop import UserLoop
from pyiree_tf_support.engine.validation.no_source.bound_file import (
  BoundFile,
  FileLoopStep,
  ReadFile,
)
from pyiree_tf_support.engine.validation.no_source.file_ends import MethodEnds
from pyiree_tf_support.engine.validation.no_source.file_references import (
  FileReference,
  LabelsReference,
)
from pyiree_tf_support.engine.validation.no_source.file_steps import FileStepMaker
from pyiree_tf_support.engine.validation.no_source.files_validation import (
  NO_REFERENCE,
  FilesValidation,
  ReadFiles,
)
from pyiree_tf_support.engine.validation.no_source.loop_results import ExpectedResults
from pyiree_tf_support.engine.validation.no_source.recorded_reference import RecordedReference
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.support.errors import BackendError, UsageError
from pyiree_tf_support.traces.recording import CallRecord


class FilesLoopValidation(FilesValidation):
  """A validation whose calls the request's loop makes. The files are bound to the first."""

  _loop: UserLoop
  _results: Reference | None = None  # What the loop should return, if that was given.

  def _prepared_reference(self) -> Reference:
    """Returns the reference of single calls. With no file as that, nothing says what is right."""
    files = self._files
    given = user_loop.open_function(self._request.run)
    self._loop = UserLoop(given, FileStepMaker(files.lead), self._settings.seed)
    self._open(user_loop.specs_of(given), files=())
    first, self._feed = watch.first_step(self._loop, self._feeder, self._feed)
    assert isinstance(first, FileLoopStep)
    self._bind_targets(first.ends)
    if files.reference:
      reference = FileReference(self._bound(files.lead, first.ends), self._targets)
      reference.is_the_targets_file = files.is_against_itself
      return reference
    unanswered = LabelsReference(self._targets)
    self._results = self._expected_results()
    if self._results:
      unanswered.id, unanswered.name = self._results.id, self._results.name
    elif self._feed.first.labels is None:
      raise UsageError(NO_REFERENCE.format(files.lead.name))
    return unanswered

  def _bound(self, file: ReadFile, ends: MethodEnds) -> BoundFile:
    bound = super()._bound(file, ends)
    bound.serves_a_loop = True
    return bound

  def _expected_results(self) -> Reference | None:
    files = self._files
    if files.recording:
      recorded = RecordedReference(files.recording, self._request)
      self._require_count(recorded.name, recorded.count)
      return recorded
    if not files.expected:
      return None
    first = self._feeder.call_of(self._feed.first)
    lead = self._targets[0]

    def answer(step: LoopStep) -> Outputs:
      return lead.for_call(step).run(step.inputs, CallRecord())

    like = None
    with contextlib.suppress(BackendError):  # The stream meets it again, as the file's failure.
      like = self._loop.run(first, answer)
    return ExpectedResults(files.expected, like, self._keys_in_use(files.expected, first))

  def _sides(
    self, reference: Reference, targets: Sequence[ValidationTarget]
  ) -> tuple[Reference, Sequence[ValidationTarget]]:
    if self._results:
      self._results.examiner = reference.examiner
    return step_examiner.around(self._results or reference, targets, self._loop, self._request.jobs)


class LoopedFiles(ReadFiles):
  """The files of a validation by a loop, which chooses its own methods."""

  def _usual_methods(self) -> list[str]:
    return []

  def _validation_class(self) -> type[FilesValidation]:
    return FilesLoopValidation
