"""A spare worker is used only in place of one just like it, and never outlives its parent."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from pyiree_tf_support.backends.workers.launchers import LOCAL
from pyiree_tf_support.backends.workers.spares import SpareWorkers
from pyiree_tf_support.backends.workers.worker import Worker
from pyiree_tf_support.support.errors import BackendError, Stage
from pyiree_tf_support.support.run import RUN
from tests.backends.idle_workers_test import is_running
from tests.backends.workers_test import wait_until


def ask(worker, method, timeout=60):
  """Runs a function of the module that stands for the worker's runtime class."""
  return worker.request("ask", method, {}, timeout=timeout, stage=Stage.RUN)


def children():
  return {child.pid for child in psutil.Process().children()}


@pytest.fixture(autouse=True)
def no_spares_left():
  yield
  RUN.part(SpareWorkers).close()


def start_spare():
  """Returns its process id. It is no fixture, since pytest changes the environment after those."""
  before = children()
  LOCAL.start_spares(1)
  (pid,) = children() - before
  return pid


def pid_of_a_new_worker(environment=None):
  worker = Worker("os", environment)
  try:
    return ask(worker, "getpid")
  finally:
    worker.stop()


def test_a_spare_is_used_once():
  spare = start_spare()
  assert pid_of_a_new_worker() == spare
  assert pid_of_a_new_worker() != spare


@pytest.mark.parametrize("change", ["variable", "import path", "folder", "launch"])
def test_a_spare_of_other_circumstances_is_ended(change, monkeypatch, tmp_path):
  spare = start_spare()
  if change == "variable":
    monkeypatch.setenv("SET_SINCE", "1")
  elif change == "import path":
    monkeypatch.syspath_prepend(tmp_path)
  elif change == "folder":
    monkeypatch.chdir(tmp_path)
  assert pid_of_a_new_worker({"ITS_OWN": "1"} if change == "launch" else None) != spare
  assert spare not in children()


def test_a_spare_that_died_waiting_is_passed_over():
  spare = start_spare()
  os.kill(spare, signal.SIGKILL)
  wait_until(lambda: not is_running(spare))
  assert pid_of_a_new_worker() != spare


@pytest.mark.parametrize(
  ("runtime", "method", "timeout", "message"),
  [("os", "abort", 60, "the worker died of SIGABRT"), ("signal", "pause", 0.2, "timeout at run")],
)
def test_its_crash_or_hang_reads_as_any_workers(runtime, method, timeout, message):
  spare = start_spare()
  with pytest.raises(BackendError, match=message):
    ask(Worker(runtime), method, timeout)
  assert spare not in children()


@pytest.mark.parametrize("ending", ["pass", "os.kill(os.getpid(), 9)"])
def test_the_spares_of_the_command_end_with_it(ending):
  code = f"""
import os, psutil
from pyiree_tf_support.cli import main

main._set_up_process("validate")
print(*[child.pid for child in psutil.Process().children()], flush=True)
{ending}
"""
  pids = subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE).stdout.split()
  assert pids
  wait_until(lambda: not any(is_running(int(pid)) for pid in pids))
