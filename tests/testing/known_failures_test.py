"""Declared failures are strict."""

import unittest

import pytest
import tensorflow as tf
from absl.testing import parameterized

from pyiree_tf_support import module_utils, tf_test_utils
from pyiree_tf_support.testing import known_failure_file
from pyiree_tf_support.testing.known_failure_file import KnownFailure, KnownFailureError
from pyiree_tf_support.tf_test_utils import known_failure
from tests.harness import ROOT, flags_set, module_of

FLOATS = tf_test_utils.compile_tf_module(module_of(lambda: tf.constant(1.0)))
INTEGERS = tf_test_utils.compile_tf_module(module_of(lambda: tf.constant(1)))
NAME = "known_failures_test.Case.test_it"


def run(decorate=lambda test: test, modules=(FLOATS,), targets="off_by_one,tf_eager", **flags):
  """Returns the failure's text, or None, and the reports of the comparisons that passed."""
  reports = []

  class Case(tf_test_utils.TracedModuleTestCase):
    @decorate
    def test_it(self):
      reports.extend(self.compare_backends(lambda m: m.f(), each) for each in modules)

  with flags_set(target_backends=targets, diagnose=False, **flags):
    result = Case("test_it").run()
  return "".join(text for _, text in result.failures + result.errors) or None, reports


def test_a_known_failure_passes_and_keeps_its_status():
  failure, (report,) = run(known_failure("off_by_one", "mismatch", "it adds one"))
  assert not failure
  assert (report["off_by_one"].status, report["off_by_one"].known_failure) == (
    "mismatch",
    "it adds one",
  )


def test_a_backend_that_starts_to_pass_fails_the_test():
  assert (
    "off_by_one now matches" in run(known_failure("off_by_one", "mismatch", "why"), [INTEGERS])[0]
  )
  assert not run(known_failure("off_by_one", "mismatch", "why", cpu_dependent=True), [INTEGERS])[0]


def test_the_failure_may_come_in_any_comparison_of_the_test():
  assert not run(known_failure("off_by_one", "mismatch", "why"), [INTEGERS, FLOATS, INTEGERS])[0]


@pytest.mark.parametrize(("status", "stage"), [("crash", None), ("mismatch", "compile")])
def test_another_way_of_failing_fails_the_test(status, stage):
  declared = known_failure("off_by_one", status, "why", stage=stage, cpu_dependent=True)
  assert f"It was declared as {status}" in run(declared)[0]


def test_other_backends_are_still_checked_and_absent_ones_are_not():
  assert "off_by_one disagrees" in run(known_failure("iree_vmvx", "mismatch", "why"))[0]
  assert not run(known_failure("iree_vmvx", "mismatch", "why"), [INTEGERS])[0]


def test_declarations_can_be_ignored():
  declared = known_failure("off_by_one", "mismatch", "why")
  assert "disagrees" in run(declared, ignore_known_failures=True)[0]
  assert not run(declared, [INTEGERS], ignore_known_failures=True)[0]


def test_a_class_and_a_parameterized_method_can_be_decorated():
  @known_failure("off_by_one", "mismatch", "why")
  class Whole(tf_test_utils.TracedModuleTestCase):
    def test_it(self):
      self.compare_backends(lambda m: m.f(), FLOATS)

  class Each(tf_test_utils.TracedModuleTestCase, parameterized.TestCase):
    @parameterized.parameters(1, 2)
    @known_failure("off_by_one", "mismatch", "why")
    def test_it(self, _):
      self.compare_backends(lambda m: m.f(), FLOATS)

  suite = unittest.TestSuite(map(unittest.defaultTestLoader.loadTestsFromTestCase, (Whole, Each)))
  with flags_set(target_backends="off_by_one"):
    result = suite.run(unittest.TestResult())
  assert result.wasSuccessful() and result.testsRun == 3


def test_a_run_rewrites_its_own_entries_and_no_others(tmp_path):
  path = tmp_path / "known.txt"
  kept = "# Mine.\nZ.test_z | tflite | crash | not in this run\n"
  path.write_text(f"{kept}Case.test_it | tf_eager | mismatch | fixed since\n")
  assert "tf_eager now matches" in run(modules=[INTEGERS], known_failures=str(path))[0]
  assert not run(known_failures=str(path), update_known_failures=True)[0]
  assert path.read_text().startswith(f"{kept}{NAME} | off_by_one | mismatch in f | 1 of 1 elements")
  assert "tf_eager" not in path.read_text()
  assert not run(known_failures=str(path))[0]

  explained = f"{kept}{NAME} | off_by_one | mismatch | in my own words\n"
  path.write_text(explained)
  run(known_failures=str(path), update_known_failures=True)
  assert path.read_text() == explained
  run(modules=[INTEGERS], known_failures=str(path), update_known_failures=True)
  assert path.read_text() == kept


