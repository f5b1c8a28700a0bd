"""The two test cases, on compiled files."""

import runpy
import unittest
from pathlib import Path

import numpy as np
import pytest

from pyiree_tf_support import file_test_utils, module_utils, tf_test_utils
from pyiree_tf_support.cli.main import main
from tests import harness
from tests.small_files import LABELS, X, classifier, classify

CASES = [file_test_utils.ValidationTestCase, tf_test_utils.TracedModuleTestCase]


def result_of(base, test):
  return type("Case", (base,), {"test": test})("test").run(unittest.TestResult())


@pytest.mark.parametrize("base", CASES)
@pytest.mark.parametrize(
  "options",
  [
    {"reference": "float.tflite"},
    {"expected": classify},
    {"labels": LABELS, "require": {"accuracy": 0.9}},
  ],
)
def test_the_targets_are_the_files_or_else_the_prebuilt_backends(base, options):
  case = base()
  assert list(case.validate_backends(X, files="int8.tflite", **options)) == ["int8.tflite"]
  with harness.flags_set(target_backends=["tflite", harness.shipped("stale.tflite")]):
    with pytest.raises(AssertionError) as failure:
      case.validate_backends(X, **options)
    assert harness.statuses(failure.value.report) == {"shipped": "mismatch"}
  is_refused = pytest.raises(ValueError, match="no compiled file to validate")
  with harness.flags_set(target_backends=["tflite"]), is_refused:
    case.validate_backends(X, **options)


def test_a_prebuilt_backend_may_be_the_reference_with_or_without_modules():
  old = module_utils.PrebuiltBackend("float.tflite")
  module_utils.register_backend("old", old, by_default=False)
  flags = {"reference_backend": "old", "diagnose": False}
  assert harness.validate(classifier(), X, harness.shipped("single.tflite"), flags)
  with harness.flags_set(target_backends=["shipped"], **flags):
    assert CASES[0]().validate_backends(X).reference.backend_id == "old_ref"


def test_only_one_reference_is_taken():
  with pytest.raises(ValueError, match="only one of them"):
    harness.validate(classifier(), X, "tf", expected=classify)
  with pytest.raises(ValueError, match="would both give the right answers"):
    file_test_utils.validate("int8.tflite", X, reference="float.tflite", expected=classify)


@pytest.mark.parametrize(("file", "passes"), [("stale.tflite", True), ("int8.tflite", False)])
def test_a_file_can_have_a_known_failure(file, passes):
  @file_test_utils.known_failure(file, "mismatch", "last year's weights")
  def test(self):
    self.validate_backends(X, files=file, reference="float.tflite")

  result = result_of(CASES[0], test)
  assert (len(result.failures), result.errors) == (int(not passes), [])


def test_nothing_is_judged_under_compile_only():
  def test(self):
    self.validate_backends(X, files="stale.tflite", expected=classify)

  with harness.flags_set(compile_only=True):
    assert len(result_of(CASES[0], test).skipped) == 1


@pytest.mark.parametrize("base", CASES)
def test_files_may_have_ids_of_their_own(base):
  def test(self):
    files = {"the new one": "int8.tflite", "last": "stale.tflite"}
    self.validate_backends(X, files=files, expected=classify)

  result = result_of(base, test)
  assert (len(result.failures), result.errors) == (1, [])
  declared = file_test_utils.known_failure("last", "mismatch", "last year's weights")(test)
  assert result_of(base, declared).wasSuccessful()
  with harness.flags_set(known_failures="known.txt", update_known_failures=True):
    result_of(base, test)
  assert "| file:last | mismatch" in Path("known.txt").read_text()
  with harness.flags_set(known_failures="known.txt"):
    assert result_of(base, test).wasSuccessful()


def test_a_written_test_keeps_the_name_of_a_link():
  Path("blob").write_bytes(Path("float.tflite").read_bytes())
  Path("link.tflite").symlink_to("blob")
  np.save("x.npy", X)
  np.save("y.npy", classify(X))
  words = ["link.tflite", "--dataset=x.npy", "--expected=y.npy", "--write_test=t.py"]
  assert main(["validate", *words]) == 0
  written = runpy.run_path("t.py")["ModelTest"]("test_backends_agree")
  assert written.run(unittest.TestResult()).wasSuccessful()
