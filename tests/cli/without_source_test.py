"""`pyiree-tf validate` with no TensorFlow model."""

import os
import runpy
import subprocess
import sys
import unittest
from pathlib import Path

import numpy as np
import pytest

from pyiree_tf_support.reports.page import document, entries
from tests.harness import ROOT
from tests.samples import vendor_package
from tests.small_files import LABELS, WEIGHTS, X, classify

DATA = ("--dataset=val.npz", "--labels=y", "--artifacts_dir=out")
MODEL = f"""
import numpy as np

def predict(x):
  scores = np.exp((x - 0.5) @ np.array({WEIGHTS.tolist()}))
  return scores / scores.sum(axis=1, keepdims=True)
"""


@pytest.fixture(autouse=True)
def in_the_folder(cli, small):
  for path in small.iterdir():
    Path(path.name).symlink_to(path)
  np.savez("val.npz", x=X, y=LABELS)
  np.save("out.npy", classify(X))
  Path("my tf.py").write_text(MODEL)


def written_test_passes():
  result = runpy.run_path("it_test.py")["ModelTest"]("test_backends_agree").run(
    unittest.TestResult()
  )
  assert not result.errors
  return result.wasSuccessful()


@pytest.mark.parametrize(("file", "code"), [("int8.tflite", 0), ("blind.tflite", 1)])
@pytest.mark.parametrize(
  ("before", "after"),
  [
    (["float.vmfb"], []),
    (["float.tflite"], ["--retrained"]),
    (["float.tflite"], ["--save_expected=rec.npz"]),
    ([], ["--expected=out.npy"]),
    ([], ["--expected", "my tf.py:predict"]),
    ([], ["--require=accuracy=0.5"]),
  ],
)
def test_each_reference_and_the_test_that_is_written(cli, before, file, after, code):
  words = ["validate", *before, file, *DATA, *after, "--json", "--report=r.html"]
  ran = cli(*words, "--write_test=it_test.py")
  assert (ran.code, ran.statuses) == (code, {file: "mismatch" if code else "match"})
  assert ("output" in ran.json["outcomes"][file]["changes"]) == ("--retrained" in after)
  (entry,) = document.read(Path("r.html"))
  assert entries.result_of([entry]) == ("failed" if code else "passed")
  assert "import tensorflow" not in Path("it_test.py").read_text()
  assert written_test_passes() == (code == 0)


@pytest.mark.parametrize("reference", ["saved", "float.tflite"])
def test_recording_needs_no_target(cli, reference):
  ran = cli("validate", reference, *DATA, "--save_expected=ci/rec.npz", "--write_test=it_test.py")
  assert ran.code == 0 and "outputs for 200 samples are in ci/rec.npz" in ran.out
  Path("ci/rec.npz").rename("first.npz")
  assert written_test_passes()
  with np.load("first.npz") as first, np.load("ci/rec.npz") as second:
    outputs = "method_0/block_0/output_0"
    np.testing.assert_array_equal(first[outputs], second[outputs])
  assert cli("validate", "int8.tflite", *DATA, "--expected=ci/rec.npz").code == 0


def test_the_manuals_test_case():
  np.savez("val.npz", x=X, labels=LABELS)
  page = (ROOT / "docs" / "without-tensorflow.md").read_text()
  Path("ship_test.py").write_text(page.rpartition("```py\n")[2].partition("```")[0])
  tests = unittest.defaultTestLoader.loadTestsFromTestCase(
    runpy.run_path("ship_test.py")["ShipTest"]
  )
  result = tests.run(unittest.TestResult())
  assert result.testsRun == 2 and result.wasSuccessful(), result.errors + result.failures


def test_runtimes_are_for_the_targets_alone(cli, tmp_path, monkeypatch):
  vendor_package.install(tmp_path, monkeypatch)
  runtimes = ["--runtime=cpu", "--runtime=crashes", "--json", "--write_test=it_test.py"]
  ran = cli("validate", "float.tflite", "single.tflite", *DATA, *runtimes)
  assert ran.statuses == {"single.tflite": "match", "single.tflite@crashes": "crash"}
  assert not written_test_passes()