def test_a_missing_file_is_an_error(tmp_path):
  assert "which is not a file" in run(known_failures=str(tmp_path / "none.txt"))[0]


@pytest.mark.parametrize(
  ("line", "message"),
  [
    ("A.test | tflite | mismatch", "expected 'test | backend | status | reason'"),
    ("A.test | tflite | mismatch | ", "The reason is missing"),
    ("A.test | tflit | mismatch | why", "Did you mean tflite"),
    ("A.test | tflite | inconclusive | why", "cannot be a known failure"),
    ("A.test | tflite | crash at lunch | why", "'lunch' is no stage"),
    ("A.test | tflite | crash sometimes | why", "expected 'status [at stage]"),
    ("test | tflite | crash | why", "names no test"),
    ("B.test | iree_vmla | crash | again", "this repeats"),
    ("version 3", "Upgrade pyiree_tf_support"),
    ("# caf\udce9", "not UTF-8"),
  ],
)
def test_a_mistake_names_its_line(tmp_path, line, message):
  path = tmp_path / "known.txt"
  path.write_text(f"B.test | iree_vmvx | crash | why\n\n{line}\n", errors="surrogateescape")
  with pytest.raises(KnownFailureError) as raised:
    known_failure_file.read(path)
  assert str(raised.value).startswith(f"{path}:3: ") and message in str(raised.value)


@pytest.mark.parametrize(("mark", "newline"), [("", "\n"), ("\ufeff", " \t\r\n")])
def test_the_stored_sample_of_format_1_opens(tmp_path, mark, newline):
  sample = (ROOT / "tests/samples/known_failures_format_1.txt").read_text()
  path = tmp_path / "known.txt"
  path.write_bytes((mark + sample.replace("\n", newline)).encode())
  first, second = "cast_test.CastTest.test_truncates", "PowTest.test_a|b"
  assert known_failure_file.read(path) == {
    first: [KnownFailure(first, "iree_vmvx", "mismatch", "It rounds | where it should truncate.")],
    second: [
      KnownFailure(second, "iree_llvmcpu", "crash", "SIGFPE # in the compiler", "compile", True)
    ],
  }


@pytest.mark.parametrize(
  "function",
  [lambda m: (m.f(), m.g()), lambda m: (m.echo(m.f()), m.g())],
  ids=["at once", "after the inputs have parted"],
)
def test_a_known_mismatch_does_not_excuse_a_later_failure(function):
  class Module(tf.Module):
    f = tf.function(lambda self: tf.constant(1.0), input_signature=[])
    echo = tf.function(lambda self, x: x, input_signature=[tf.TensorSpec([])])
    g = tf.function(lambda self: tf.strings.as_string(1), input_signature=[])

  class Case(tf_test_utils.TracedModuleTestCase):
    @known_failure("off_by_one", "mismatch", "why")
    def test_it(self):
      self.compare_backends(function, tf_test_utils.compile_tf_module(Module))

  with flags_set(target_backends="off_by_one", diagnose=False):
    assert "does not excuse" in Case("test_it").run().failures[0][1]


def test_compiling_alone_refutes_only_a_failure_to_compile():
  options = {"targets": "iree_cuda", "compile_only": True}
  assert "now compiles" in run(known_failure("iree_cuda", "unsupported", "why"), **options)[0]
  assert not run(known_failure("iree_cuda", "mismatch", "why"), **options)[0]


class TwoMethods(tf.Module):
  f = tf.function(lambda self: tf.constant(1.0), input_signature=[])
  g = tf.function(lambda self: tf.constant(2.0), input_signature=[])
  echo = tf.function(lambda self, x: x, input_signature=[tf.TensorSpec([])])


class WrongIn(module_utils.IreeBackend):
  """Real IREE, given `int8[7]` in place of the result of `g` or `echo`, and 1 too much for `f`."""

  def __init__(self, methods):
    super().__init__("vmvx")
    self.methods = methods

  def rewrite(self, graph):
    if graph.name in self.methods:
      return lambda *_: [tf.constant(2.0) if graph.name == "f" else tf.zeros([7], tf.int8)]


