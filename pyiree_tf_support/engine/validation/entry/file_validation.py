"""Validating files that are given by name, against whichever kind of reference they come with."""

import typing

from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.datasets import loading, pixel_scaling, recordings
from pyiree_tf_support.engine import selection
from pyiree_tf_support.engine.pass_rule import requirements
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.validation.entry.given_files import TWO_REFERENCES, GivenFiles
from pyiree_tf_support.engine.validation.no_source.files_validation import ReadFiles
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.whole_validation import WholeValidation
from pyiree_tf_support.models import model_files
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings

if typing.TYPE_CHECKING:
  from pyiree_tf_support.engine.validation.tensorflow_model.loaded_model import LoadedModel


class FileValidation:
  """The validation of compiled files. Making one reads them, and loads any TensorFlow model.

  Attributes:
    request: The one that was given, with its methods named.
  """

  def __init__(self, given: GivenFiles, request: Request, progress: Progress) -> None:
    request.check_run()
    self._given = given
    self._progress = progress
    self._subject: LoadedModel | ReadFiles
    if given.model:
      self._name, self._origin = str(given.model), given.model.path.absolute()
    else:
      lead = given.reference or given.targets[0]
      self._name, self._origin = lead.name, typing.cast(PrebuiltBackend, lead.backend).path
    if request.expected is not None and (given.model or given.reference):
      raise UsageError(TWO_REFERENCES.format(self._name))
    given = given.with_any_implied_reference(request)
    if given.model:
      progress.loading(f"Loading {given.model}")
      model_files.import_tensorflow()
      from pyiree_tf_support.engine.validation.tensorflow_model import loaded_model

      self._subject = loaded_model.LoadedModel(given.model, request, given.targets)
    else:
      self._subject = _class_for_files(request)(
        given.reference, given.targets, request, given.skipped, given.is_against_itself
      )
    self.request = request.for_methods(self._subject.methods)

  def prepared(self, settings: Settings, test: Test) -> WholeValidation:
    """Returns the validation as a part of a test, which is to run it and publish its report."""
    return self._subject.validation(self.request, settings, test, self._progress)

  def run(self, settings: Settings) -> Report:
    """Runs the validation with no test, and saves its report."""
    if self._given.model:
      selection.require_named(settings)
    self._progress.begin("Starting", announce=False)
    name = f"validate {self._name} {' '.join(self.request.methods)}"
    # A stored result is replaced only by a later run on the same files.
    validation = self.prepared(settings, Test(name, self._origin, files=self._given.identity))
    with self._progress.sparingly():
      report = validation.run()
    for target in self._given.targets:
      if target.id in report:
        path = typing.cast(PrebuiltBackend, target.backend).path
        report[target.id].file_path = str(path.absolute())
    validation.builder.publish(quietly=True)
    return report


def _class_for_files(request: Request) -> type[ReadFiles]:
  if request.run is None:
    return ReadFiles
  from pyiree_tf_support.engine.validation.no_source.files_loop_validation import LoopedFiles

  return LoopedFiles


def refuse_bad_use(request: Request) -> None:
  """Raises for a command's bad requirement, scaling or path, before anything slow is loaded."""
  limits = request.require or {}
  # A requirement may start with `METHOD/`, and the methods are not known yet.
  without_methods = {key.rpartition("/")[2]: limit for key, limit in limits.items()}
  requirements.parse(without_methods, own_metrics=(), of_tasks=kinds.directions(request.tasks()))
  request.check_jobs()
  request.check_run()
  pixel_scaling.stated(request.pixel_range, request.mean, request.std)
  for path in (request.dataset, request.calibration):
    if path:
      loading.locate(path)
  if request.save_expected is not None:
    recordings.check_destination(request.save_expected)
