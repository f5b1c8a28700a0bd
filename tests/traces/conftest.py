"""Traces made from plain Python methods, so that these tests need no TensorFlow."""

import types

import pytest

from pyiree_tf_support.traces.recording import Recorder, TracedModule
from pyiree_tf_support.traces.trace import Trace


class PlainModule:
  """The part of a compiled module that recording uses. `echo` returns its first argument."""

  module_name = "Plain"

  def __init__(self, rtol=None, atol=None, **methods):
    self.methods = {"echo": lambda value=None, *_, **__: value, **methods}
    self.backend_info = types.SimpleNamespace(
      backend_name="plain", backend_id="plain_0", driver=None, rtol=rtol, atol=atol
    )

  def iree_serializable(self):
    return False

  def tflite_serializable(self):
    return False

  def _has_method(self, name):
    return name in self.methods

  def _invoke(self, method, args, kwargs, record):
    return self.methods[method](*args, **kwargs)

  def _compile_facts(self):
    return None, None


def _record(function, reference_errors=None, **options):
  module = PlainModule(**options)
  trace = Trace(module, function)
  function(TracedModule(module, trace, _recorder=Recorder(module, trace, reference_errors)))
  return trace


@pytest.fixture(scope="session")
def record():
  """Runs a trace function on a `PlainModule` made from the keywords, and returns the trace."""
  return _record
