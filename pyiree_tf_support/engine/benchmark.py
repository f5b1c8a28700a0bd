"""Timing each call of a trace, on a copy of the module, so that the trace stays as it was."""

import os
import statistics
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.reports.comparison_facts import TimingStopped
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.errors import summarize_exception
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall, describe_call
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.traces.trace import Trace

if TYPE_CHECKING:  # It loads TensorFlow.
  from pyiree_tf_support.backends.runner import Runner

_WARM_UP = 2  # Repeats that are not counted, since the first ones fill caches and allocate.
_MIN_REPEATS = 5  # However slow the call is. Fewer would give no quartiles worth showing.
_MAX_REPEATS = 100  # However quick it is, so that a trace of many tiny calls ends soon.
_SECONDS_PER_CALL = 0.5  # Between those two, a call is repeated for this long.


def measure(runner: "Runner", trace: Trace, steps: Sequence[ModuleCall], outcome: Outcome) -> None:
  """Repeats the calls up to the first that failed, and notes their times in trace and outcome.

  Args:
    steps: The calls of the trace, and the unrecorded ones between them, which change the state.
  """
  runner = runner.fresh()
  job = runner.executable.job
  threads = thread_count()
  index_in_trace = {id(call): index for index, call in enumerate(trace.calls)}
  trace.benchmark_seconds = {}
  try:
    job.threads = threads
    outcome.timing_setup = runner.backend.timing_setup(job.settings, threads)
    for call in steps:
      if call.failure:
        return
      if call._follows_reset:
        runner.reinitialize()
      index = index_in_trace.get(id(call))
      if index is None or call.method == READ_VARIABLES:
        runner.invoke(call.method, call.inputs, call.kwargs, CallRecord())  # Made, but not timed.
        continue
      add_timing(trace, outcome, index, time_call(runner, call))
  except Exception as error:
    outcome.notes.append(sentence(TimingStopped(summarize_exception(error))))
  finally:
    job.threads = None


def add_timing(trace: Trace, outcome: Outcome, index: int, samples: list[float]) -> None:
  """Notes in a trace and its outcome the seconds that the repeats of one call took."""
  if trace.benchmark_seconds is None:
    trace.benchmark_seconds = {}
  trace.benchmark_seconds[index] = samples
  low, median, high = statistics.quantiles(samples, n=4)
  name = f"{index + 1}. {describe_call(trace.calls[index])}"
  outcome.timings.append({"index": index, "call": name, "median": median, "spread": high - low})


def thread_count() -> int:
  """Returns how many threads to time each backend on.

  Times are comparable only on equal threads. TensorFlow's pool cannot be resized once it has
  started, so the others get its size.
  """
  chosen = os.environ.get("TF_NUM_INTRAOP_THREADS", "")
  if chosen.isdecimal() and int(chosen) > 0:
    return int(chosen)
  return toolchain.cores()


def time_call(runner: "Runner", call: ModuleCall, repeats: int | None = None) -> list[float]:
  """Repeats a call, each time from the same state, and returns the seconds of each repeat.

  Afterwards the state is as one call would have left it. With no `repeats`, time decides how
  many.
  """
  session = runner.session
  state = session.read_state()

  def time_once() -> float:
    session.write_state(state)
    record = CallRecord()
    runner.invoke(call.method, call.inputs, call.kwargs, record)
    return record.seconds or 0.0

  return repeated(time_once, repeats)


def repeated(time_once: Callable[[], float], repeats: int | None = None) -> list[float]:
  """Warms a call up, and returns the seconds of each further repeat."""
  deadline = time.monotonic() + _SECONDS_PER_CALL
  for _ in range(_WARM_UP):
    time_once()
  if repeats:
    return [time_once() for _ in range(repeats)]
  samples = [time_once() for _ in range(_MIN_REPEATS)]
  while len(samples) < _MAX_REPEATS and time.monotonic() <= deadline:
    samples.append(time_once())
  return samples