def test_the_saved_worst_samples_can_be_replayed(cli):
  np.savez("two.npz", a=X[:9], b=X[9:18])
  words = ["pair.tflite", "bare_pair.tflite", "--dataset=two.npz", "--artifacts_dir=out", "--json"]
  trace = cli("validate", *words).json["reference"]["trace_dir"]
  assert cli("replay", trace, "--program=bare_pair.tflite").code == 0


def test_an_interruption_prints_the_figures(cli, capsys):
  Path("stops.py").write_text(
    "import numpy\ndef some():\n  yield from numpy.load('val.npz')['x'][:12]\n"
    "  raise KeyboardInterrupt\n"
  )
  with pytest.raises(KeyboardInterrupt):
    cli("validate", "float.tflite", "int8.tflite", "--dataset=stops.py:some", "--batch_size=5")
  printed = capsys.readouterr().out
  assert "on 10 samples" in printed and "inconclusive" in printed


@pytest.mark.parametrize(
  ("words", "message"),
  [
    ("float.tflite", "Nothing says what is right for float.tflite"),
    ("gone.tflite float.tflite", "gone.tflite does not exist"),
    ("float.tflite --expected out.npy", "with --dataset"),
    ("float.tflite --dataset val.npz --expected gone.npy", "gone.npy does not exist"),
    ("float.tflite --dataset val.npz --expected models.py", "Say which function"),
    ("saved float.tflite --dataset val.npz --expected out.npy", "both give the right answers"),
    ("float.tflite int8.tflite --target_backends tflite", "needs a TensorFlow model"),
    ("float.tflite int8.tflite --calibration val.npz", "needs the source"),
    ("float.tflite --save_expected rec.npz", "Give a data set"),
    ("float.tflite --dataset val.npz --save_expected val.npz", "did not write it"),
    ("float.tflite --dataset val.npz --save_expected rec.npy", "writes a .npz file"),
    ("float.tflite --dataset val.npz --save_expected r.npz --require snr_db=9", "only recorded"),
  ],
)
def test_bad_use(cli, words, message):
  cli("validate", *words.split(), "--artifacts_dir=out").refused(message)


WITHOUT_TENSORFLOW = """
import sys, pytest
from pyiree_tf_support.cli.main import main

data = ["--dataset=val.npz", "--labels=y", "--artifacts_dir=out", "--report=r.html"]
for words in (
  ["float.tflite", "float.vmfb", "int8.tflite", "--save_expected=rec.npz", "--benchmark"],
  ["float.vmfb", "nudged.tflite", "--retrained", "--require=accuracy=0.9"],
  ["int8.tflite", "--expected=my tf.py:predict"],
  ["int8.tflite", "--expected=out.npy"],
  ["int8.tflite", "--require=accuracy=0.9"],
  ["int8.tflite", "--expected=rec.npz", "--write_test=it_test.py"],
):
  assert main(["validate", *words, *data]) == 0, words
sys.exit(pytest.main(["it_test.py", "--artifacts_dir=out", "--junitxml=junit.xml"]))
"""


def test_no_process_imports_tensorflow():
  blocked = Path("blocked").absolute()
  for package in ("tensorflow", "keras"):
    (blocked / package).mkdir(parents=True)
    (blocked / package / "__init__.py").write_text(
      f"open({str(blocked / 'imported')!r}, 'w')\n1 / 0"
    )
  done = subprocess.run(
    [sys.executable, "-c", WITHOUT_TENSORFLOW],
    env={**os.environ, "PYTHONPATH": f"{blocked}{os.pathsep}{ROOT}"},
    capture_output=True,
    text=True,
    timeout=120,
  )
  assert done.returncode == 0 and not (blocked / "imported").exists(), done.stdout + done.stderr
  assert "comparisons by backend" in done.stdout and 'failures="0"' in Path("junit.xml").read_text()
