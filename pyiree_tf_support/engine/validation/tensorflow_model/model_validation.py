"""Validating one method of a TensorFlow model: all that comes before the engine can run."""

import dataclasses
import uuid
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.file_ranges import FileRanges
from pyiree_tf_support.backends.prebuilt.executable import PrebuiltExecutable
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.weights import check
from pyiree_tf_support.engine import run_log, selection
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.engine.model_under_test import ModelUnderTest, Runners
from pyiree_tf_support.engine.report_builder import ReportBuilder
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation import calibration
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.feeder import Feed, Feeder
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.sample_source import OpenedData
from pyiree_tf_support.engine.validation.specs import MethodSpecs
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.engine.validation.tensorflow_model import generated, methods
from pyiree_tf_support.engine.validation.tensorflow_model.backend_target import (
  BackendTarget,
  ranges_of,
)
from pyiree_tf_support.engine.validation.tensorflow_model.methods import ValidatedMethod
from pyiree_tf_support.engine.validation.tensorflow_model.model_examiner import ModelExaminer
from pyiree_tf_support.engine.validation.tensorflow_model.model_reference import ModelReference
from pyiree_tf_support.engine.validation.validator import Validator
from pyiree_tf_support.engine.validation.whole_validation import rerun_identity
from pyiree_tf_support.models import interfaces, seeds
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings


def model_of(subject: ModelUnderTest | Runners) -> Model:
  return subject.reference.executable.model if isinstance(subject, Runners) else subject.model


