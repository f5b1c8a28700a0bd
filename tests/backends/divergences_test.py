"""Real faults of real backends each get their status, in one process that survives them all.

When a backend's release fixes one of these, its test here fails, and goes.
"""

import pathlib

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.backends.workers import worker
from pyiree_tf_support.support.run import RUN
from tests.harness import children, compare, module_of, statuses

IREE = "iree_llvmcpu,iree_vmvx"
DEMOTE = ["--iree-input-demote-f64-to-f32=true"]


def check(function, *inputs, targets=IREE, **flags):
  specs = [tf.TensorSpec(array.shape, array.dtype) for array in inputs]
  return compare(module_of(function, *specs), lambda m: m.f(*inputs), targets, **flags)


def f32(*values):
  return np.array(values, np.float32)


class LoopCounter(tf.Module):
  def __init__(self):
    self.count = tf.Variable(0.0)

  @tf.function(input_signature=[])
  def add_three(self):
    for _ in tf.range(3):
      self.count.assign_add(1.0)
    return self.count


def test_stale_state_is_a_mismatch_at_the_first_call():
  report = compare(LoopCounter, lambda m: [m.add_three() for _ in range(3)], IREE)
  assert statuses(report) == {"iree_llvmcpu": "mismatch", "iree_vmvx": "mismatch"}
  assert report["iree_vmvx"].route == "saved_model"
  assert "iree_llvmcpu disagrees with tf on call 1 of 3, add_three(), at output" in str(report)
  assert "worst at []: 0.0, expected 3.0" in str(report)


def test_a_cast_that_rounds():
  report = check(lambda x: tf.cast(x, tf.int32), f32(0.6, 1.5, 2.7))
  assert statuses(report) == {"iree_llvmcpu": "match", "iree_vmvx": "mismatch"}
  assert "3 of 3 elements differ" in str(report)


def test_nan_from_finite_input():
  report = check(lambda x, y: tf.pow(x, y), f32(-2, -2, 0), f32(3, 2, 0), targets="iree_llvmcpu")
  assert report["iree_llvmcpu"].status == "mismatch"
  assert "worst at [0]: nan, expected -8.0" in str(report)


def test_nan_lost():
  targets = "tf_xla,tflite,tflite_reference"
  report = check(lambda x: tf.reduce_max(x), f32(1, np.nan, 6, 2), targets=targets)
  assert set(statuses(report).values()) == {"mismatch"}


def test_a_fault_of_the_delegate_alone():
  report = check(lambda x: tf.exp(x), f32(0, np.nan), targets="tflite,tflite_reference")
  assert statuses(report) == {"tflite": "mismatch", "tflite_reference": "match"}


def test_a_narrow_accumulator():
  ones = np.ones((1, 5000), np.float16)
  report = check(lambda a, b: a @ b, ones, ones.T, targets="iree_llvmcpu")
  assert f"worst at [0, 0]: {np.float16(2048)!s}, expected {np.float16(5000)!s}" in str(report)


@pytest.mark.parametrize("given", [f32(1, 2), np.array([1.0, 2.0])])
def test_demotion_is_off_and_shows_when_it_is_on(given):
  def thirds(x):
    return tf.cast(x, tf.float64) / 3

  assert check(thirds, given, targets="iree_llvmcpu")
  report = check(thirds, given, targets="iree_llvmcpu", iree_compiler_flags=DEMOTE)
  assert report["iree_llvmcpu"].status == "mismatch"
  assert "the dtype differs: got float32[2], expected float64[2]" in str(report)


def test_a_crash_at_run_fails_only_its_backend_and_only_this_test():
  source = module_of(lambda x, i: tf.gather(x, i), tf.TensorSpec([4]), tf.TensorSpec([2], tf.int32))
  targets = "iree_llvmcpu,tf_eager"
  report = compare(source, lambda m: m.f([5, 6, 7, 8], [1, 2**31 - 1]), targets)
  assert statuses(report) == {"iree_llvmcpu": "crash", "tf_eager": "inconclusive"}
  assert report["iree_llvmcpu"].stage == "run"
  assert "SIGSEGV" in report["iree_llvmcpu"].summary
  assert compare(source, lambda m: m.f([5, 6, 7, 8], [1, 3]), targets)


def test_a_compiler_crash_is_no_refusal(artifacts):
  report = check(lambda a, b: a @ b, np.ones((2, 0), np.float32), np.ones((0, 2), np.float32))
  outcome = report["iree_llvmcpu"]
  assert (outcome.status, outcome.stage, outcome.route) == ("crash", "compile", "saved_model")
  assert "SIGFPE" in outcome.summary
  assert "stablehlo.dot" in (artifacts / "build/reproducer__iree_llvmcpu.mlir").read_text()


def test_a_hang_is_a_timeout():
  def steps_to_grow(start):
    x, steps = start, 0
    while x < start + 4:
      x, steps = x + 0.25, steps + 1
    return steps

  report = check(steps_to_grow, np.array(2.0**24), iree_compiler_flags=DEMOTE, run_timeout=2)
  assert [(o.status, o.stage) for o in report.values()] == [("timeout", "run")] * 2
  assert "no answer within 2 s (--run_timeout)" in str(report)


def test_only_the_reference_raises():
  nines, divisors = np.array([9, 9], np.int32), np.array([2, 0], np.int32)
  report = check(lambda a, b: a // b, nines, divisors, targets="iree_llvmcpu,tf_xla")
  assert report.reference.status == "error"
  assert set(statuses(report).values()) == {"inconclusive"}
  assert "division by zero" in str(report)
  assert report["tf_xla"].summary == "returned int32[2] [ 4, -1]"


def test_a_refusal_is_one_line_with_the_rest_in_a_file():
  report = check(lambda x: tf.linalg.eigvalsh(x), np.eye(2, dtype=np.float32), targets="iree_vmvx")
  outcome = report["iree_vmvx"]
  assert (outcome.status, outcome.stage, outcome.route) == ("unsupported", "compile", "xla")
  assert "Eigh" in outcome.summary
  assert "On the SavedModel route: unsupported at" in str(report)
  assert len(str(report)) < 1500
  log = pathlib.Path(outcome.summary.partition("(log: ")[2].rstrip(")"))
  assert "error:" in log.read_text()
  assert "iree-compile" in log.with_name("compile.sh").read_text()


def test_rounding_alone_still_fails():
  generator = np.random.default_rng(0)
  a, b = (generator.standard_normal(shape, np.float32) for shape in ((32, 4096), (4096, 32)))
  assert not check(lambda a, b: a @ b, a, b, targets="iree_llvmcpu")
  values = generator.random(1_000_000, np.float32)
  assert not check(lambda x: tf.reduce_sum(x), values, targets="iree_llvmcpu")


def test_no_worker_is_left_behind():
  RUN.part(worker.Workers).close()
  before = children()
  test_a_crash_at_run_fails_only_its_backend_and_only_this_test()
  commands = [pathlib.Path(f"/proc/{pid}/cmdline").read_text() for pid in children() - before]
  assert len([line for line in commands if "Runtime" in line]) == 1  # Any other is a converter.
  RUN.part(worker.Workers).close()
  assert not children() - before
