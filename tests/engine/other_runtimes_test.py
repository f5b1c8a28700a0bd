"""A file on another runtime: its reference on `cpu`, the remarks, and what a result vouches for."""

import json
import runpy
import unittest

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import file_test_utils, module_utils, tf_test_utils
from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.litert.backend import LiteRtOnOtherRuntime
from pyiree_tf_support.backends.litert_runtimes import names as runtime_names
from pyiree_tf_support.cli.main import main
from pyiree_tf_support.hunting.generator import random_program
from pyiree_tf_support.hunting.screening import Screen
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.page import entries
from pyiree_tf_support.reports.text import where_it_ran
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings
from tests import stock_tools as stock
from tests.harness import compare, flags_set, module_of, shipped, validate
from tests.samples import remarking_runtimes as runtimes
from tests.samples import vendor_runtime as vendor

RANDOM = np.random.default_rng(0)
FIRST = np.float32(RANDOM.normal(size=[6, 16]))
SECOND = np.float32(RANDOM.normal(size=[16, 4]))
SAMPLES = np.float32(RANDOM.uniform(-1, 1, [64, 6]))
SPEC = tf.TensorSpec([1, 6], name="x")
SOURCE = module_of(lambda x: tf.nn.relu(x @ FIRST + 0.25) @ SECOND, SPEC)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("other_runtimes")
  saved = stock.saved(SOURCE(), folder / "saved")
  function = tf.function(lambda x: {"output_0": tf.math.erf(x)}, input_signature=[SPEC])
  tf.saved_model.save(tf.Module(), str(folder / "erf"), signatures=function)
  converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / "erf"))
  converter.allow_custom_ops = True
  (folder / "custom.tflite").write_bytes(converter.convert())
  return {
    "float": stock.tflite(saved, folder / "float.tflite"),
    "int8": stock.tflite(saved, folder / "int8.tflite", samples=SAMPLES, io="int8"),
    "custom": folder / "custom.tflite",
  }


def alone(path, runtime, dataset=SAMPLES, **options):
  report = file_test_utils.validate(
    {"it": module_utils.PrebuiltBackend(path, runtime=runtime)}, dataset, **options
  )
  return report, report["it"]


def with_source(path, runtime, dataset=SAMPLES):
  target = shipped(path, runtime=runtime)
  report = validate(SOURCE, dataset, target)
  return report, report[target]


BOTH_PATHS = pytest.mark.parametrize("run", [alone, with_source])


@pytest.mark.parametrize("dataset", [SAMPLES, None])
@pytest.mark.parametrize("kind", ["float", "int8"])
def test_a_lone_file_is_held_to_itself_on_cpu(files, kind, dataset):
  report, _ = alone(files[kind], vendor.Npu(), dataset)
  assert report and report.module == f"{kind}.tflite@cpu", report
  _, outcome = alone(files[kind], vendor.Scales(0.9), dataset)
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")


@pytest.fixture(scope="module")
def magnifier(tmp_path_factory):
  """An int8 file in which a difference of one step grows past the floors, and its samples."""
  random = np.random.default_rng(1)
  layers = np.float32(random.normal(size=[10, 32, 32]) * 0.7)

  def deep(x):
    for weights in layers:
      x = tf.tanh(x @ weights)
    return x

  samples = np.float32(random.uniform(-1, 1, [400, 32]))
  module = module_of(deep, tf.TensorSpec([1, 32], name="x"))()
  path = tmp_path_factory.mktemp("magnifier") / "deep.tflite"
  return stock.tflite(module, path, samples=samples, io="int8"), samples


def test_right_kernels_that_round_apart_past_the_floors_pass(magnifier):
  path, samples = magnifier
  report, outcome = alone(path, "micro", samples)
  assert report and outcome.metrics["output"]["snr_db"] < 20, report


@pytest.mark.parametrize(("only_whole", "status"), [(False, "mismatch"), (True, "inconclusive")])
def test_rounding_apart_does_not_hide_one_wrong_sample(magnifier, only_whole, status):
  path, samples = magnifier
  report, outcome = alone(path, runtimes.WrongOnOneSample(samples[300], only_whole), samples)
  assert outcome.status == status, report


def test_rounding_apart_does_not_hide_a_wrong_answer_that_does_not_recur(magnifier):
  path, samples = magnifier
  report, outcome = alone(path, runtimes.WrongOnce(), samples)
  assert outcome.status == "inconclusive", report


def test_labels_still_give_a_lone_file_its_accuracy(files):
  labels = (np.maximum(SAMPLES @ FIRST + 0.25, 0) @ SECOND).argmax(axis=1)
  assert alone(files["int8"], vendor.Npu(), labels=labels, require={"accuracy": 0.9})[0]
  labels[:16] = (labels[:16] + 1) % 4
  _, outcome = alone(files["int8"], vendor.Npu(), labels=labels, require={"accuracy": 0.9})
  assert "accuracy of output is" in outcome.summary and outcome.status == "mismatch"


