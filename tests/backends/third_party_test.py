"""A backend from outside the package gets workers, bundles, replay and reproducers for nothing."""

import importlib
import json
import os
import shutil
import subprocess
import sys

import pytest
import tensorflow as tf

from pyiree_tf_support import trace_utils
from pyiree_tf_support.cli.main import main
from tests.harness import ROOT, compare, module_of, statuses

MODEL = """
import stack_machine, tensorflow as tf
stack_machine.register()
model = tf.Module()
model.f = tf.function(lambda x, y: tf.abs(x) * y + x, input_signature=[tf.TensorSpec([2])] * 2)
"""
VECTOR = tf.TensorSpec([2])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  folder = tmp_path_factory.mktemp("third_party")
  shutil.copy(ROOT / "tests/samples/stack_machine.py", folder)
  (folder / "model.py").write_text(MODEL)
  sys.path.insert(0, str(folder))
  importlib.import_module("stack_machine").register()
  yield folder
  sys.path.remove(str(folder))


def test_a_crash_stays_in_its_worker(folder):
  source = module_of(lambda x: tf.sqrt(x), VECTOR)
  report = compare(source, lambda m: m.f([1, 4]), "stack_machine,tf_eager")
  assert statuses(report) == {"stack_machine": "crash", "tf_eager": "match"}


def test_a_fault_gets_its_op_and_a_reproducer_that_sees_the_fix(folder, tmp_path):
  source = module_of(lambda x, y: tf.abs(x) * y + x, VECTOR, VECTOR)
  report = compare(source, lambda m: m.f([-1, 2], [3, 4]), "stack_machine", diagnose=True)
  diagnosis = report["stack_machine"].diagnosis
  assert (diagnosis.verdict, diagnosis.op_type) == ("fault", "Abs")
  moved = shutil.copytree(diagnosis.reproducer, tmp_path / "moved")
  assert (moved / "model.stack").is_file()  # That it fails was seen before it was offered.
  runtime = moved / "runtime.py"
  runtime.write_text(runtime.read_text().replace('"Abs": np.array', '"Abs": np.abs'))
  assert subprocess.run([moved / "run.sh"], capture_output=True).returncode == 0


@pytest.mark.parametrize(("values", "code"), [("1,2", 0), ("-2,-1", 1)])
def test_it_is_bundled_and_replayed(folder, tmp_path, values, code):
  words = [f"{folder}/model.py:model", f"--range={values}", "--target_backends=stack_machine"]
  assert main(["bundle", *words, "-o", f"{tmp_path}/bundle"]) == 0
  assert (tmp_path / "bundle/stack_machine/program_0.stack").is_file()
  assert main(["replay", f"{tmp_path}/bundle"]) == code
  if code:  # Another process has never heard of the backend, and needs only its runtime.
    command = [sys.executable, "-m", "pyiree_tf_support.cli", "replay", f"{tmp_path}/bundle"]
    env = {**os.environ, "PYTHONPATH": f"{ROOT}:{folder}"}
    done = subprocess.run([*command, "--json"], env=env, capture_output=True)
    assert json.loads(done.stdout)["outcomes"]["stack_machine"]["status"] == "mismatch"
    done = subprocess.run(command, env=env | {"PYTHONPATH": str(ROOT)}, capture_output=True)
    assert done.returncode == 2 and b"cannot import stack_machine" in done.stderr


def test_a_trace_replays_on_its_file(folder):
  source = module_of(lambda x: tf.abs(x), VECTOR)
  for values, code in (([1, 2], 0), ([-1, 2], 1)):
    report = compare(source, lambda m, x=values: m.f(x), "stack_machine")
    program = trace_utils.Trace.load(report["stack_machine"].trace_dir).compiled_path
    assert main(["replay", report.reference.trace_dir, "--program", program]) == code
  assert main(["replay", report["stack_machine"].trace_dir]) == 0


def test_a_backend_that_cannot_compile_fragments_is_not_blamed_for_it(folder):
  backend = importlib.import_module("stack_machine").register("whole_only")
  backend.compiles_fragments = False
  source = module_of(lambda x: tf.abs(x), VECTOR)
  diagnosis = compare(source, lambda m: m.f([-1, 2]), "whole_only", diagnose=True)[
    "whole_only"
  ].diagnosis
  assert diagnosis.verdict == "undetermined" and "cannot compile a part" in diagnosis.reason
