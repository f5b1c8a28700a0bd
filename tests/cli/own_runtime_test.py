"""`--runtime file.py:Name` runs the files on a runtime that is in no package."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from pyiree_tf_support import module_utils
from pyiree_tf_support.cli.main import main
from tests.example_runs import EXAMPLES

RUNTIMES = """
from pyiree_tf_support import module_utils

class Npu(module_utils.Runtime):
  def load(self, path):
    from ai_edge_litert.interpreter import Interpreter
    return Interpreter(model_path=path)

  def call(self, loaded, function, inputs):
    return loaded.get_signature_runner(function)(**inputs)

class Scales(Npu):
  def __init__(self, factor):
    self.factor = factor

  def call(self, *arguments):
    return {name: self.factor * array for name, array in super().call(*arguments).items()}

halves = Scales(0.5)
number = 3

def make():
  return Scales(1)
"""
VALIDATE = ["validate", "float.tflite", "--artifacts_dir=out", "--nodiagnose"]


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  monkeypatch.setattr(sys, "path", list(sys.path))
  shutil.copy(EXAMPLES / "no_tensorflow/float.tflite", tmp_path)
  Path("My SDK").mkdir()
  Path("slips").mkdir()
  for name in ("My SDK/Board.py", "slips/json.py", "slips/board.v2.py"):
    Path(name).write_text(RUNTIMES)
  Path("broken_board.py").write_text("import missing_sdk")
  yield
  sys.modules.pop("Board", None)


def test_a_class_an_instance_and_a_function_each_get_their_own_result(capsys):
  flags = [f"--runtime=My SDK/Board.py:{name}" for name in ("Npu", "halves", "make")]
  assert main([*VALIDATE, *flags, "--json"]) == 1
  outcomes = json.loads(capsys.readouterr().out)["outcomes"]
  assert {name: outcome["status"] for name, outcome in outcomes.items()} == {
    "float.tflite@My SDK/Board.py:Npu": "match",
    "float.tflite@My SDK/Board.py:halves": "mismatch",
    "float.tflite@My SDK/Board.py:make": "match",
  }


def test_its_kernels_are_examined_by_a_worker_that_was_started_before(capsys):
  folder = EXAMPLES / "no_tensorflow"
  command = ["validate", "float.tflite", str(folder / "int8.tflite"), "--artifacts_dir=out"]
  command += [f"--dataset={folder / 'readings.csv'}", "--labels=condition", "--verbose"]
  assert main([*command, "--runtime=My SDK/Board.py:Npu"]) == 0
  assert "not examined" not in capsys.readouterr().out


def test_it_is_sent_to_another_python():
  assert main([*VALIDATE, "--runtime=My SDK/Board.py:Npu", f"--python={sys.executable}"]) == 0


def test_a_written_test_finds_the_runtime_from_another_folder():
  assert main([*VALIDATE, "--runtime=My SDK/Board.py:Npu", "--write_test=tests/npu_test.py"]) == 0
  command = [sys.executable, "npu_test.py", "--artifacts_dir=out"]
  done = subprocess.run(command, cwd="tests", capture_output=True, text=True, timeout=300)
  assert done.returncode == 0 and "1 match" in done.stderr, done.stderr


@pytest.mark.parametrize(
  ("given", "message"),
  [
    ("Board.py:Npu", "Board.py does not exist"),
    ("My SDK/Board.py", "Say which class"),
    ("My SDK/Board.py:npu", "has no npu. It defines: Npu, Scales"),
    ("My SDK/Board.py:Scales", "needs arguments"),
    ("My SDK/Board.py:number", "must be an instance of module_utils.Runtime, not 3"),
    ("broken_board.py:Npu", "No module named 'missing_sdk'"),
    ("slips/json.py:Npu", "a name that no other module has"),
    ("slips/board.v2.py:Npu", "with no dot"),
    ("npu", "Give one of your own as file.py:Class"),
  ],
)
def test_a_slip_is_named(given, message):
  with pytest.raises(ValueError, match=message):
    module_utils.PrebuiltBackend("float.tflite", runtime=given)
