"""One timed comparison, in a process of its own. `speed.py` runs this for either library.

Usage: speed_workload.py LIBRARY WORKLOAD SIZE [flags]
"""

import importlib
import json
import os
import pathlib
import sys
import time

import numpy as np
import tensorflow as tf
from absl import flags

library, workload, size = sys.argv[1], sys.argv[2], int(sys.argv[3])
tf_test_utils = importlib.import_module(f"{library}.tf_test_utils")
flags.FLAGS([sys.argv[0], *sys.argv[4:]])


class Case(tf_test_utils.TracedModuleTestCase):
  def runTest(self):
    pass


def adder(length, offset=1.0):
  class Adder(tf.Module):
    @tf.function(input_signature=[tf.TensorSpec([length])])
    def add(self, x):
      return x + offset

  return Adder


def compare(function, modules):
  start = time.perf_counter()
  Case().compare_backends(function, modules)
  return time.perf_counter() - start


def processes():
  tasks = pathlib.Path("/proc/self/task").glob("*/children")
  return [os.getpid(), *(int(pid) for path in tasks for pid in path.read_text().split())]


def memory_mib(field):
  """Sums a field of /proc/<pid>/status over this process and its workers."""
  lines = (pathlib.Path(f"/proc/{pid}/status").read_text().splitlines() for pid in processes())
  return sum(int(line.split()[1]) for each in lines for line in each if field in line) / 1024


def calls():
  modules, x = tf_test_utils.compile_tf_module(adder(4)), np.ones(4, np.float32)
  compare(lambda module: module.add(x), modules)  # Compiling is not what is measured.

  def many(module):
    for _ in range(size):
      module.add(x)

  return {"seconds": compare(many, modules)}


def tensor():
  class Large(adder(size << 18)):
    @tf.function(input_signature=[])
    def warm_up(self):
      return tf.constant(1.0)

  modules = tf_test_utils.compile_tf_module(Large)
  compare(lambda module: module.warm_up(), modules)
  x = np.random.default_rng(0).random(size << 18, np.float32)
  before = memory_mib("VmRSS")
  for pid in processes():
    pathlib.Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak.

  def once(module):
    module.add(x)

  seconds = compare(once, modules)
  # Each process's own peak: the sum is an upper bound, since they need not peak together.
  return {"seconds": seconds, "added_mib": memory_mib("VmHWM") - before}


def modules():
  counts = []
  for number in range(size):
    compare(lambda m: m.add([1.0] * 4), tf_test_utils.compile_tf_module(adder(4, number)))
    if number in (9, size - 1):
      files = sum(len(os.listdir(f"/proc/{pid}/fd")) for pid in processes())
      counts.append({"workers": len(processes()) - 1, "files": files, "mib": memory_mib("VmRSS")})
  return {"early": counts[0], "late": counts[-1]}


print(json.dumps({"calls": calls, "tensor": tensor, "modules": modules}[workload]()))