def test_several_files_are_told_that_they_need_a_reference(files):
  both = [module_utils.PrebuiltBackend(files[k], runtime=vendor.Npu()) for k in ("float", "int8")]
  with pytest.raises(ValueError, match="One file on its own needs none"):
    file_test_utils.validate(both, SAMPLES)


def test_where_cpu_cannot_run_it_the_answer_says_whether_it_ran(files):
  _, ran = alone(files["custom"], runtimes.HasEveryOp())
  assert ran.status == "inconclusive" and "it loaded and ran" in ran.summary
  assert ran.notes == ["it has every op"]
  _, refused = alone(files["custom"], vendor.Npu())
  assert refused.status == "inconclusive" and "did not run here either" in refused.summary


def test_where_cpu_cannot_run_it_a_refusal_is_still_unsupported(files):
  report, outcome = alone(files["custom"], "micro")
  assert outcome.status == "unsupported" and "lacks the custom op Erf" in outcome.summary
  assert not report and "it gave no result on micro (tflite-micro " in str(report)


def test_a_release_that_is_not_known_is_said_to_be_so():
  outcome = Outcome("it", Status.MATCH)
  outcome.vouches_for = {"runtime": "cpu"}
  assert where_it_ran(outcome) == "cpu."
  outcome.vouches_for["oldest_release"] = None
  assert where_it_ran(outcome) == "cpu. The oldest release that the file needs is not known."


def test_where_cpu_cannot_run_it_labels_and_a_requirement_decide(files):
  labels = SAMPLES.argmax(axis=1)
  report, _ = alone(files["custom"], runtimes.HasEveryOp(), labels=labels, require={"accuracy": 1})
  assert report and "The labels alone were the reference" in str(report)


def test_the_command_and_the_test_that_it_writes_need_no_reference(files, tmp_path, capsys):
  written = tmp_path / "written_test.py"
  options = ["--runtime=fp16", f"--artifacts_dir={tmp_path}", f"--write_test={written}"]
  assert main(["validate", str(files["int8"]), *options, "--verbose"]) == 0
  assert "The result of int8.tflite@fp16 holds for fp16 (ai-edge-litert " in capsys.readouterr().out
  result = unittest.TestResult()
  runpy.run_path(str(written))["ModelTest"]("test_backends_agree").run(result)
  assert result.wasSuccessful() and result.testsRun == 1, result.errors + result.failures


@BOTH_PATHS
def test_a_validation_shows_the_remarks_and_applies_the_doubt(files, run):
  report, outcome = run(files["float"], runtimes.Remarks())
  assert report and "two ops fell back." in str(report)
  assert outcome.runtime_figures == [{"fell_back": 2}] and len(outcome.notes) == 1
  _, outcome = run(files["float"], runtimes.Remarks(doubt="all fell back"))
  assert (outcome.status, outcome.summary) == ("inconclusive", "all fell back")


@pytest.mark.parametrize(("doubt", "status"), [(None, "match"), ("all fell back", "inconclusive")])
def test_a_comparison_does_too_on_a_runtime_that_has_taken_a_built_in_name(files, doubt, status):
  module_utils.register_runtime("gpu", runtimes.Remarks(doubt))
  try:
    targets = f"gpu,{shipped(files['float'], runtime='gpu')}"
    report = compare(SOURCE, lambda module: module.f(SAMPLES[:1]), targets)
  finally:
    module_utils.register_runtime("gpu", runtime_names.built_in("gpu"))
  for outcome in report.values():
    assert outcome.status == status and "two ops fell back" in outcome.notes


@pytest.mark.parametrize(("doubt", "counts"), [(None, True), ("all fell back", False)])
def test_a_hunt_counts_no_program_that_its_runtime_doubts(doubt, counts):
  backend = LiteRtOnOtherRuntime(runtimes.Remarks(doubt))
  screen = Screen(registry.NamedBackend("npu", "npu", backend), Settings())
  programs = [random_program(seed, length=2) for seed in range(2)]
  assert bool(screen.sift(programs).ran) == counts


@BOTH_PATHS
def test_a_result_says_what_it_vouches_for(files, run):
  report, outcome = run(files["int8"], vendor.Npu())
  stated = outcome.vouches_for
  assert (stated["runtime"], stated["version"]) == ("Npu", "npu 1.0")
  assert stated["machine"].startswith("Linux") and stated["oldest_release"][0] in "12"
  line = f"holds for Npu (npu 1.0) on {stated['machine']}. The file needs TensorFlow Lite "
  assert line in str(report) and line in json.dumps(entries.of_report(report, time=0))
  stored, _ = results.parse(json.dumps(results.to_json(report)).encode(), "it.result.json")
  assert stored[outcome.backend_id].vouches_for == stated


