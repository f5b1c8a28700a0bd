"""A long trace's calls are sent to the worker ahead, and are judged as if they had not been."""

import concurrent.futures
import contextlib
import time

import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils
from pyiree_tf_support.backends.forecast import TRUSTED_AFTER
from pyiree_tf_support.backends.workers.worker import Worker
from pyiree_tf_support.engine.report_store import LONG_TRACE
from tests.faulty_runtimes import DRIFTS, EXITS, HANGS, RAISES, SLOW, WRONG, Moody, with_runtime
from tests.harness import compare, module_of, statuses

CALLS = LONG_TRACE + 1
DOUBLE = module_of(lambda x: x * 2, tf.TensorSpec([]))
MoodyBackend = with_runtime(module_utils.IreeBackend, Moody)

module_utils.register_backend("moody", MoodyBackend("vmvx"), by_default=False)


@pytest.fixture
def sent(monkeypatch):
  """The number of calls in each batch that is sent ahead."""
  counts, send = [], Worker.send_ahead

  def counted(worker, action, requests, *rest):
    counts.append(len(requests))
    send(worker, action, requests, *rest)

  monkeypatch.setattr(Worker, "send_ahead", counted)
  return counts


def calling(*special, at=150, count=CALLS):
  inputs = [float(i) for i in range(count)]
  inputs[at : at + len(special)] = special
  return lambda module: [module.f(x) for x in inputs]


@pytest.mark.parametrize("backend", ["iree_llvmcpu", "tflite", "tf_xla"])
def test_only_a_long_trace_is_sent_ahead(sent, backend):
  assert compare(DOUBLE, calling(count=LONG_TRACE), backend) and not sent
  assert compare(DOUBLE, calling(), backend)[backend].values_compared == CALLS
  assert sent[0] == TRUSTED_AFTER and sum(sent) == CALLS - TRUSTED_AFTER


@pytest.mark.parametrize(
  ("x", "status"), [(WRONG, "mismatch"), (EXITS, "crash"), (HANGS, "timeout"), (RAISES, "error")]
)
def test_a_fault_is_laid_at_its_own_call(sent, x, status):
  outcome = compare(DOUBLE, calling(x), "moody", run_timeout=2)["moody"]
  assert (outcome.status, outcome.call) == (status, 150) and sent
  assert "ahead" not in (outcome.summary or "")
  assert compare(DOUBLE, calling(), "moody")


def test_an_answer_is_used_only_for_the_very_inputs_that_it_is_for(sent):
  results = []

  def feeds_back(module):
    calling(count=150)(module)
    fed = module.f(DRIFTS)
    results.append((2 * fed, module.f(fed)))
    calling(count=100)(module)

  assert compare(DOUBLE, feeds_back, "moody")
  (_, on_tf), (expected, got) = results
  assert got == expected != on_tf and sum(sent) < 252


def test_a_crash_in_a_call_that_was_only_foreseen_says_so():
  def parts_before_it(module):
    calling(count=150)(module)
    module.f(module.f(DRIFTS))
    calling(EXITS, at=5, count=100)(module)

  outcome = compare(DOUBLE, parts_before_it, "moody")["moody"]
  assert (outcome.status, outcome.call) == ("crash", 151)
  assert "in a call of the reference's that was sent ahead of this one" in outcome.summary


def test_the_next_test_is_not_blamed_for_a_call_that_was_never_made():
  def stops_early(module):
    calling(count=150)(module)
    assert module.f(DRIFTS) == 2 * DRIFTS
    calling(HANGS, at=5, count=100)(module)

  assert statuses(compare(DOUBLE, stops_early, "moody", run_timeout=2)) == {"moody": "inconclusive"}
  assert compare(DOUBLE, calling(count=3), "moody", run_timeout=2)


def test_a_call_that_is_too_slow_times_out_although_nobody_had_to_wait_for_it():
  def dawdles(module):
    calling(count=150)(module)
    time.sleep(1.5)
    calling(SLOW, at=0, count=60)(module)

  outcome = compare(DOUBLE, dawdles, "moody", run_timeout=1)["moody"]
  assert (outcome.status, outcome.call) == ("timeout", 150)


def test_a_trace_function_may_call_from_several_threads(sent):
  def threaded(module):
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
      list(pool.map(module.f, [1.0] * 600))

  assert compare(DOUBLE, threaded, "iree_vmvx", run_timeout=10) and sent


def test_calls_are_not_sent_again_and_again_when_another_module_shares_the_worker(sent):
  other = module_utils.BackendInfo("moody").compile_from_class(DOUBLE)
  assert compare(DOUBLE, lambda m: [m.f(other.f(float(i))) for i in range(CALLS)], "moody")
  assert sent == [TRUSTED_AFTER]


def test_a_bad_call_that_is_caught_does_not_shift_those_after_it(sent):
  def errs_once(module):
    calling(count=100)(module)
    with contextlib.suppress(ValueError, TypeError):
      module.f([1.0, 2.0])
    calling(count=110)(module)

  assert compare(DOUBLE, errs_once, "moody") and sum(sent) == 210 - TRUSTED_AFTER - 1


class Counter(tf.Module):
  def __init__(self):
    self.total = tf.Variable(0.0)

  @tf.function(input_signature=[tf.TensorSpec([])])
  def add(self, x):
    return self.total.assign_add(x)

  @tf.function(input_signature=[tf.TensorSpec([])])
  def f(self, x):
    return x * 2


def test_calls_with_state_wait_their_turn_and_so_does_a_reset(sent):
  def mixed(module):
    for _ in range(2):
      calling(count=60)(module)
      for _ in range(50):
        module.add(1.0)
      module.reinitialize()

  assert compare(Counter, mixed)
  assert sent == [60 - TRUSTED_AFTER, 59]
