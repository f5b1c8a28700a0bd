import json
import re

import numpy as np
import pytest

from pyiree.tf_interop import test_utils
from tests.compat.models import Tally, X


@pytest.fixture
def tally_test(tmp_path):
  class TallyTest(test_utils.SavedModelTestCase):
    TF_MODULE_CONSTRUCTOR = Tally
    TRACE_FILE_NAME = str(tmp_path / "timeline.json")

    @test_utils.per_backend_test("add", "read")
    def test_adds(self, add, read):
      self.assertEqual(add(X), [])
      add(X)
      (total,) = read()
      np.testing.assert_array_equal(total, 2 * X)  # The timed repeats left no mark.

    @test_utils.per_backend_test("read")
    def test_starts_afresh(self, read):
      np.testing.assert_array_equal(read(), [np.zeros(4)])

  return TallyTest


def test_passes_on_iree_with_timing_lines_and_a_timeline(run, tally_test, tmp_path, capsys):
  assert run(tally_test) == []
  printed = capsys.readouterr().out
  assert ":INVOKE test_adds:add on iree.interpreter\n" in printed
  assert re.search(r":BENCHMARK test_adds:read on tf: time=[\d.]+ms\n", printed)
  assert ":REF RESULTS test_adds:read tf:" in printed
  assert ":COMPARE test_adds:read tf vs iree.interpreter\n" in printed
  assert "Export: add(" in printed
  events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
  assert sum(event["name"] == "add on iree.interpreter" for event in events) > 200
  assert isinstance(tally_test.tf_module, Tally)
  assert isinstance(tally_test.iree_blob, bytes)
  assert "read" in tally_test.iree_vm_module.function_names


def test_fails_on_a_wrong_backend(run, tally_test, monkeypatch):
  monkeypatch.setenv("IREE_TEST_BACKENDS", "tf,off_by_one")
  assert test_utils.get_default_test_backends() == ("tf", "off_by_one")
  problems = run(tally_test)
  assert len(problems) == 2
  assert all("Result mismatch tf vs off_by_one" in problem for problem in problems)


def test_a_backend_on_its_own_is_still_compared(run, tally_test):
  tally_test.BACKENDS = ["off_by_one"]
  assert "Result mismatch off_by_one vs tf" in run(tally_test)[0]


def test_the_constructor_is_required():
  with pytest.raises(ValueError, match="needs a TF_MODULE_CONSTRUCTOR"):
    test_utils.SavedModelTestCase.setUpClass()


def test_the_decorator_needs_names():
  with pytest.raises(TypeError, match="Name the methods"):
    test_utils.per_backend_test(lambda self: None)
