"""`--show_samples` on real files, and where a user's data goes with it and without."""

import json
import unittest
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.seeded_faults import faulty, scaled
from pyiree_tf_support import file_test_utils, module_utils
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  KernelFault,
  KernelGivesOtherValue,
  PlacedOp,
)
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.page import document, entries, sample_cells
from pyiree_tf_support.reports.words import sentences
from tests import harness, small_files
from tests import shown_samples as made
from tests.small_files import X, classify

LOOP = """
def loop(module, x):
  return list(range(10 + int(module(x[None]).argmax())))
"""


@pytest.fixture
def validate(cli, small):
  np.save("x.npy", X)

  def run(*words, files=("float.tflite", "nudged.tflite")):
    common = ["--dataset=x.npy", "--nodiagnose", "--artifacts_dir=out"]
    return cli("validate", *(small / name for name in files), *common, *words)

  return run


def stored(ran):
  (outcome,) = ran.json["outcomes"].values()
  return outcome["samples"]["worst"]


def holds_samples(page):
  return sample_cells.are_in(document.read(Path(page)))


@pytest.mark.parametrize(
  ("reference", "words"), [("float.tflite", ["--jobs=2"]), ("triple.tflite", [])]
)
def test_changed_classes_are_shown_with_the_files_real_answers(validate, reference, words):
  ran = validate("--show_samples", "--json", *words, files=[reference, "nudged.tflite"])
  right, nudged = classify(X), classify(X, bias=np.array([0.2, 0, 0, -0.1]))
  changed = np.flatnonzero(right.argmax(axis=1) != nudged.argmax(axis=1))
  places = changed[np.argsort(-np.abs(right - nudged).max(axis=1)[changed])][:5]
  assert [sample["name"] for sample in stored(ran)] == [f"#{place}" for place in places]
  for sample, place in zip(stored(ran), places, strict=True):
    assert np.float32(made.text_of(made.given(sample)).split()) == pytest.approx(X[place], 1e-4)
    for role, scores in (("reference", right[place]), ("file", nudged[place])):
      name, score, _ = made.panels(sample)[role]["rows"][0]
      assert (name, float(score)) == (f"class {scores.argmax()}", pytest.approx(scores.max(), 1e-4))


def test_with_labels_alone_the_misses_are_shown(validate):
  labels = small_files.LABELS.copy()
  labels[150] = (labels[150] + 1) % 4
  np.save("y.npy", labels)
  words = ["--labels=y.npy", "--require=accuracy=0.9", "--show_samples", "--json"]
  (sample,) = stored(validate(*words, files=["float.tflite"]))
  assert sample["name"] == "#150" and list(made.panels(sample)) == ["file", "label"]


def test_a_loops_results_are_shown_at_their_own_lengths(validate):
  Path("app.py").write_text(LOOP)
  sample, *_ = stored(validate("--run=app.py:loop", "--show_samples", "--json"))
  x = X[[int(sample["name"][1:])]]
  for role, bias in (("reference", 0), ("file", np.array([0.2, 0, 0, -0.1]))):
    length = 10 + classify(x, bias=bias).argmax()
    assert made.text_of(made.panels(sample)[role]).split() == [str(each) for each in range(length)]


def test_a_page_gets_samples_only_from_a_command_that_asks(validate, cli):
  ran = validate("--show_samples", "--report=page.html", "--write_test=a_test.py")
  assert holds_samples("page.html") and "it holds samples" in ran.err
  assert "show_samples=True" in Path("a_test.py").read_text()
  assert "Add --show_samples" in cli("report", "out").out and not holds_samples("report.html")
  assert "holds samples" in cli("report", "out", "--show_samples").out
  assert holds_samples("report.html")
  assert "holds samples" not in validate("--report=page.html").err
  assert not holds_samples("page.html")
  assert "hold no samples" in cli("report", "out", "--show_samples").out


@pytest.mark.parametrize(("argument", "is_shown"), [(None, True), (False, False)])
def test_a_test_follows_the_flag_unless_it_says_otherwise(small, argument, is_shown):
  class Case(file_test_utils.ValidationTestCase):
    def runTest(self):
      files = dict(files=small / "single.tflite", expected=classify)
      (outcome,) = self.validate_backends(X[:8], show_samples=argument, **files).values()
      assert (outcome.samples is not None) == is_shown

  with harness.flags_set(show_samples=True, diagnose=False):
    unittest.TestSuite([Case()]).debug()


def test_each_method_has_its_own_samples(small):
  data = {"x": X[:8], "code": X[:8, :4]}
  report = harness.validate(
    small_files.TwoMethods(),
    data,
    None,
    files=small / "two.tflite",
    method=["encode", "decode"],
    show_samples=True,
  )
  (cell,) = entries.of_report(report, 0)["cells"].values()
  assert [(each["method"], each["scored"]) for each in cell["samples"]] == [
    ("encode", 8),
    ("decode", 8),
  ]


def test_a_full_page_keeps_the_samples_of_failures(tmp_path, monkeypatch):
  failing = entries.of_report(made.of_waves(), 0)
  passing = {**json.loads(json.dumps(failing)), "key": ["other"], "time": 1}
  del passing["cells"]["file"]["failed"]
  size = len(json.dumps(failing["cells"]["file"]["samples"]))
  monkeypatch.setattr(sample_cells, "MAX_BYTES", 2 * size - 1)
  document.write(tmp_path / "page.html", [failing, passing])
  kept = {
    each["time"]: sample_cells.are_in([each]) for each in document.read(tmp_path / "page.html")
  }
  assert kept == {0: True, 1: False}


def test_by_default_the_values_of_a_faults_sample_stay_in_its_reproducer():
  backend = faulty(module_utils.IreeBackend("vmvx"), scaled("Exp", 1.5))
  module_utils.register_backend("wrong_exp", backend, by_default=False)
  model = harness.module_of(tf.exp, tf.TensorSpec([1, 2]))
  report = harness.validate(model, np.float32([[0.4321, 0.6543], [0.6543, 0.4321]]), "wrong_exp")
  diagnosis = report["wrong_exp"].diagnosis
  assert diagnosis.verdict == "fault" and "  in:  float32[1,2]" in diagnosis.lines
  assert "0.4321" in Path(diagnosis.reproducer, "report.md").read_text()
  passed_on = json.dumps([results.to_json(report), entries.of_report(report, 0)])
  assert "0.432" not in passed_on and "0.654" not in passed_on


def test_a_kernel_fault_can_be_told_without_its_operands():
  evidence = KernelGivesOtherValue((0,), actual=2.0, expected=1.5, inputs=(0.4321,), steps=None)
  diagnosis = Diagnosis(facts=(KernelFault(PlacedOp("EXP", None), evidence),))
  assert "0.4321" in sentences.explained(diagnosis).lines[1]
  told = sentences.explained(diagnosis.without_input_values())
  assert told.lines[1] == "  At [0] it gives 2, not 1.5."