class ModelValidation:
  """A validation whose reference is a TensorFlow model.

  Attributes:
    builder: After `run`, what can publish the report, as that of a comparison can.
  """

  builder: ReportBuilder
  # `_prepare` sets these, in this order.
  _method: ValidatedMethod
  _feeder: Feeder
  _feed: Feed
  _runners: Runners

  def __init__(
    self,
    request: Request,
    subject: ModelUnderTest | Runners,
    settings: Settings,
    test: Test,
    progress: Progress,
    recorder: Recorder | None = None,
  ) -> None:
    request.check()
    self._request = request
    self._subject = subject
    self._settings = settings
    self._test = test
    self._progress = progress
    self._recorder = recorder

  @instrumentation.paused()
  def run(self) -> Report:
    with run_log.current().under_way(self._settings):
      self._prepare()
      runners = self._runners
      targets = [BackendTarget(each, self._method, self._ranges(each)) for each in runners.targets]
      reference_runner = runners.reference.fresh()
      examiner = ModelExaminer(
        dataclasses.replace(runners, reference=reference_runner),
        self._method,
        self._settings,
        test=self._test_of_the_worst_samples(),
        methods_run=self._request.methods,
      )
      validator = Validator(
        self._test.name,
        *self._sides(ModelReference(reference_runner, self._method, examiner), targets),
        request=self._request,
        feeder=self._feeder,
        feed=self._feed,
        progress=self._progress,
        excuse=self._excuse,
        recorder=self._recorder,
      )
      if self._settings.compile_only:
        report = validator.run_without_scoring()
      else:
        for runner in runners.targets:
          check.start(runner)
        report = validator.run()
      self.builder = examiner.builder
      return report

  def _prepare(self) -> None:
    """Opens the samples, and sets each backend compiling."""
    subject = self._subject
    retrace = None if isinstance(subject, Runners) else subject.retrace()
    model = model_of(subject)
    self._begin(model)
    if isinstance(subject, Runners):
      self._runners = subject
    else:
      # If the method now traces to another graph, what was compiled for the model is out of
      # date.
      if retrace and not retrace.same_call(*self._method.as_python(self._first_call())):
        subject.start_over()
      self._runners = subject.runners(self._settings)
    if self._request.run is None:
      self._tell_the_feeder_of_scales()
    if self._request.is_made_up:  # Only now can the files say which values they expect.
      self._feed = self._open(model, [self._ranges(runner) for runner in self._runners.targets])
    if any(abilities.needs_calibration(runner.backend) for runner in self._runners.targets):
      self._calibrate()
    self._give_files_their_own_workers()
    for runner in self._runners:
      runner.executable.start()
    for runner in self._runners:
      runner.executable.start_compiling()

  def _begin(self, model: Model) -> None:
    """Chooses the method, and begins to read the samples."""
    self._method = ValidatedMethod(model, methods.choose_method(model, self._request.method))
    self._feeder = self._new_feeder(model, self._method.specs)
    self._feed = self._open(model, ranges=())

  def _first_call(self) -> Call:
    return self._feeder.call_of(self._feed.first)

  def _calls_to_calibrate_on(self, samples: Sequence[Samples]) -> Sequence[Call]:
    return [self._feeder.call_of(sample) for sample in samples]

  def _sides(
    self, reference: Reference, targets: Sequence[ValidationTarget]
  ) -> tuple[Reference, Sequence[ValidationTarget]]:
    """Returns what answers whole samples, given what answers single calls."""
    return reference, targets

  def _give_files_their_own_workers(self) -> None:
    """Files on the CPU run side by side, where one's crash must not end another."""
    executables = [
      runner.executable
      for runner in self._runners.targets
      if isinstance(runner.executable, PrebuiltExecutable) and runner.executable.takes_one_core
    ]
    for number, executable in enumerate(executables[1:]):
      executable.file.run_apart(f"file {number}")

  def _new_feeder(self, model: Model, specs: MethodSpecs) -> Feeder:
    others = [name for name in self._request.methods if name != self._method.name]
    return Feeder(
      specs,
      self._request,
      # A recording is compared where there is no TensorFlow, and needs the same pixels there.
      decoder=None if self._recorder else _decode_as_keras_does,
      other_methods={name: methods.wanted_by(model, name) for name in others},
      metadata=abilities.metadata_of(self._backends()),
    )

  def _backends(self) -> list[Backend]:
    """Returns those of the targets, before there are runners for them."""
    subject = self._subject
    if isinstance(subject, Runners):
      return [runner.backend for runner in subject.targets]
    chosen, _ = selection.targets(self._settings, subject.files, subject.has_default_targets)
    return [named.backend for named in chosen]

  def _open(self, model: Model, ranges: Sequence[FileRanges]) -> Feed:
    """Begins to read the data set. With none, inputs are drawn from the files' `ranges`."""
    seeds.set_random_seed(self._settings.seed)
    if self._request.is_made_up:
      data = OpenedData(generated.dataset(model, self._method.name, ranges))
    else:
      data = self._feeder.source.open_dataset()
    return self._feeder.begin(data)

  def _tell_the_feeder_of_scales(self) -> None:
    """Gives the feeder each target's quantised inputs, so that it can refuse ambiguous integers."""
    if not self._method.specs.inputs:
      return
    for runner in self._runners.targets:
      graph = runner.executable.model.methods[self._method.name].declared_graph()
      scales = runner.executable.input_scales(graph)
      self._feeder.add_scales({position: InputScale(*each) for position, each in scales.items()})

  def _ranges(self, runner: Runner) -> FileRanges:
    """Returns the ranges that a target's file expects its inputs to lie in."""
    has_no_file_yet = abilities.needs_calibration(runner.backend)
    if has_no_file_yet or self._settings.compile_only:
      return FileRanges()
    return ranges_of(runner, self._method.as_python(self._first_call()))

  def _calibrate(self) -> None:
    """Replaces each target that needs samples with one that has them."""
    if self._request.calibration is None:
      if self._recorder:
        raise UsageError(
          "--save_expected needs every sample, so none can go to calibration. Give --calibration."
        )
      chosen, self._feed = calibration.hold_out(self._feeder, self._feed)
    else:
      chosen = calibration.given_samples(self._feeder)
    made = [self._method.as_python(call) for call in self._calls_to_calibrate_on(chosen)]
    # Only these methods are compiled, since any other would need calibration samples too.
    used = list(dict.fromkeys(call.method for call in made))
    used_model = Model(model_of(self._runners).source, used)
    calls = []
    for call in made:
      bound = used_model.bind(*call)
      names = interfaces.input_names(bound.graph, used_model.instance)[0]
      calls.append((bound.graph.name, dict(zip(names, bound.inputs, strict=True))))
    targets = []
    for runner in self._runners.targets:
      backend = runner.backend
      if isinstance(backend, abilities.Calibrates) and backend.needs_calibration:
        named = dataclasses.replace(runner.named, backend=backend.calibrated(calls))
        job = dataclasses.replace(runner.executable.job, identity=uuid.uuid4())
        runner = Runner(used_model, named, job)
      targets.append(runner)
    self._runners = dataclasses.replace(self._runners, targets=targets)

  def _test_of_the_worst_samples(self) -> Test:
    """Returns the `Test` under which the examiner runs the worst samples again."""
    test = dataclasses.replace(
      self._test,
      request=rerun_identity(self._method.name, self._request, self._feed, self._settings),
      is_made_up=self._request.is_made_up,
      only_records=self._recorder is not None and not self._runners.skipped,
    )
    if self._settings.compile_only:
      return test
    # `Test.excuse` is the default, which excuses nothing. A known failure is marked later, once
    # the pass rule has decided.
    return dataclasses.replace(test, excuse=Test.excuse)

  def _excuse(self, outcome: Outcome, result: CallResult) -> Sequence[Statement]:
    names = {runner.id: runner.named.name for runner in self._runners.targets}
    return self._test.excuse(names[outcome.backend_id], outcome, [result])


def _decode_as_keras_does(content: bytes, channels: int) -> np.ndarray | None:
  """Decodes an image with TensorFlow, as Keras does, or returns None if that cannot read it.

  Pillow decodes a JPEG more exactly, and so its pixels can be up to 5 levels apart from Keras's.
  """
  try:
    with tf.device("CPU"):
      return tf.io.decode_image(content, channels, expand_animations=False).numpy()
  except tf.errors.OpError:
    return None
