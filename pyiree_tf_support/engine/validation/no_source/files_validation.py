"""Validating compiled files with no TensorFlow: all that comes before the engine can run."""

import dataclasses
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.workers import parsing_worker
from pyiree_tf_support.datasets.dataset import find_name
from pyiree_tf_support.datasets.recordings import RecordingReader
from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis.runtime_facts import JudgedByLabelsAlone
from pyiree_tf_support.engine import artifacts, run_log
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.report_store import ReportStore, Test
from pyiree_tf_support.engine.validation import generated_samples
from pyiree_tf_support.engine.validation.calls import Call, Key
from pyiree_tf_support.engine.validation.feeder import Feed, Feeder
from pyiree_tf_support.engine.validation.no_source import given_outputs, recorded_reference
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile, FileTarget, ReadFile
from pyiree_tf_support.engine.validation.no_source.examiner import NoSourceExaminer
from pyiree_tf_support.engine.validation.no_source.expected_reference import ExpectedReference
from pyiree_tf_support.engine.validation.no_source.file_ends import MethodEnds
from pyiree_tf_support.engine.validation.no_source.file_references import (
  FileReference,
  LabelsReference,
)
from pyiree_tf_support.engine.validation.no_source.given_function import GivenFunction
from pyiree_tf_support.engine.validation.no_source.given_outputs import (
  Expected,
  GivenArrays,
  GivenOutputs,
)
from pyiree_tf_support.engine.validation.no_source.recorded_reference import RecordedReference
from pyiree_tf_support.engine.validation.notes import worded_for
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.sample_source import OpenedData
from pyiree_tf_support.engine.validation.specs import MethodSpecs
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.engine.validation.validator import Validator
from pyiree_tf_support.engine.validation.whole_validation import WholeValidation, rerun_identity
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import BackendError, Status, UsageError
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values.tolerance import BY_DTYPE

NO_REFERENCE = (
  "Nothing says what is right for {}. Put its source or another file before it, or give --expected "
  "or --labels. In a test, give reference=, expected= or labels=. One file on its own "
  "needs none of these on a --runtime other than cpu."
)


class ReadFiles:
  """The compiled files of a validation, with whatever gives their right answers.

  Args:
    skipped: Why each other target cannot run here, by its id.
    is_against_itself: The reference is the targets' one file on `cpu`, since none was given.

  Attributes:
    reference: The file that gives the right answers, if one does.
    expected: What gives them, if the request says. With neither, the labels do.
    methods: Those that were named, or else the usual ones.
    metadata: What the files say of themselves, the reference first.
  """

  def __init__(
    self,
    reference: NamedBackend | None,
    targets: Sequence[NamedBackend],
    request: Request,
    skipped: Mapping[str, str],
    is_against_itself: bool = False,
  ) -> None:
    self.is_against_itself = is_against_itself
    self.expected = None
    if request.expected is not None:
      self.expected = given_outputs.open_expected(request.expected)
    self.reference = ReadFile.of(reference) if reference else None
    self.targets = [ReadFile.of(target) for target in targets]
    self.skipped = skipped
    self._refuse_bad_use(request)
    self.metadata = abilities.metadata_of([file.backend for file in (self.lead, *self.targets)])
    files = [*self.targets, *([self.reference] if self.reference else [])]
    for number, file in enumerate(files[1:]):
      file.compiled.run_apart(f"file {number}")
    if any(file.backend.shows_tensors for file in files):
      parsing_worker.start()
    self.methods = list(request.methods) or self._usual_methods()

  def _usual_methods(self) -> list[str]:
    if self.recording:
      return [each.specs.name for each in recorded_reference.methods_in(self.recording)]
    return [self.lead.choose_method(None)]

  def _validation_class(self) -> "type[FilesValidation]":
    return FilesValidation

  def _refuse_bad_use(self, request: Request) -> None:
    if request.calibration is not None:
      raise UsageError("--calibration is for tflite_int8, which needs the source. Leave it out.")
    if self.expected and not self.expected.is_function and request.is_made_up:
      raise UsageError(f"Give the samples that {self.expected.name} are for, with --dataset.")
    if self.expected and not self.recording and len(request.methods) > 1:
      raise UsageError("--expected has the outputs of one method. Validate each on its own.")
    if self.expected or self.reference:
      return
    if request.is_made_up or request.retrained or request.save_expected is not None:
      raise UsageError(NO_REFERENCE.format(self.lead.name))
    if request.tolerance != BY_DTYPE:
      raise UsageError("With labels alone there are no values to hold to --rtol or --atol.")

  @property
  def recording(self) -> RecordingReader | None:
    value = self.expected.value if self.expected else None
    return value if isinstance(value, RecordingReader) else None

  @property
  def lead(self) -> ReadFile:
    """The file that says what the inputs are, unless a recording does."""
    return self.reference or self.targets[0]

  def ends_of(self, method: str | None) -> MethodEnds:
    """Returns what a method takes and gives, as far as that is known before it is called."""
    if not self.recording:
      return self.lead.own_ends(method)
    number = recorded_reference.number_of(self.recording, method)
    recorded = recorded_reference.methods_in(self.recording)[number]
    return MethodEnds(recorded.specs, recorded.interface)

  def validation(
    self, request: Request, settings: Settings, test: Test, progress: Progress
  ) -> WholeValidation:
    def of_method(request: Request, test: Test, recorder: Recorder | None) -> FilesValidation:
      return self._validation_class()(self, request, settings, test, progress, recorder)

    return WholeValidation(request, test, of_method, lambda name: self.ends_of(name).output_names)


