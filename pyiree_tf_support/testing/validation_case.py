"""Validating compiled files from a test or a script, which loads no TensorFlow unless it must."""

import os
import sys
import unittest
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from absl.testing import absltest

from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.report_store import ReportStore, Test
from pyiree_tf_support.engine.validation.entry import given_files
from pyiree_tf_support.engine.validation.entry.file_validation import FileValidation
from pyiree_tf_support.engine.validation.entry.given_files import Files, OneFile
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.validator import Interrupted
from pyiree_tf_support.engine.validation.whole_validation import ReportMaker
from pyiree_tf_support.reports.report import ComparisonError, Report
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.case_names import names_of
from pyiree_tf_support.testing.declared_failures import DeclaredFailures
from pyiree_tf_support.values.own_metrics import Metric
from pyiree_tf_support.values.tolerance import Tolerance

if TYPE_CHECKING:  # It loads TensorFlow.
  from pyiree_tf_support.testing.modules import Modules


def validate(
  files: Files,
  dataset: Any = None,
  *,
  reference: OneFile | None = None,
  method: str | Sequence[str] | None = None,
  rtol: float | None = None,
  atol: float | None = None,
  metrics: Mapping[str, Metric] | None = None,
  **options: Any,
) -> Report:
  """Runs a data set through compiled files, and returns a report that is true if each can ship.

  It takes the arguments of `ValidationTestCase.validate_backends`, and raises only for bad use.
  """
  request = Request(dataset, tolerance=Tolerance(rtol, atol), metrics=metrics or {}, **options)
  settings = flags.current_settings()
  request = request.for_methods(method).under(settings)
  given = given_files.of_arguments(reference, files, request, settings)
  return FileValidation(given, request, Progress()).run(settings)


