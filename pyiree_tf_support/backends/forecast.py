"""Sending a long trace's calls to a worker before the trace function makes them.

Waiting for a worker takes longer than a small call does. But a trace function gives every backend
the same calls, so the reference's say what is coming. The backend still runs each call, in
order, and an answer is used only for a call with the very same inputs.
"""

from pyiree_tf_support.backends.base import Arrays, Instance
from pyiree_tf_support.backends.workers.program import WorkerInstance
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.values.compare import identical_arrays

TRUSTED_AFTER = 32  # Calls. A trace that feeds its results back has parted from the other by then.
_MAX_CALLS = 256


class Forecast:
  """The calls that a target is expected to get. It ends at the first that is not as expected."""

  def __init__(self, reference: Recording) -> None:
    self._expected = [
      None if step.failure or step._follows_reset else reference.records[id(step)].small_call
      for step in reference.steps
    ]
    self._made = 0
    self._instances: dict[object, WorkerInstance] = {}  # Where each kind of call has gone.

  def count(self) -> None:
    """Takes each call as it is made, since one with bad arguments gets no further."""
    self._made += 1

  def note(self, graph: Graph, inputs: Arrays) -> None:
    """Takes that call's inputs, before it is run."""
    expected = self._expected[self._made - 1] if self._made <= len(self._expected) else None
    if expected and not (expected[0] is graph and identical_arrays(expected[1], inputs)):
      self._expected = []

  def follow(self, instance: Instance, graph: Graph, inputs: Arrays) -> None:
    """Takes a call that has just run and has no state, and sends those like it that come next."""
    if not isinstance(instance, WorkerInstance) or instance.is_ahead:
      return
    self._instances[_kind(graph, inputs)] = instance
    if instance.has_lost_answers:  # Or each call would send them all again.
      self._expected = []
    if self._made < TRUSTED_AFTER:
      return
    calls = []
    for expected in self._expected[self._made : self._made + min(self._made, _MAX_CALLS)]:
      if not expected or self._instances.get(_kind(*expected)) is not instance:
        break
      calls.append((expected[0].entry, expected[1]))
    instance.send_ahead(calls)

  def close(self, wait: bool) -> None:
    """Waits for calls that were never made, so that no other test is blamed for their crash."""
    while self._instances:
      self._instances.popitem()[1].forget_ahead(wait)


def _kind(graph: Graph, inputs: Arrays) -> object:
  return graph, *(array.shape for array in inputs)
