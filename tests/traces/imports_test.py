"""A saved trace opens and compares on a machine without TensorFlow or IREE."""

import pathlib
import subprocess
import sys

_SCRIPT = """
import importlib, pkgutil, sys
from pyiree_tf_support import traces, values

for package in (values, traces):
  for module in pkgutil.iter_modules(package.__path__, package.__name__ + "."):
    importlib.import_module(module.name)
trace = traces.trace.Trace.load(sys.argv[1])
assert trace.compare_traces(trace, trace)
print(*sys.modules)
"""


def test_values_and_traces_load_no_backend():
  sample = pathlib.Path(__file__).parents[1] / "samples/trace_format_1"
  loaded = subprocess.check_output([sys.executable, "-c", _SCRIPT, sample], text=True).split()
  assert "pyiree_tf_support.values.generators" in loaded
  assert not {"tensorflow", "keras", "iree", "ai_edge_litert"} & set(loaded)
