"""Whether each task takes linear time and flat memory, and its intervals hold the true drop.

Run `python -m benchmarks.tasks [TASK ...]`. It exits 1 if a figure is outside its limits.
"""

import argparse
import sys
import time
import tracemalloc

import numpy as np

from benchmarks import task_outputs

# Ten times the samples may take this many times as long.
MOST_TIME_RATIO = 12
# And this many times the memory, but for a task that keeps something of each sample.
MOST_MEMORY_RATIO = 1.5
KEEPS_SAMPLES = ("embedding", "detection")
LEAST_COVERAGE, MOST_COVERAGE = 0.92, 0.98
# The smaller of the two sizes that are timed. It is past the embedding task's number of queries.
TIMED_SAMPLES = 5000
_TIMINGS = 3


def _run(name, count):
  task = task_outputs.scored(name, np.random.default_rng(0), count)
  task.results()
  task.intervals()


def seconds(name, count):
  """Returns the least CPU time of a few runs."""
  times = []
  for _ in range(_TIMINGS):
    start = time.process_time()
    _run(name, count)
    times.append(time.process_time() - start)
  return min(times)


def peak_bytes(name, count):
  tracemalloc.start()
  _run(name, count)
  _, peak = tracemalloc.get_traced_memory()
  tracemalloc.stop()
  return peak


def coverage(name, samples, trials):
  """Returns the share of data sets whose interval holds the true drop, for each drop.

  The true drop is the mean over all the data sets. A larger data set would not do, since neighbours
  get nearer as the samples grow.
  """
  random = np.random.default_rng(0)
  figures, intervals = [], []
  for _ in range(trials):
    task = task_outputs.scored(name, random, samples, batch_size=samples)
    figures.append(task.results())
    intervals.append(task.intervals())
  held = {}
  for drop in intervals[0]:
    true = np.mean([each[drop] for each in figures])
    held[drop] = float(np.mean([each[drop].low <= true <= each[drop].high for each in intervals]))
  return held


def _scales(name):
  sizes = (TIMED_SAMPLES, 10 * TIMED_SAMPLES)
  short, long = (seconds(name, count) for count in sizes)
  small, large = (peak_bytes(name, count) for count in sizes)
  print(
    f"{name}: {short:.3f} s and {long:.3f} s ({long / short:.1f} times); "
    f"{small / 1e6:.2f} MB and {large / 1e6:.2f} MB"
  )
  most_memory = MOST_TIME_RATIO if name in KEEPS_SAMPLES else MOST_MEMORY_RATIO
  return long <= MOST_TIME_RATIO * short and large <= most_memory * small


def _covers(name, samples, trials):
  held = coverage(name, samples, trials)
  print(f"{name}, {samples} samples:", ", ".join(f"{drop} {held[drop]:.1%}" for drop in held))
  return all(LEAST_COVERAGE <= share <= MOST_COVERAGE for share in held.values())


def main():
  parser = argparse.ArgumentParser(description=__doc__)
  parser.add_argument("tasks", nargs="*", default=list(task_outputs.DRAWS))
  parser.add_argument("--trials", type=int, default=1000)
  parser.add_argument("--samples", type=int, nargs="+", default=[50, 300])
  parser.add_argument("--only", choices=["scale", "coverage"])
  given = parser.parse_args()
  passes = []
  for name in given.tasks:
    if given.only != "coverage":
      passes.append(_scales(name))
    if given.only != "scale":
      passes += [_covers(name, samples, given.trials) for samples in given.samples]
  return 0 if all(passes) else 1


if __name__ == "__main__":
  sys.exit(main())
