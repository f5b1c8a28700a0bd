"""The validation engine with a reference that is no TensorFlow model."""

import itertools
import json
import pathlib
import subprocess
import sys

import numpy as np
import pytest

from pyiree_tf_support.diagnosis import validation_facts
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.facts import Fact
from tests.engine.numpy_references import (
  FunctionReference,
  FunctionTarget,
  X,
  detect,
  run,
  with_noise,
)

ROOT = pathlib.Path(__file__).parents[2]


def test_a_whole_validation_loads_no_tensorflow():
  command = [sys.executable, "-m", "tests.engine.numpy_references"]
  done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)
  assert done.returncode == 0, done.stderr
  printed = json.loads(done.stdout)
  assert not {"tensorflow", "keras", "tf_keras"} & set(printed["packages"])
  report = printed["report"]
  sound, lossy = report["outcomes"]["sound"], report["outcomes"]["lossy"]
  assert sound["status"] == "match" and sound["values_compared"] == 200 * 4
  assert lossy["status"] == "mismatch" and "has lost channel 3" in lossy["summary"]
  assert lossy["metrics"]["output"]["snr_db"] > 40
  assert not report["passed"] and not report["warnings"]
  assert "Note: detect has no weights to compare" in printed["text"]


@pytest.mark.parametrize(
  ("noise", "require", "why"),
  [
    (0.01, None, "its answers are good enough"),
    (0.01, {"snr_db": 60}, "a requirement does not hold"),
    (0.2, None, "it is below the floor"),
    (0.2, {"snr_db": 10}, "its answers are good enough"),
  ],
)
def test_with_no_weights_the_requirements_and_the_floors_decide(noise, require, why):
  report = run(FunctionTarget("file", with_noise(noise)), require=require)
  assert report["file"].summary.startswith(why)
  assert bool(report) == ("good enough" in why)


def test_a_tiny_output_is_not_settled_by_the_tolerance():
  reference = FunctionReference(lambda x: detect(x) * 1e-9)
  assert not run(FunctionTarget("file", lambda x: detect(x) * 0), reference=reference)


class GivenVerdict:
  """An examiner with no weights, as a file of another kind would be."""

  has_weights = False

  def __init__(self, verdict):
    self.verdict = verdict

  def examine(self, calls):
    outcome = Outcome("file", Status.MISMATCH, diagnosis=Diagnosis(self.verdict))
    reference = Outcome("function", Status.MATCH)
    return Report("test", "detect", "worst", reference, {"file": outcome}, methods=["detect"])

  def compares_weights_of(self, target_id):
    return False

  def doubts_about(self, target_id):
    return []

  def notes_on(self, report, judged_ids):
    return []


@pytest.mark.parametrize("verdict", [Verdict.FAULT, Verdict.QUANTIZATION])
def test_a_fault_fails_without_weights_too(verdict):
  reference = FunctionReference(detect)
  reference.examiner = GivenVerdict(verdict)
  report = run(FunctionTarget("file", with_noise(0.01)), reference=reference)
  assert bool(report) == (verdict != Verdict.FAULT)
  assert "has no weights to compare" in report.notes[0]


class Counting(ValidationTarget):
  id = "file"
  calls = 0

  def answer(self, call):
    self.calls += 1
    return TargetAnswer({"output": detect(*call.inputs) + np.float32(self.calls - 1)})

  def reset(self):
    self.calls = 0


def test_state_that_only_the_target_has_passes_only_if_the_app_resets_it():
  assert "it keeps state" in run(Counting())["file"].summary
  assert run(Counting(), reset_state=True)


def fails_on_sample_40(x):
  if (x == X[40].astype(np.float32)).all(axis=1).any():
    raise RuntimeError("no answer")
  return detect(x)


def test_a_failure_on_either_side_names_its_samples():
  failed = run(FunctionTarget("file", fails_on_sample_40))["file"]
  assert failed.status == "error"
  assert failed.details[0] == "file failed on the batch of samples #32 to #63"
  report = run(FunctionTarget("file", detect), reference=FunctionReference(fails_on_sample_40))
  assert report.problems == ["The reference failed on the batch of samples #32 to #63."]
  assert "no answer" in report.reference.summary and report["file"].status == "inconclusive"


def doubles_in_place(x):
  x *= 2
  return detect(x)


def test_no_side_sees_what_another_writes_to_its_inputs():
  samples = np.float32(X)
  report = run(
    FunctionTarget("in_place", doubles_in_place),
    FunctionTarget("sound", lambda x: detect(2 * x)),
    FunctionTarget("wrong", detect),
    reference=FunctionReference(doubles_in_place),
    dataset=samples,
  )
  assert [outcome.status for outcome in report.values()] == ["match", "match", "mismatch"]
  assert np.array_equal(samples, np.float32(X))


def test_an_answer_is_kept_though_its_memory_is_reused():
  memory = np.zeros([len(X), 4], np.float32)
  drift = itertools.count(step=0.01)

  def in_memory(values):
    memory[: len(values)] = values
    return memory[: len(values)]

  negated = FunctionTarget("file", lambda x: in_memory(-detect(x)))
  assert not run(negated, reference=FunctionReference(lambda x: in_memory(detect(x))))
  drifting = FunctionTarget("file", lambda x: in_memory(detect(x) + next(drift)))
  assert "it keeps state" in run(drifting)["file"].summary


class FallsSilent(FunctionReference):
  def answer(self, call):
    return super().answer(call) if call.samples.indices[0] < 32 else {}


def test_a_reference_that_drops_an_output_has_failed():
  report = run(FunctionTarget("file", detect), reference=FallsSilent(detect))
  assert not report and "its answer has no output" in report.reference.summary


def test_a_missing_output_fails():
  report = run(FunctionTarget("file", detect, output="other"))
  assert not report and report["file"].summary == "it gives no output, which the reference does"


def test_bad_use():
  target = FunctionTarget("file", detect)
  with pytest.raises(ValueError, match="at least one target"):
    run()
  with pytest.raises(ValueError, match="an id of its own"):
    run(target, target)
  with pytest.raises(ValueError, match="Give a data set"):
    run(target, dataset=None)
  with pytest.raises(ValueError, match=r"detect takes x \(float32\[\?,6\]\). Reshape them"):
    run(target, dataset=X[:, :5])
  with pytest.raises(ValueError, match=r"must be float32\[\?,6\], not complex128.*Convert it"):
    run(target, dataset=X * 1j)


def test_each_kind_of_fact_has_words():
  classes = [each for each in vars(validation_facts).values() if isinstance(each, type)]
  kinds = [each for each in classes if issubclass(each, Fact) and not each.__subclasses__()]
  assert kinds and [kind for kind in kinds if kind not in words_for.registry] == []