class FilesValidation:
  """A validation of one method, whose reference is no TensorFlow model.

  Attributes:
    builder: After `run`, what can publish the report.
  """

  builder: ReportStore
  # `run` sets these, in this order.
  _folder: Path
  _targets: list[BoundFile]
  _feeder: Feeder
  _feed: Feed

  def __init__(
    self,
    files: ReadFiles,
    request: Request,
    settings: Settings,
    test: Test,
    progress: Progress,
    recorder: Recorder | None,
  ) -> None:
    request.check()
    self._files = files
    self._request = request
    self._settings = settings
    self._test = test
    self._progress = progress
    self._recorder = recorder

  def run(self) -> Report:
    settings = self._settings
    with run_log.current().under_way(settings):
      path = self._files.lead.backend.path
      self._folder = artifacts.claim(artifacts.root(settings), path.stem, str(path), holder=path)
      reference = self._prepared_reference()
      reference_file = reference.bound if isinstance(reference, FileReference) else None
      identity = rerun_identity(reference.specs.name, self._request, self._feed, settings)
      test = dataclasses.replace(self._test, request=f"{reference.name} {identity}")
      target_ids = [target.file.id for target in self._targets]
      self.builder = ReportStore(test, self._folder, target_ids, settings)
      reference.examiner = NoSourceExaminer(
        reference, reference_file, self._targets, self.builder, settings, self._request
      )
      validator = Validator(
        test.name,
        *self._sides(reference, [FileTarget(target) for target in self._targets]),
        request=self._request,
        feeder=self._feeder,
        feed=self._feed,
        progress=self._progress,
        excuse=self._excuse,
        recorder=self._recorder,
      )
      report = validator.run_without_scoring() if settings.compile_only else validator.run()
      for name, reason in self._files.skipped.items():
        report.outcomes[name] = Outcome(name, Status.SKIPPED, summary=reason)
      report.warnings += worded_for(report, self._warnings(reference))
      return report

  def _sides(
    self, reference: Reference, targets: Sequence[ValidationTarget]
  ) -> tuple[Reference, Sequence[ValidationTarget]]:
    """Returns what answers whole samples, given what answers single calls."""
    return reference, targets

  def _prepared_reference(self) -> Reference:
    """Matches the targets to the reference, opens the samples, and returns the reference."""
    files = self._files
    if files.recording:
      return self._recorded(files.recording)
    lead = self._bound(files.lead, files.ends_of(self._request.method))
    if files.expected:
      return self._expected(files.expected, lead)
    self._bind_targets(lead.ends)
    reference: Reference
    if files.reference:
      reference = FileReference(lead, self._targets)
      reference.is_the_targets_file = files.is_against_itself
    else:
      reference = LabelsReference(self._targets)
    self._open(reference.specs, [lead, *self._targets])
    self._allow_own_integers(reference)
    if not files.reference and self._feed.first.labels is None:
      raise UsageError(NO_REFERENCE.format(files.lead.name))
    if files.is_against_itself and self._leaves_it_to_the_labels(reference):
      return LabelsReference(self._targets)
    return reference

  def _leaves_it_to_the_labels(self, on_cpu: Reference) -> bool:
    """Whether `cpu` cannot run a file that the labels alone could judge. A note then says so."""
    request = self._request
    if self._feed.first.labels is None or not request.require or request.tolerance != BY_DTYPE:
      return False
    try:
      on_cpu.answer(self._feeder.call_of(self._feed.first))
    except BackendError as error:
      self._feeder.notes.add(JudgedByLabelsAlone(error.failure))
      return True
    on_cpu.reset()
    return False

  def _recorded(self, recording: RecordingReader) -> Reference:
    reference = RecordedReference(recording, self._request)
    if reference.needs_single_samples:
      self._request = dataclasses.replace(self._request, batch_size=1)
    self._bind_targets(reference.ends)
    reference.watch(self._targets)
    self._open(reference.specs, self._targets)
    self._feeder.add_scales(reference.input_scales())
    self._allow_own_integers(reference)
    self._require_count(reference.name, reference.count)
    return reference

  def _expected(self, expected: Expected, lead: BoundFile) -> Reference:
    self._open(lead.ends.specs, [lead])
    first = self._feeder.call_of(self._feed.first)
    self._feeder.source.metadata.settle()
    given: GivenOutputs
    if expected.is_function:
      given = GivenFunction(expected, lead.ends.specs, first, self._feeder.keys_as_given)
    else:
      shapes = [output.shape for output in lead.ends.specs.outputs]
      ranks = [] if first.samples.whole else [len(shape) for shape in shapes if shape]
      given = GivenArrays(expected, len(shapes), ranks, self._keys_in_use(expected, first))
    self._require_count(given.name, given.count)
    reference = ExpectedReference(given, lead, first, self._feeder.notes)
    self._bind_targets(reference.ends)
    reference.watch(self._targets)
    for target in self._targets:
      self._feeder.add_scales(target.input_scales())
    return reference

  def _keys_in_use(self, expected: Expected, first: Call) -> list[Key]:
    """Returns the keys of the inputs and the labels, if the outputs are in the same file."""
    data, labels = self._request.dataset, self._request.labels
    is_a_file = isinstance(data, (str, os.PathLike)) and Path(data).expanduser().is_file()
    if not (is_a_file and expected.path and Path(data).expanduser().samefile(expected.path)):
      return []
    label_key = find_name(labels, expected.value) if isinstance(labels, str) else None
    return [*first.keys, label_key] if label_key else list(first.keys)

  def _bound(self, file: ReadFile, ends: MethodEnds) -> BoundFile:
    return BoundFile(file, ends, Job(self._settings, file.id, self._folder))

  def _bind_targets(self, ends: MethodEnds) -> None:
    self._targets = [self._bound(file, ends) for file in self._files.targets]

  def _open(self, specs: MethodSpecs, files: Sequence[BoundFile]) -> None:
    """Begins to read the data set. With none, inputs are drawn from the files' ranges."""
    request = self._request
    others = [name for name in request.methods if name != request.method]
    inputs_of_others = {name: self._files.ends_of(name).specs.inputs for name in others}
    self._feeder = Feeder(
      specs,
      request,
      other_methods=inputs_of_others,
      metadata=self._files.metadata,
      is_recorded=self._files.recording is not None,
    )
    for file in files:
      self._feeder.add_scales(file.input_scales())
    random.seed(self._settings.seed)
    np.random.seed(self._settings.seed)
    if request.is_made_up:
      data = OpenedData(generated_samples.for_files(specs.inputs, [file.ranges for file in files]))
    else:
      data = self._feeder.source.open_dataset()
    self._feed = self._feeder.begin(data)

  def _allow_own_integers(self, reference: Reference) -> None:
    scales = [reference.input_scales(), *(target.input_scales() for target in self._targets)]
    self._feeder.allow_own_integers(scales)

  def _require_count(self, name: str, count: int | None) -> None:
    """Raises now if the samples are known to be too few or too many. A stream shows that later."""
    samples = self._feed.data.dataset.sample_count
    if count is not None and samples is not None and count != samples:
      raise given_outputs.wrong_count(name, count, samples)

  def _excuse(self, outcome: Outcome, result: CallResult) -> Sequence[Statement]:
    names = {target.file.id: target.file.name for target in self._targets}
    return self._test.excuse(names[outcome.backend_id], outcome, [result])

  def _warnings(self, reference: Reference) -> list[Fact]:
    """Returns the reasons why a pass would prove less than it seems to."""
    found: list[Fact] = []
    if isinstance(reference, RecordedReference) and reference.warning:
      found.append(reference.warning)
    own = self._files.reference
    for target in self._targets:
      binding = target.binding
      places = [place for place in range(len(binding.returns)) if place not in binding.outputs]
      if places:
        names = [binding.returns[place].name or f"output_{place}" for place in places]
        found.append(reference_facts.OutputsNotCompared(target.file.id, tuple(names)))
      if own and own.ready.is_same_as(target.file.ready):
        found.append(reference_facts.ComparedWithItself(target.file.id))
    return found