def run_with(wrong, decorate=lambda test: test, function=lambda m: (m.f(), m.g()), **flags):
  """Returns the failure's text, or None, and the warnings."""
  module_utils.register_backend("faulty", WrongIn(wrong.split()), by_default=False)
  warnings = []

  class Case(tf_test_utils.TracedModuleTestCase):
    @decorate
    def test_it(self):
      modules = tf_test_utils.compile_tf_module(TwoMethods)
      warnings.extend(self.compare_backends(function, modules).warnings)

  with flags_set(target_backends="faulty", diagnose=False, **flags):
    result = Case("test_it").run()
  return "".join(text for _, text in result.failures + result.errors) or None, warnings


def test_a_declaration_that_names_its_method_excuses_no_other():
  in_f = known_failure("faulty", "mismatch", "why", method="f")
  assert run_with("f", in_f) == (None, [])
  assert "does not excuse the mismatch in g on call 2" in run_with("f g", in_f)[0]
  failure = run_with("g", in_f)[0]
  assert "does not excuse the mismatch in g" in failure and "faulty now matches" in failure
  in_both = known_failure("faulty", "mismatch", "why", method=["f", "g"])
  assert run_with("f g", in_both) == (None, [])
  assert "declares it as mismatch in g" in run_with("f", in_both)[0]


def test_a_declaration_that_names_no_method_warns_of_each_further_one():
  declared = known_failure("faulty", "mismatch", "why")
  assert run_with("f", declared) == (None, [])
  failure, (warning,) = run_with("f g", declared)
  assert not failure and "faulty also fails in g (mismatch: the dtype differs" in warning


def test_calls_after_the_inputs_have_parted_are_checked_as_far_as_they_can_be():
  in_f, chained = known_failure("faulty", "mismatch", "why", method="f"), lambda m: m.echo(m.f())
  assert "1 later call (echo), whose values were not compared" in run_with("f", in_f, chained)[1][0]
  assert "mismatch in echo" in run_with("f echo", in_f, chained)[0]
  assert "mismatch in g" in run_with("f g", in_f, lambda m: (chained(m), m.g()))[0]


def test_a_method_that_a_known_failure_keeps_from_being_called_is_named():
  def stops(module):
    assert module.f() == 1
    module.g()

  failure, (warning,) = run_with("f g", known_failure("faulty", "mismatch", "why"), stops)
  assert not failure and "1 later call (g), whose values were not compared" in warning


def test_an_update_ties_each_entry_to_its_method(tmp_path):
  path = tmp_path / "known.txt"
  path.write_text(f"version 1\n{NAME} | faulty | mismatch | in my own words\n")
  assert not run_with("f", known_failures=str(path), update_known_failures=True)[0]
  assert path.read_text() == f"version 2\n{NAME} | faulty | mismatch in f | in my own words\n"
  assert run_with("f g", known_failures=str(path))[0]
  assert not run_with("f g", known_failures=str(path), update_known_failures=True)[0]
  assert run_with("f g", known_failures=str(path)) == (None, [])
  assert not run_with("g", known_failures=str(path), update_known_failures=True)[0]
  assert [entry.method for entry in known_failure_file.read(path)[NAME]] == ["g"]


def test_an_error_in_the_setup_cannot_be_declared(tmp_path):
  options = {"targets": "iree_vmvx", "iree_compiler_flags": ["--no-such-flag"]}
  assert "cannot be a known failure" in run(known_failure("iree_vmvx", "error", "x"), **options)[0]
  path = tmp_path / "known.txt"
  assert run(known_failures=str(path), update_known_failures=True, **options)[0]
  assert not path.exists()


def test_the_stored_sample_of_format_2_opens():
  (entries,) = known_failure_file.read(ROOT / "tests/samples/known_failures_format_2.txt").values()
  assert [(e.status, e.stage, e.method, e.cpu_dependent) for e in entries] == [
    ("mismatch", None, "Predict", True),
    ("unsupported", "compile", "train|step", False),
    ("crash", None, None, False),
  ]


def test_entries_that_rest_on_onednn_are_marked():
  entries = known_failure_file.read(ROOT / "e2e/math/known_failures.txt")
  for shapes in ("static", "dynamic"):
    found = entries[f"math_test.MathTest.test_softmax__{shapes}__edge"]
    assert [entry.cpu_dependent for entry in found] == [True] * 4