class ValidationTestCase(absltest.TestCase):
  """A test case that validates compiled files, and needs no TensorFlow."""

  _declarations: DeclaredFailures | None = None  # While a runner is running the test.
  # That of the test's last comparison. A declaration that no longer holds goes into its report.
  _latest_builder: ReportStore | None = None
  _comparison_count = 0  # How many this test has begun.
  _is_in_test_method = False
  _has_own_ids = False  # Whether this test has given its files as a dict.
  _skip: unittest.SkipTest | None = None  # To raise at the test's end, under --compile_only.

  def setUp(self) -> None:
    super().setUp()
    self._comparison_count = 0

  def validate_backends(
    self,
    dataset: Any = None,
    modules: "Modules | None" = None,
    *,
    files: Files | None = None,
    reference: OneFile | None = None,
    expected: object = None,
    save_expected: str | os.PathLike[str] | None = None,
    retrained: bool = False,
    method: str | Sequence[str] | None = None,
    labels: Any = None,
    task: str | Sequence[str] | Mapping[str, str] | None = None,
    batch_size: int | None = None,
    require: Mapping[str, Any] | None = None,
    metrics: Mapping[str, Metric] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    calibration: Any = None,
    reset_state: bool = False,
    columns: str | Sequence[str | int] | None = None,
    class_order: str | None = None,
    pixel_range: Sequence[float] | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    jobs: int | None = None,
    run: str | os.PathLike[str] | Callable[..., object] | None = None,
    show_samples: bool | None = None,
  ) -> Report:
    """Runs a data set through the reference and each target, and judges if each is good to ship.

    Args:
      dataset: Arrays with a row for each sample, an iterable of samples or batches, a
        `tf.data.Dataset`, a path or an `ImageFolder`. With None, inputs are generated.
      modules: In a `TracedModuleTestCase`, the reference, from `compile_tf_module`. By default,
        `self._modules`. With no reference of any kind, the labels alone decide.
      files: The targets: a compiled file or a list of them, each a path or a `PrebuiltBackend`, or
        a dict of them by id. By default, the backends that `--target_backends` chooses, and with no
        modules only the prebuilt ones.
      reference: A compiled file, or the path of a model, that gives the right answers.
      expected: The right outputs: arrays, a `.npy` or `.npz` file, or a function of a batch.
      save_expected: A `.npz` file in which to record the reference's outputs, for `expected`.
      retrained: The targets have other weights, and must be as accurate as the reference.
      method: One, or a list that must all pass. By default, the only one, or `serving_default`.
      labels: Each sample's class or other truth, a file of those, or their name in the data set.
      task: What the model does, such as `"detection"`, or a dict of tasks by output.
      batch_size: The samples in one call. By default, up to 32.
      require: A limit by metric, such as `{"top1_agreement": 0.99, "boxes.max_error": 0.5}`.
      metrics: Your own by name, each `metric(expected, actual)` of one sample. They are averaged.
      rtol, atol: A tolerance that every element must meet.
      calibration: The data set that `tflite_int8` calibrates on. By default, a part of `dataset`.
      reset_state: The app resets the file's state before each sample.
      columns: The columns of a CSV file that are inputs: names, numbers from 1, or `"2-33"`.
      class_order: `"text"` or `"number"`: how subfolders and class names are numbered.
      pixel_range: What black and white become, in images and in uint8 arrays, such as `(0, 1)`.
      mean, std: Taken from the result and then divided into it, one for all or for each channel.
      jobs: How many workers share the samples. By default, the cores are used when that pays.
      run: Your own loop, `function(module, *sample)`, or `"file.py:function"`. It makes the calls
        for one sample, and what it returns is scored.
      show_samples: Whether the result and the page get the worst samples, and so some of your
        data. By default, they do only under `--show_samples`.

    Returns:
      The outcome of each backend, with its `metrics` by output.

    Raises:
      AssertionError: A backend failed. The error's `report` is the report.
      ValueError: The samples, a file or a requirement do not fit the model.
    """
    __tracebackhide__ = True
    request = Request(
      dataset=dataset,
      labels=labels,
      task=task,
      batch_size=batch_size,
      require=require,
      metrics=metrics or {},
      tolerance=Tolerance(rtol, atol),
      calibration=calibration,
      reset_state=reset_state,
      columns=columns,
      class_order=class_order,
      pixel_range=pixel_range,
      mean=mean,
      std=std,
      expected=expected,
      save_expected=save_expected,
      retrained=retrained,
      jobs=jobs,
      run=run,
      show_samples=show_samples,
    ).for_methods(method)
    request = request.under(flags.current_settings())
    self._has_own_ids = self._has_own_ids or isinstance(files, Mapping)
    try:
      return self._validation(request, modules, files, reference)
    except Interrupted as interruption:
      print(interruption.report, file=sys.__stderr__)
      raise

  def _validation(
    self,
    request: Request,
    modules: "Modules | None",
    files: Files | None,
    reference: OneFile | None,
  ) -> Report:
    __tracebackhide__ = True
    if modules is not None:
      raise UsageError(
        f"Modules need a TracedModuleTestCase, and this got {modules!r:.80}. Give compiled files "
        "as files=."
      )

    def validation(settings: Settings, test: Test) -> ReportMaker:
      given = given_files.of_arguments(reference, files, request, settings)
      return FileValidation(given, request, Progress()).prepared(settings, test)

    return self._run_and_report(validation)

  def _run_and_report(self, make: Callable[[Settings, Test], ReportMaker]) -> Report:
    """Runs the comparison or validation that `make` returns, and raises unless it passes."""
    __tracebackhide__ = True
    settings = flags.current_settings()
    names = names_of(self)
    declarations = self._open_declarations(settings)
    declarations.has_own_ids = self._has_own_ids
    self._comparison_count += 1
    name = names.full if self._comparison_count == 1 else f"{names.full} #{self._comparison_count}"
    comparison = make(settings, Test(name, origin=names.source, excuse=declarations.excuse))
    report = comparison.run()
    if declarations is self._declarations:  # `_close_declarations` runs at the test's end.
      self._latest_builder = comparison.builder
    else:  # No runner will close them at the test's end.
      report.problems += declarations.close()
    comparison.builder.publish()
    if not report:
      raise ComparisonError(report) from comparison.builder.reference.error
    if settings.compile_only:
      self._skip = unittest.SkipTest("compiled but not run, under --compile_only")
      vars(self._skip)["report"] = report
      # Inside a test method, `_callTestMethod` raises the skip once the method has ended.
      if not self._is_in_test_method:
        raise self._skip
    return report

  def _callTestMethod(self, method: Callable[[], Any]) -> None:
    """Runs the test. `--compile_only` skips it at its end, so that all its comparisons compile."""
    __tracebackhide__ = True
    self._is_in_test_method = True
    self._skip = None
    try:
      super()._callTestMethod(method)  # type: ignore[misc]
    except AssertionError as error:
      # Under --compile_only no target has run, so an assertion of the test's own about their
      # results cannot hold. A `ComparisonError`, such as a failure to compile, still counts.
      if self._skip is None or isinstance(error, ComparisonError):
        raise
      raise unittest.SkipTest(f"{self._skip}, as far as an assertion that needs a run") from error
    finally:
      self._is_in_test_method = False
    if self._skip:
      raise self._skip

  def _open_declarations(self, settings: Settings) -> DeclaredFailures:
    """Returns the test's known failures, and arranges to check them when the test ends.

    All comparisons of a test share them, since a declared failure may come in any one. If the test
    method is called directly, with no test runner, each comparison gets its own.
    """
    if self._declarations is not None:
      return self._declarations
    declarations = DeclaredFailures(self, settings)
    if getattr(self, "_outcome", None) is not None:  # Only a runner calls the cleanups.
      self._declarations = declarations
      self.addCleanup(self._close_declarations, declarations)
    return declarations

  def _close_declarations(self, declarations: DeclaredFailures) -> None:
    """Fails the test if a declared failure has come in none of its comparisons."""
    latest = self._latest_builder
    self._declarations = None
    self._latest_builder = None
    if latest is None:  # No comparison has run to its end.
      return
    if problems := declarations.close():
      latest.report.problems += problems
      latest.save()
      run_log.current().flush()
      raise ComparisonError(latest.report)
