"""Traces made from plain Python methods, so that these tests need no TensorFlow."""

import pytest

from pyiree_tf_support.traces.recording import Recording, TracedModule
from pyiree_tf_support.traces.trace import Trace


class PlainRunner:
  """The part of a backend's runner that recording uses. `echo` returns its first argument."""

  def __init__(self, rtol=None, atol=None, **methods):
    self.methods = {"echo": lambda value=None, *_, **__: value, **methods}
    self._tolerance = (rtol, atol)

  def trace_fields(self):
    names = {"module_name": "Plain", "backend_name": "plain", "backend_id": "plain_0"}
    return {**names, "backend_tolerance": self._tolerance}

  def has_method(self, name):
    return name in self.methods

  def invoke(self, method, args, kwargs, record):
    return self.methods[method](*args, **kwargs)

  def compile_facts(self):
    return None, None


def _record(function, reference_errors=None, **options):
  runner = PlainRunner(**options)
  trace = Trace(runner, function)
  function(TracedModule(runner, trace, _recording=Recording(runner, trace, reference_errors)))
  return trace


@pytest.fixture(scope="session")
def record():
  """Runs a trace function on a `PlainRunner` made from the keywords, and returns the trace."""
  return _record