@BOTH_PATHS
def test_one_wrong_channel_of_an_int8_kernel_is_a_fault_at_its_op(files, run):
  sound, _ = run(files["int8"], runtimes.OneChannelOff(1.0))
  assert sound and "not examined" not in str(sound)
  _, outcome = run(files["int8"], runtimes.OneChannelOff(1.1))
  diagnosis = outcome.diagnosis
  assert (outcome.status, diagnosis.verdict) == ("mismatch", "fault")
  assert diagnosis.op_type == "FULLY_CONNECTED"


@BOTH_PATHS
def test_a_runtime_that_shows_no_tensors_is_held_to_cpu(files, run):
  assert run(files["int8"], runtimes.OnlyItsOwnFile(1.01))[0]
  report, outcome = run(files["int8"], runtimes.OnlyItsOwnFile(1.1))
  assert (outcome.status, outcome.diagnosis.op_type) == ("mismatch", None)
  assert "channel 0 of output" in str(report)


@BOTH_PATHS
def test_one_wrong_sample_is_a_fault_though_the_floors_are_cleared(files, run):
  samples = np.float32(np.random.default_rng(2).uniform(-1, 1, [3000, 6]))
  runtime = runtimes.WrongOnOneSample(samples[2000], only_whole=True)
  _, outcome = run(files["int8"], runtime, samples)
  assert outcome.metrics["output"]["snr_db"] > 20
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")


def test_a_wrong_dtype_is_blamed_on_no_op(files):
  _, outcome = with_source(files["float"], runtimes.Widens())
  assert "returned float64 for output_0, and not the file's own float32" in outcome.summary
  assert outcome.status == "mismatch" and not outcome.diagnosis.op_type


def test_check_and_replay_take_a_runtime(files, tmp_path, capsys):
  saved, program = files["float"].with_name("saved"), f"--program={files['float']}"
  options = [program, "--method=f", "--runtime=fp16", "--json"]
  assert main(["check", str(saved), *options, f"--artifacts_dir={tmp_path}"]) == 0
  result = json.loads(capsys.readouterr().out)
  assert list(result["outcomes"]) == ["float.tflite@fp16"]
  replay = ["replay", result["reference"]["trace_dir"], program, "--rtol=1e-5", "--atol=1e-5"]
  replay.append("--map_function=f=serving_default")
  assert main(replay) == 0
  assert main([*replay, "--runtime=fp16"]) == 1
  assert main([each for each in replay if "tol=" not in each] + ["--runtime=fp16"]) == 0


def test_a_bundle_replays_on_the_runtimes_that_it_was_made_for(files, tmp_path, capsys):
  saved, folder = files["float"].with_name("saved"), tmp_path / "bundle"
  options = ["--method=f", "--target_backends=micro,fp16", f"--output={folder}"]
  assert main(["bundle", str(saved), *options]) == 0
  capsys.readouterr()
  assert main(["replay", str(folder), "--json"]) == 0
  outcomes = json.loads(capsys.readouterr().out)["outcomes"]
  assert {name: each["status"] for name, each in outcomes.items()} == {
    "micro": "match",
    "fp16": "match",
  }


def test_a_replay_in_half_precision_passes_no_output_for_being_small(tmp_path, capsys):
  underflows = module_of(lambda x: tf.nn.relu(x @ (FIRST * 1e-9)) @ (SECOND * 1e3), SPEC)
  saved, folder = stock.saved(underflows(), tmp_path / "saved"), tmp_path / "bundle"
  assert main(["bundle", str(saved), "--method=f", "--target_backends=fp16", f"-o{folder}"]) == 0
  capsys.readouterr()
  assert main(["replay", str(folder), "--json"]) == 1
  assert json.loads(capsys.readouterr().out)["outcomes"]["fp16"]["status"] == "inconclusive"


@pytest.mark.parametrize(("declared", "passes"), [("micro", True), ("fp16", False)])
def test_a_known_failure_may_name_a_runtime(declared, passes):
  modules = tf_test_utils.compile_tf_module(module_of(lambda x: (x**2.5) @ np.abs(FIRST), SPEC))

  class Powers(tf_test_utils.TracedModuleTestCase):
    @tf_test_utils.known_failure(declared, "unsupported", "It has no POW.")
    def test_power(self):
      self.compare_backends(lambda module: module.f(SAMPLES[:1] + 2), modules)

  result = unittest.TestResult()
  with flags_set(target_backends="micro,fp16", diagnose=False):
    Powers("test_power").run(result)
  assert result.wasSuccessful() == passes and not result.errors, result.errors + result.failures


def test_a_runtimes_name_is_a_backend_that_runs_only_when_named():
  assert registry.lookup("fp16") is registry.lookup("FP16")
  assert "fp16" not in registry.registrations()
  assert registry.runtime_for_replay(".tflite", "fp16").name == "fp16"
  assert registry.runtime_for_replay(".tflite", "model.tflite@fp16").name == "fp16"
  assert registry.runtime_for_replay(".tflite", "a==b.tflite").name == "litert"
  with pytest.raises(ValueError, match="Did you mean fp16"):
    registry.lookup("fp61")
