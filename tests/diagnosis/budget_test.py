"""A diagnosis keeps to its limits, and never changes the test's result."""

import contextlib
import os
import subprocess
import sys
import types

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.seeded_faults import Fault, faulty, scaled
from pyiree_tf_support.diagnosis import budget
from pyiree_tf_support.diagnosis.rounding import op_checks
from pyiree_tf_support.module_utils import LiteRtBackend, TensorFlowBackend

pytestmark = pytest.mark.usefixtures("without_tensorflow_reproducers")
X = np.linspace(1, 2, 8, dtype=np.float32)
ROUNDS_UP = Fault("root", lambda op, x: tf.math.nextafter(op(x), np.inf))


def function(x):
  return tf.sqrt(x, name="root")


def test_can_be_turned_off(call_once):
  outcome = call_once(function, [X], faulty(TensorFlowBackend(), scaled("root")), diagnose=False)
  assert (outcome.status, outcome.diagnosis) == ("mismatch", None)


@pytest.mark.parametrize(
  "size, limit, flag",
  [
    (8, {"diagnosis_timeout": 1e-9}, "--diagnosis_timeout"),
    (1 << 20, {"diagnosis_memory_mb": 1}, "--diagnosis_memory_mb"),
  ],
)
def test_a_spent_budget_accepts_nothing(call_once, size, limit, flag):
  backend, x = faulty(TensorFlowBackend(), ROUNDS_UP), np.resize(X, size)
  assert call_once(function, [x], backend, 0, accept_rounding=True)
  outcome = call_once(function, [x], backend, 0, accept_rounding=True, **limit)
  assert not outcome
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "undetermined")
  assert flag in outcome.diagnosis.reason


def test_a_graph_larger_than_the_memory_limit_is_checked_in_parts(call_once):
  def chain(x):
    for _ in range(24):
      x = x * 1.01
    return function(x)

  backend, x = faulty(LiteRtBackend(), scaled("root")), np.resize(X, 1 << 16)
  assert call_once(chain, [x], backend, diagnosis_memory_mb=12).diagnosis.op_name == "root"


def test_its_own_failure_leaves_the_result_as_it_was(call_once, monkeypatch):
  monkeypatch.setattr(op_checks, "check", lambda *arguments: 1 / 0)
  backend = faulty(LiteRtBackend(), scaled("root"))
  outcome = call_once(function, [X], backend, accept_rounding=True)
  assert not outcome
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "undetermined")
  assert "ZeroDivisionError" in outcome.diagnosis.reason


def test_leaves_the_users_variables_and_generators_alone(compare):
  module = tf.Module()
  module.total = tf.Variable(X)
  module.f = tf.function(lambda: module.total.assign_add(function(X)), input_signature=[])
  backend, draws = faulty(LiteRtBackend(), scaled("root")), []
  for diagnose in (False, True):
    outcome = compare(module, lambda m: m.f(), backend, diagnose=diagnose)
    draws.append(np.random.random())
  assert outcome.diagnosis.op_name == "root"
  assert draws[0] == draws[1]
  np.testing.assert_array_equal(module.total.numpy(), X)


def test_shows_progress_while_a_step_blocks(monkeypatch):
  monkeypatch.setattr(budget, "_QUIET_SECONDS", 0)
  reader, writer = (os.fdopen(*end) for end in zip(os.pipe(), "rw", strict=True))
  spending = budget.Budget(60, 1, "iree_llvmcpu")
  spending.begin("checking each op")
  with reader, writer, contextlib.redirect_stderr(writer), spending.showing_progress():
    assert reader.readline().startswith("Diagnosing iree_llvmcpu: checking each op (")


def test_a_quick_diagnosis_prints_nothing(capsys):
  with budget.Budget(60, 1).showing_progress():
    pass
  assert not capsys.readouterr().err


def test_waiting_is_no_work_until_the_backstop(monkeypatch):
  clock = types.SimpleNamespace(now=0.0, work=0.0)
  monkeypatch.setattr(budget, "time", types.SimpleNamespace(monotonic=lambda: clock.now))
  monkeypatch.setattr(budget, "_processor_seconds", lambda: clock.work)
  for now, work, is_spent in ((50, 9, False), (50, 11, True), (9, 30, False), (101, 1, True)):
    clock.now = clock.work = 0.0
    spending = budget.Budget(10, 1)
    clock.now, clock.work = now, work
    with pytest.raises(budget.OverBudget) if is_spent else contextlib.nullcontext():
      spending.check()


def test_the_work_of_other_processes_counts():
  before = budget._processor_seconds()
  spin = "import time\nwhile time.process_time() < 0.3: pass"
  subprocess.run([sys.executable, "-c", spin], check=True)
  assert budget._processor_seconds() - before >= 0.28


@pytest.mark.parametrize(("limit", "verdict"), [(21, "undetermined"), (23, "fault")])
def test_the_memory_limit_counts_the_copies_that_judging_a_tensor_takes(call_once, limit, verdict):
  backend, x = faulty(TensorFlowBackend(), scaled("root")), np.resize(X, 1 << 17)
  assert call_once(function, [x], backend, diagnosis_memory_mb=limit).diagnosis.verdict == verdict
