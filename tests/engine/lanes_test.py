"""Sharing the samples among lanes changes no figure, and keeps devices and state safe."""

import dataclasses
import threading
import time

import numpy as np
import pytest

from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.engine.validation import lanes, sharing
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.engine.validation.validator import Interrupted
from pyiree_tf_support.support import machine
from pyiree_tf_support.support.errors import UsageError
from tests.engine.numpy_references import FunctionReference, detect, run, with_noise

X = np.random.default_rng(1).standard_normal((2000, 6))


@dataclasses.dataclass
class Watch:
  """What all the copies of some targets have done."""

  lanes: set = dataclasses.field(default_factory=set)
  running: set = dataclasses.field(default_factory=set)
  most_at_once: int = 0


class Copyable(ValidationTarget):
  """A target whose `load()` gives a function with a state of its own."""

  def __init__(self, load, watch, name="file", takes_one_core=True):
    self.id = name
    self.traits = TargetTraits(runs_apart=True, takes_one_core=takes_one_core)
    self._load, self._watch = load, watch
    self.reset()

  def reset(self):
    self._function = self._load()

  def copy_for(self, lane):
    return type(self)(self._load, self._watch, self.id, self.traits.takes_one_core)

  def answer(self, call):
    watch = self._watch
    if call.samples.indices[0] >= 64:  # An earlier call may be only a copy's trial.
      watch.lanes.add(self)
    watch.running.add(self)
    watch.most_at_once = max(watch.most_at_once, len(watch.running))
    time.sleep(0.001 * (call.samples.indices[0] // 32 % 3))  # So that answers come out of order.
    watch.running.remove(self)
    return TargetAnswer({"output": self._function(*call.inputs)})


def noisy():
  return with_noise(0.01)


def running_sum():
  total = np.zeros(4, np.float32)

  def step(x):
    for row in detect(x):
      total[:] += row
    return detect(x) + total

  return step


@pytest.fixture
def lanes_always_pay(monkeypatch):
  monkeypatch.setattr(sharing, "_WAIT_BETWEEN_CHOICES", 0)
  monkeypatch.setattr(sharing, "_WAIT_WORTH_A_LANE", 0)
  monkeypatch.setattr(machine, "cores", lambda: 3)


def test_the_figures_are_the_same_bit_for_bit():
  outcomes, threads_before = [], set(threading.enumerate())
  for jobs in (1, 2, 5):
    watch = Watch()
    outcomes.append(run(Copyable(noisy, watch), dataset=X, jobs=jobs)["file"])
    assert len(watch.lanes) == jobs and watch.most_at_once <= jobs
  assert outcomes[0].metrics["output"]["samples"] == len(X) and outcomes[0].worst_samples
  assert outcomes[0] == outcomes[1] == outcomes[2]
  assert "validation" not in {each.name for each in set(threading.enumerate()) - threads_before}


@pytest.mark.parametrize("jobs", [1, 4])
def test_the_first_failure_is_the_one_told_even_if_a_later_sample_is_unreadable(jobs):
  def refuse_two(x):
    for row in (700, 740):
      if (x == np.float32(X[row])).all(axis=1).any():
        raise ValueError(f"row {row}")
    return detect(x)

  samples = [*X[:770], np.zeros(5)]
  outcome = run(Copyable(lambda: refuse_two, Watch()), dataset=samples, jobs=jobs)["file"]
  assert "row 700" in outcome.summary and "#672 to #703" in outcome.details[0]
  assert outcome.metrics["output"]["samples"] == 672
  with pytest.raises(UsageError, match="Sample 770 is"):
    run(Copyable(noisy, Watch()), dataset=samples, jobs=jobs)


def test_state_keeps_its_order_unless_the_app_resets_it():
  class Stateful(FunctionReference):
    def reset(self):
      self._function = running_sum()

  for resets, lane_count in ((False, 1), (True, 3)):
    watch = Watch()
    options = {"dataset": X[:100], "jobs": 3, "reset_state": resets}
    report = run(Copyable(running_sum, watch), reference=Stateful(running_sum()), **options)
    assert report["file"].metrics["output"]["max_error"] == 0
    assert len(watch.lanes) == lane_count


def test_state_that_silence_hides_gets_no_second_lane():
  samples = np.concatenate([np.zeros((200, 6)), X[:600]])
  alone, shared = (run(Copyable(running_sum, Watch()), dataset=samples, jobs=n) for n in (1, 3))
  assert not shared and shared["file"] == alone["file"]
  assert "since a further worker gave another answer to the same samples" in str(shared)


def test_a_file_that_is_known_to_write_state_is_not_copied():
  class Writes(Copyable):
    def writes_state(self):
      return True

  watch = Watch()
  assert run(Writes(noisy, watch), dataset=X, jobs=3) and len(watch.lanes) == 1


def test_a_device_that_opens_only_once_is_not_blamed():
  def busy(x):
    raise RuntimeError("the device is busy")

  loads = iter([noisy(), busy])
  report = run(Copyable(lambda: next(loads), Watch()), dataset=X, jobs=2)
  assert report and report["file"].metrics["output"]["samples"] == len(X)
  assert "a further worker failed: RuntimeError: the device is busy" in str(report)


@pytest.mark.parametrize(("jobs", "at_once"), [(None, 1), (2, 2)])
def test_devices_take_turns_unless_jobs_are_asked_for(lanes_always_pay, jobs, at_once):
  watch = Watch()
  targets = [Copyable(noisy, watch, name, takes_one_core=False) for name in ("one", "two")]
  assert run(*targets, dataset=X, jobs=jobs)
  assert (watch.most_at_once, len(watch.lanes)) == (at_once, 2 * at_once)


@pytest.mark.parametrize(("room", "lane_count"), [(100, 3), (1, 1)])
def test_by_default_the_cores_are_filled_if_there_is_memory(
  lanes_always_pay, monkeypatch, room, lane_count
):
  monkeypatch.setattr(machine, "room_for_workers", lambda: room)
  watch = Watch()
  assert run(Copyable(noisy, watch), dataset=X) and len(watch.lanes) == lane_count


def test_by_default_a_short_run_starts_no_further_worker(lanes_always_pay, monkeypatch):
  monkeypatch.setattr(sharing, "_WAIT_WORTH_A_LANE", 1e6)
  watch = Watch()
  assert run(Copyable(noisy, watch), dataset=X) and len(watch.lanes) == 1


def test_ctrl_c_keeps_the_figures_so_far_and_waits_for_no_file_that_hangs(monkeypatch):
  monkeypatch.setattr(lanes, "_GRACE_SECONDS", 0.5)
  released = threading.Event()

  class Hangs(Copyable):
    def answer(self, call):
      if call.samples.indices[0] == 96:
        released.wait()
      return super().answer(call)

  def samples():
    yield from X[:130]
    raise KeyboardInterrupt

  with pytest.raises(Interrupted) as raised:
    run(Hangs(noisy, Watch()), dataset=samples(), jobs=1)
  released.set()
  assert not raised.value.report
  assert raised.value.report["file"].metrics["output"]["samples"] in (64, 96)


@pytest.mark.parametrize("jobs", [0, -1, 129, 1.5, "2"])
def test_a_bad_number_of_jobs_is_refused(jobs):
  with pytest.raises(UsageError, match="whole number from 1 to 128"):
    run(Copyable(noisy, Watch()), jobs=jobs)
