"""Verdicts: what passes, what fails, and who gets the blame."""

import contextlib
import dataclasses
import functools
import json
import pathlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from e2e.simple_stateful_test import Counter
from pyiree_tf_support import module_utils, tf_test_utils, tf_utils, trace_utils
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.reports import results
from tests.harness import OffByOne, compare, flagfile_option, flags_set, module_of, statuses

ECHO = module_of(lambda x: x * 1, tf.TensorSpec([None]))
DIVIDE = module_of(lambda a, b: a // b, *[tf.TensorSpec([1], tf.int32)] * 2)


class Raising(module_utils.Backend):
  def compile(self, unit, job):
    def call(function, inputs):
      raise RuntimeError("the device is on fire")

    return module_utils.InProcessProgram(lambda: call)


module_utils.register_backend("raising", Raising(), by_default=False)
module_utils.register_backend("lenient", OffByOne("vmvx"), atol=1.5, by_default=False)


def counts(module):
  module.increment()
  module.increment_by_max(np.float32([2]), b=[3.0])
  module.get_count()


def test_a_failure_names_the_call_and_has_a_line_for_each_backend():
  report = compare(Counter, counts, "off_by_one,iree_vmla,raising")
  assert statuses(report) == {"off_by_one": "mismatch", "iree_vmla": "match", "raising": "error"}
  message = str(report)
  assert message.startswith(
    "off_by_one disagrees with tf on call 2 of 3, increment_by_max(float32[1], b=[3.0]), "
    "at output\n"
    "  1 of 1 elements differ (rtol=1e-05, atol=1e-05)\n"
    "  worst at [0]: 4.0, expected 3.0\n"
  )
  assert "\n  iree_vmla   match\n  raising     error at run: RuntimeError: the device is" in message
  assert "--seed=0" in message
  assert report.reference.status == "match" and report["raising"].stage == "run"


def test_every_trace_and_the_result_are_saved_whatever_failed(artifacts):
  report = compare(Counter, counts, "raising,iree_vmvx")
  calls = {
    name: len(trace_utils.Trace.load(artifacts / "Counter" / name / "traces/counts").calls)
    for name in ("tf_ref", "raising", "iree_vmvx")
  }
  assert calls == {"tf_ref": 3, "raising": 1, "iree_vmvx": 3}
  for name in ("tf_input.mlir", "iree_input.mlir", "iree_vmvx/compiled.vmfb"):
    assert (artifacts / "Counter" / name).stat().st_size
  stored = results.load(artifacts / "Counter/results/counts.result.json")
  assert str(stored) == str(report) == str(pickle.loads(pickle.dumps(report)))


@pytest.mark.parametrize("route", ["saved_model", "xla"])
def test_each_call_has_a_flagfile_that_the_tools_accept(route, tmp_path):
  folder = pathlib.Path(compare(Counter, counts, iree_import=route)["iree_llvmcpu"].trace_dir)
  tool = pathlib.Path(sys.executable).with_name("iree-run-module")
  flagfiles = sorted(folder.glob("call_*/flagfile"))
  for flagfile in flagfiles:
    subprocess.run([tool, flagfile_option(flagfile)], check=True, cwd=tmp_path, capture_output=True)
  # A program that keeps its own state starts afresh, so a later call has no expected output.
  expecting = ["--expected_output" in flagfile.read_text() for flagfile in flagfiles]
  assert expecting == [route == "xla"] * 3


def test_a_trace_function_cannot_hide_a_failure():
  def swallows(module):
    with contextlib.suppress(Exception):
      module.f([1.0])

  assert statuses(compare(ECHO, swallows, "raising")) == {"raising": "error"}


def test_an_expected_rejection_must_be_shared():
  def expects(module):
    with pytest.raises(tf.errors.InvalidArgumentError):
      module.f([9], [0])

  def tolerates(module):
    with contextlib.suppress(tf.errors.InvalidArgumentError):
      module.f([9], [0])

  assert statuses(compare(DIVIDE, expects, "tf_eager,raising")) == {
    "tf_eager": "match",
    "raising": "match",
  }
  for function in (expects, tolerates):
    report = compare(DIVIDE, function, "iree_llvmcpu,tf_eager")
    assert statuses(report) == {"iree_llvmcpu": "mismatch", "tf_eager": "match"}
    assert "which tf rejects" in str(report)


def test_a_failure_to_compile_never_agrees_with_a_rejection():
  def tolerates(module):
    with contextlib.suppress(Exception):
      module.f([9], [0])

  report = compare(DIVIDE, tolerates, iree_compiler_flags=["--no-such-flag"])
  assert (report["iree_llvmcpu"].status, report["iree_llvmcpu"].stage) == ("error", "compile")


def bad_call_only(module):
  with pytest.raises(TypeError):
    module.f()


@pytest.mark.parametrize("function", [lambda module: None, bad_call_only])
def test_a_trace_with_no_calls_fails(function):
  report = compare(ECHO, function, "iree_vmvx")
  assert not report and "made no calls" in str(report)


def test_a_comparison_with_no_target_fails(tmp_path):
  reference = module_utils.BackendInfo("tf").compile_from_class(ECHO)
  report = compare(tf_test_utils.Modules(reference, [], str(tmp_path)), lambda m: m.f([1.0]))
  assert not report and "No target ran" in str(report)


@pytest.mark.parametrize(
  ("values", "warning"),
  [
    ([], "returns nothing to compare"),
    ([np.nan, np.nan, 1], "mostly NaN"),
    ([1e-11, -3e-11], "zeros would have passed"),
    ([0.0, 0.0], "zeros would have passed"),
    ([1e-11, 1.0, np.nan], None),
  ],
)
def test_a_match_that_proves_little_comes_with_a_warning(values, warning, capsys):
  report = compare(ECHO, lambda m: m.f(values), "tf_eager")
  assert report and len(report.warnings) == bool(warning)
  assert not warning or warning in report.warnings[0] and warning in capsys.readouterr().err


def test_a_shared_generator_is_the_trace_functions_fault():
  generator = np.random.default_rng(0)
  report = compare(ECHO, lambda m: m.f(generator.random(3)), "iree_vmvx")
  assert statuses(report) == {"iree_vmvx": "inconclusive"}
  assert "gave it different inputs" in str(report) and "disagrees" not in str(report)


def test_uneven_calls_and_assertions_are_the_trace_functions_fault():
  def more_on_iree(module):
    for _ in range(1 + (module.backend == "iree_vmvx")):
      module.f([1.0])

  def asserts_on_iree(module):
    module.f([1.0])
    assert module.backend != "iree_vmvx", "not here"

  for function, cause in (
    (more_on_iree, "made 1 call and the target 2"),
    (asserts_on_iree, "not here"),
  ):
    report = compare(ECHO, function, "iree_vmvx")
    assert statuses(report) == {"iree_vmvx": "inconclusive"} and cause in str(report)


def test_tolerance_comes_from_the_call_then_the_backend():
  def feeds_back(module):
    module.f(module.f([1.0], atol=1.0), atol=2.0)

  assert compare(ECHO, feeds_back, "off_by_one")
  assert not compare(ECHO, lambda m: m.f([1.0], atol=0.99), "off_by_one")
  assert compare(ECHO, lambda m: m.f([1.0]), "lenient")
  assert not compare(ECHO, lambda m: m.f([1.0], atol=0.5), "lenient")


def test_any_backend_can_be_the_reference():
  report = compare(Counter, counts, "tf,off_by_one", reference_backend="IREE_vmvx")
  assert report.reference.backend_id == "iree_vmvx_ref"
  assert statuses(report) == {"tf": "match", "off_by_one": "mismatch"}


def test_the_seed_changes_inputs_and_shows_in_a_failure():
  drawn = []

  def draws(module):
    drawn.append(module.f(tf_utils.uniform([1]))[0])

  for seed in (0, 0, 7):
    assert compare(ECHO, draws, "tf_eager", seed=seed)
  assert len(set(drawn[:4])) == 1 and drawn[4] == drawn[5] != drawn[0]
  assert "--seed=7" in str(compare(ECHO, draws, "off_by_one", seed=7))


def test_a_partial_or_a_function_with_no_source_can_trace():
  assert compare(ECHO, functools.partial(lambda x, module: module.f(x), [1.0]), "tf_eager")
  assert compare(ECHO, eval("lambda module: module.f([1.0])"), "tf_eager")


def test_the_counters_trace_survives_storage(tmp_path):
  def record(function):
    module = module_utils.IreeCompiledModule(Counter, module_utils.BackendInfo("iree_vmvx"))
    trace = tf_test_utils.Trace(module, function)
    function(tf_test_utils.TracedModule(module, trace))
    return trace

  trace = record(counts)
  assert (trace.calls[0].inputs, trace.calls[0].outputs) == ((), ())
  folder = tf_test_utils._get_trace_dir(tmp_path, trace)
  trace.serialize(folder)
  loaded = tf_test_utils.Trace.load(folder)
  assert pathlib.Path(folder, "metadata.pkl").exists()
  assert tf_test_utils.Trace.compare_traces(trace, loaded)
  assert vars(loaded) | {"calls": None} == vars(trace) | {"calls": None}
  by_one, by_two = (record(lambda m, n=n: m.increment_by([n])) for n in (1.0, 2.0))
  assert not trace_utils.compare_traces(by_one, by_two)
  with pytest.raises(ValueError, match="different call structures"):
    trace_utils.compare_traces(record(lambda m: m.increment()), record(lambda m: m.decrement()))


def test_timing_leaves_results_as_they_were(capsys, tmp_path):
  path = tmp_path / "timeline.json"
  report = compare(Counter, counts, "iree_vmvx,tflite", benchmark=True, timeline=str(path))
  run_log.current().close()
  assert report and "time / reference" in capsys.readouterr().err
  for outcome in (report.reference, *report.values()):
    trace = trace_utils.Trace.load(outcome.trace_dir)
    assert trace.calls[2].outputs == ([4.0],) and len(outcome.timings) == 3
    calls = trace.get_profile()["calls"]
    assert all(len(call["samples"]) >= 5 and call["seconds"] > 0 for call in calls)
  events = json.loads(path.read_text())["traceEvents"]
  assert {"get_count on iree_vmvx", "save tflite"} <= {event["name"] for event in events}


def test_the_decorator_supplies_the_modules():
  @tf_test_utils.compile_module(Counter, exported_names=["get_count"])
  class Decorated(tf_test_utils.TracedModuleTestCase):
    def test_it(self):
      return self.compare_backends(lambda m: m.get_count())

  with flags_set(target_backends=["iree_vmvx"]):
    assert statuses(Decorated("test_it").test_it()) == {"iree_vmvx": "match"}
  with pytest.raises(ValueError, match="compile_tf_module"):
    tf_test_utils.TracedModuleTestCase().compare_backends(counts)


def test_only_a_program_that_ran_can_agree_with_a_rejection():
  @dataclasses.dataclass
  class Unloadable(module_utils.Backend):
    def compile(self, unit, job):
      return module_utils.InProcessProgram(lambda: open("/no/such/program"))

  def tolerates(module):
    with contextlib.suppress(Exception):
      module.f([9], [0])

  module_utils.register_backend("unloadable", Unloadable(), by_default=False)
  assert statuses(compare(DIVIDE, tolerates, "unloadable")) == {"unloadable": "error"}
  untraceable = module_of(lambda a, b: a.misspelt, *[tf.TensorSpec([1], tf.int32)] * 2)
  assert "made no calls that reached a backend" in str(compare(untraceable, tolerates, "iree_vmvx"))


def test_a_trace_function_cannot_slip_out_to_an_unrecorded_copy():
  report = compare(ECHO, lambda m: (m.f([1.0]), m.create_reinitialized().f([1.0])), "tf_eager")
  assert not report and "would not be compared" in str(report)
