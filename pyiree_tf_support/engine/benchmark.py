"""Timing each call of a trace, on a copy of the module, so that the trace stays as it was."""

import os
import statistics
import time
from collections.abc import Sequence

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import summarize_exception
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall, describe_call
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.traces.trace import Trace

_WARM_UP = 2
_LEAST, _MOST = 5, 100
_SECONDS_PER_CALL = 0.5


def measure(runner: Runner, trace: Trace, steps: Sequence[ModuleCall], outcome: Outcome) -> None:
  """Repeats the calls up to the first that failed, and notes their times in trace and outcome."""
  runner, threads = runner.fresh(), _threads()
  job = runner.executable.job
  positions = {id(call): index for index, call in enumerate(trace.calls)}
  trace.benchmark_seconds = {}
  try:
    job.threads = threads
    outcome.timing_setup = runner.backend.timing_setup(job.settings, threads)
    for call in steps:
      if call.failure:
        return
      if call._follows_reset:
        runner.reinitialize()
      if (index := positions.get(id(call))) is None or call.method == READ_VARIABLES:
        runner.invoke(call.method, call.inputs, call.kwargs, CallRecord())
        continue
      samples = trace.benchmark_seconds[index] = time_call(runner, call)
      low, median, high = statistics.quantiles(samples, n=4)
      name = f"{index + 1}. {describe_call(call)}"
      outcome.timings.append({"index": index, "call": name, "median": median, "spread": high - low})
  except Exception as error:
    outcome.notes.append(f"timing stopped early: {summarize_exception(error)}")
  finally:
    job.threads = None


def _threads() -> int:
  """As many as TensorFlow takes in any process. Its pool is the one that cannot be resized."""
  chosen = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
  return chosen.isdecimal() and int(chosen) or toolchain.cores()


def time_call(runner: Runner, call: ModuleCall, repeats: int | None = None) -> list[float]:
  """Returns the times of repeats from one state. It leaves the state as one call would."""
  session = runner.session
  state = session.read_state()
  deadline = time.monotonic() + _SECONDS_PER_CALL
  samples: list[float] = []
  while len(samples) < _WARM_UP + (repeats or _MOST):
    if not repeats and len(samples) >= _WARM_UP + _LEAST and time.monotonic() > deadline:
      break
    session.write_state(state)
    record = CallRecord()
    runner.invoke(call.method, call.inputs, call.kwargs, record)
    samples.append(record.seconds or 0.0)
  return samples[_WARM_UP:]
