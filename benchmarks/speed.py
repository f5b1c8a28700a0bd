"""Times this library against its predecessor on iree_llvmcpu, and prints a table.

Usage: speed.py [suite] [mobilenet] [small] [calls] [tensor] [memory] [modules]

With no arguments it runs them all, which takes about ten minutes. It needs Linux and an otherwise
idle machine. Any test that fails in either library stops it.
"""

import compileall
import itertools
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import speed_suite

OURS, PEER = "pyiree_tf_support", "iree.tf.support"
WORKLOAD = pathlib.Path(__file__).absolute().with_name("speed_workload.py")
REPEATS = 3


class Bench:
  def __init__(self, folder):
    self.folder = folder
    self._numbers = itertools.count()

  def fresh(self):
    return self.folder / str(next(self._numbers))

  def run(self, *arguments, cache=None, targets="iree_llvmcpu"):
    """Returns the wall time and the output of one Python process, with fresh artifacts."""
    flags = [f"--target_backends={targets}", f"--artifacts_dir={self.fresh()}"]
    env = {**os.environ, "PYIREE_TF_CACHE_DIR": str(cache or self.fresh())}
    command = [sys.executable, *map(str, arguments), *flags]
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True, env=env, cwd=self.folder)
    if done.returncode:
      sys.exit(f"{command} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return time.perf_counter() - start, done.stdout

  def workload(self, library, name, size, **options):
    return json.loads(self.run(WORKLOAD, library, name, size, **options)[1].splitlines()[-1])

  def seconds(self, library, name, size, repeats=1):
    return statistics.median(self.workload(library, name, size)["seconds"] for _ in range(repeats))


def faster(work, ours, peer, goal):
  measured = f"{peer / ours:.1f}x ({ours:.2f} s against {peer:.2f} s)"
  return work, f"{goal}x faster" if goal > 1 else "no slower", measured, peer / ours >= goal


def at_most(work, ours, base, goal, of):
  measured = f"{ours / base:.2f} times ({ours:.2f} s against {base:.2f} s)"
  return work, f"at most {goal} times {of}", measured, ours / base <= goal


def suite(bench):
  files = speed_suite.write_topics(bench.fresh(), OURS)
  peer = sum(bench.run(path)[0] for path in speed_suite.write_topics(bench.fresh(), PEER))
  cache = bench.fresh()
  cold, warm = (bench.run("-m", "pytest", "-q", *files, cache=cache)[0] for _ in range(2))
  yield faster(f"{len(files)} test files, empty cache", cold, peer, 3)
  yield faster("The same, warm cache", warm, peer, 10)


def mobilenet(bench):
  peer = bench.run(speed_suite.write_mobilenet(bench.fresh(), PEER))[0]
  path, cache = speed_suite.write_mobilenet(bench.fresh(), OURS), bench.fresh()
  _, warm = (bench.run(path, cache=cache)[0] for _ in range(2))
  yield faster("MobileNetV2, warm cache", warm, peer, 3)


def small(bench):
  ours, theirs = (speed_suite.write_topics(bench.fresh(), name)[0] for name in (OURS, PEER))
  rounds = []
  for _ in range(REPEATS):
    cache = bench.fresh()
    runs = ([theirs], [ours], [ours], ["-c", "import tensorflow"])
    rounds.append([bench.run(*arguments, cache=cache)[0] for arguments in runs])
  peer, cold, warm, bare = map(statistics.median, zip(*rounds, strict=True))
  yield at_most("One small file, empty cache", cold, peer, 1.6, "the predecessor's time")
  yield at_most("One small file, warm cache", warm, bare, 1.25, "`import tensorflow`")


def calls(bench):
  ours, peer = (bench.seconds(library, "calls", 2000, REPEATS) for library in (OURS, PEER))
  yield faster("A trace of 2,000 tiny calls", ours, peer, 2)
  yield at_most("20,000 calls", bench.seconds(OURS, "calls", 20000), ours, 12, "the time of 2,000")


def tensor(bench):
  ours = bench.seconds(OURS, "tensor", 16, REPEATS)
  yield faster("One call on a 16 MiB tensor", ours, bench.seconds(PEER, "tensor", 16), 10)
  larger = bench.seconds(OURS, "tensor", 160, REPEATS)
  yield at_most("A 160 MiB tensor", larger, ours, 12, "the time of 16 MiB")


def memory(bench):
  added = bench.workload(OURS, "tensor", 256, targets="iree_llvmcpu,tflite")["added_mib"]
  recorded = 256 * 2 * 3  # An input and an output, on the reference and two targets.
  measured = f"{added / recorded:.2f} times ({added:.0f} MiB added, {recorded} MiB recorded)"
  goal = "at most 3 times the recorded values"
  yield "A 256 MiB tensor on three backends", goal, measured, added <= 3 * recorded


def modules(bench):
  early, late = bench.workload(OURS, "modules", 500).values()
  measured = ", ".join(
    f"{name} {early[key]:.0f} to {late[key]:.0f}"
    for key, name in (("workers", "workers"), ("files", "open files"), ("mib", "MiB"))
  )
  steady = all(late[key] <= early[key] for key in ("workers", "files"))
  yield "From 10 to 500 modules in one process", "no more workers or open files", measured, steady


def main():
  groups = {g.__name__: g for g in (suite, mobilenet, small, calls, tensor, memory, modules)}
  if unknown := set(sys.argv[1:]) - set(groups):
    sys.exit(f"Unknown: {', '.join(unknown)}\n\n{__doc__}")
  # Installing a package does this, as it did for the predecessor. A checkout may lack it.
  compileall.compile_dir(WORKLOAD.parent.parent / OURS, quiet=1)
  print("| Work | Goal | Measured | Met |\n|---|---|---|---|")
  for name in sys.argv[1:] or groups:
    with tempfile.TemporaryDirectory() as folder:
      for work, goal, measured, met in groups[name](Bench(pathlib.Path(folder))):
        print(f"| {work} | {goal} | {measured} | {'yes' if met else 'no'} |", flush=True)


if __name__ == "__main__":
  main()
