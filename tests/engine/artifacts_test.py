"""No test or process overwrites the artifacts of another, and a rerun replaces its own."""

import subprocess
import sys
import unittest

import pytest
import tensorflow as tf

from pyiree_tf_support import tf_test_utils, trace_utils
from pyiree_tf_support.engine import artifacts as artifact_folders
from pyiree_tf_support.support.settings import Settings
from tests.harness import flags_set, module_of

CLAIM = """
import pathlib, sys
from pyiree_tf_support.engine import artifacts
print(artifacts.claim(pathlib.Path(sys.argv[1]), "M", "same", holder=1).name, flush=True)
sys.stdin.read()
"""


def test_tests_whose_trace_functions_share_a_name(artifacts):
  @tf_test_utils.compile_module(module_of(lambda x: x + 0, tf.TensorSpec([])))
  class Both(tf_test_utils.TracedModuleTestCase):
    def test_a(self):
      self.compare_backends(lambda m: m.f(1))
      self.compare_backends(lambda m: m.f(2))

    def test_b(self):
      self.compare_backends(lambda m: m.f(3))

  with flags_set(target_backends="tf_eager"):
    for names in (["test_a", "test_b"], ["test_b"], ["test_a"]):
      assert unittest.TestSuite(map(Both, names)).run(unittest.TestResult()).wasSuccessful()
  folders = sorted(artifacts.glob("build/tf_ref/traces/*"))
  assert [trace_utils.Trace.load(folder).calls[0].outputs[0] for folder in folders] == [1, 2, 3]


def test_processes_that_run_at_once_get_a_folder_each(tmp_path):
  def start():
    command = [sys.executable, "-c", CLAIM, tmp_path]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

  with start() as first, start() as second:
    assert {first.stdout.readline(), second.stdout.readline()} == {"M\n", "M_2\n"}
  with start() as rerun:
    assert rerun.stdout.readline() == "M\n"


def test_a_name_stays_inside_its_folder(tmp_path):
  assert artifact_folders.claim(tmp_path, "../../x y", "owner").parent == tmp_path


def test_a_folder_that_cannot_be_made_names_the_flag(tmp_path):
  (tmp_path / "file").touch()
  with pytest.raises(OSError, match="--artifacts_dir"):
    artifact_folders.claim(tmp_path / "file", "M", "owner")


def test_the_root_follows_the_flag_and_then_bazel(monkeypatch):
  monkeypatch.setenv("TEST_TMPDIR", "/temporary")
  monkeypatch.setenv("TEST_UNDECLARED_OUTPUTS_DIR", "/outputs")
  assert str(artifact_folders.root(Settings(artifacts_dir="/flag"))) == "/flag"
  assert str(artifact_folders.root(Settings())) == "/outputs"
  monkeypatch.delenv("TEST_UNDECLARED_OUTPUTS_DIR")
  assert str(artifact_folders.root(Settings())) == "/temporary"
