import io
import unittest

import pytest

from tests import harness


@pytest.fixture(autouse=True)
def no_backend_overrides(monkeypatch):
  for name in ("IREE_OVERRIDE_BACKENDS", "IREE_AVAILABLE_BACKENDS", "IREE_TEST_BACKENDS"):
    monkeypatch.delenv(name, raising=False)
  with harness.flags_set(target_backends=None, diagnose=False):
    yield


@pytest.fixture
def run():
  """Runs a test class as unittest does, and returns the messages of what went wrong."""

  def run_class(test_class, **flag_values):
    suite = unittest.defaultTestLoader.loadTestsFromTestCase(test_class)
    assert suite.countTestCases()
    with harness.flags_set(**flag_values):
      result = unittest.TextTestRunner(io.StringIO()).run(suite)
    assert not result.skipped
    return [message for _, message in result.failures + result.errors]

  return run_class
