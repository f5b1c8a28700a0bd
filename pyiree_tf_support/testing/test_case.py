"""The test case that users subclass."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import tensorflow as tf

from pyiree_tf_support.engine.comparison import Comparison, TraceFunction
from pyiree_tf_support.engine.model_under_test import ModelUnderTest
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation.entry import given_files
from pyiree_tf_support.engine.validation.entry.given_files import Files, OneFile
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.tensorflow_model.whole_model import validation_of
from pyiree_tf_support.engine.validation.whole_validation import ReportMaker
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.generated import random_tests, unit_tests
from pyiree_tf_support.testing.modules import (
  EngineSubject,
  Modules,
  compile_tf_module,
  reinitialize,
  subject_of,
)
from pyiree_tf_support.testing.validation_case import ValidationTestCase

_Class = TypeVar("_Class", bound=type)


class TracedModuleTestCase(ValidationTestCase, tf.test.TestCase):
  """A test case that runs a trace function on every backend and compares each call."""

  # `tf.test.TestCase` has a helper of this name, which every runner would report as a skip.
  test_session: Any = None

  _modules: Modules | None = None

  def setUp(self) -> None:
    super().setUp()
    self._test_start_time = None  # Or TensorFlow logs two lines about each test's time.
    if isinstance(self._modules, Modules):
      reinitialize(self._modules)

  def compare_backends(
    self, trace_function: TraceFunction, modules: Modules | None = None
  ) -> Report:
    """Runs `trace_function(module)` on the reference and on each target, and compares the calls.

    Each backend starts from the module's initial state, with the same random seeds.

    Args:
      trace_function: Calls the module's methods. `rtol=` and `atol=` on a call set its tolerance.
      modules: From `compile_tf_module`. By default, `self._modules`.

    Returns:
      The outcome of each backend.

    Raises:
      AssertionError: A backend failed. The error's `report` is the report.
    """
    __tracebackhide__ = True
    given = self._subject_for("compare_backends", modules)

    def comparison(settings: Settings, test: Test) -> ReportMaker:
      return Comparison(trace_function, given.subject, settings, test, wrap=given.wrap)

    return self._run_and_report(comparison)

  def _validation(
    self, request: Request, modules: Modules | None, files: Files | None, reference: OneFile | None
  ) -> Report:
    """Validates against the modules, unless the arguments give another reference."""
    __tracebackhide__ = True
    has_other_reference = reference is not None or request.expected is not None
    if modules is None and (has_other_reference or self._modules is None):
      return super()._validation(request, modules, files, reference)
    if has_other_reference:
      raise UsageError("Give the modules, reference= or expected=, and only one of them.")
    subject = self._subject_for("validate_backends", modules).subject

    def validation(settings: Settings, test: Test) -> ReportMaker:
      return validation_of(request, subject, settings, test, Progress())

    if files is None:
      return self._run_and_report(validation)
    if not isinstance(subject, ModelUnderTest):
      raise UsageError("files= needs the modules as compile_tf_module has returned them.")
    with subject.on_files(given_files.targets_of(files)):
      return self._run_and_report(validation)

  def _subject_for(self, caller: str, modules: Modules | None) -> EngineSubject:
    __tracebackhide__ = True
    if modules is None:
      modules = self._modules
    if not isinstance(modules, Modules):
      raise ValueError(
        f"{caller} needs compiled modules, but got {modules!r:.80}. Pass the result of "
        "compile_tf_module, store it as self._modules, or put @compile_module on the class."
      )
    return subject_of(modules)

  @classmethod
  def generate_unit_tests(cls, module_class: Callable[[], Any]) -> None:
    """Adds a method `test_<name>` for each `tf_function_unit_test` of `module_class`.

    The tests run on `self._modules` if the test case has that, and otherwise on `module_class`.
    """
    for name, trace_function in unit_tests.trace_functions(module_class).items():
      cls._add_test(name, _generated_test(trace_function, module_class))

  @classmethod
  def generate_random_tests(
    cls, count: int, seed: int = 0, *, edge_values: bool = False, known: random_tests.Known = ()
  ) -> None:
    """Adds `count` methods `test_random_program_<seed>`, each a `hunt` of one program.

    A test fails on a compiler's bug. It does not on rounding, or on an op that a backend lacks.
    """
    if count < 1:
      raise ValueError(f"generate_random_tests needs a count of at least 1, not {count}.")
    for number in range(seed, seed + count):
      cls._add_test(f"random_program_{number}", random_tests.test_of(number, edge_values, known))

  @classmethod
  def _add_test(cls, name: str, test: Callable[..., None]) -> None:
    if hasattr(cls, f"test_{name}"):
      raise ValueError(f"{cls.__name__} has a test_{name} already. Give one of them another name.")
    test.__name__ = f"test_{name}"
    test.__qualname__ = f"{cls.__qualname__}.test_{name}"
    setattr(cls, test.__name__, test)


def _generated_test(trace_function: TraceFunction, module_class: Any) -> Callable[..., None]:
  def test(self: TracedModuleTestCase) -> None:
    self.compare_backends(trace_function, self._modules or compile_tf_module(module_class))

  return test


def compile_module(
  module_class: Any, exported_names: Sequence[str] = ()
) -> Callable[[_Class], _Class]:
  """A class decorator: gives a test case the module that its `compare_backends` uses."""

  def decorate(test_class: _Class) -> _Class:
    if not (isinstance(test_class, type) and issubclass(test_class, TracedModuleTestCase)):
      raise TypeError(
        f"@compile_module needs a subclass of TracedModuleTestCase, not {test_class}."
      )
    test_class._modules = compile_tf_module(module_class, exported_names)
    return test_class

  return decorate
