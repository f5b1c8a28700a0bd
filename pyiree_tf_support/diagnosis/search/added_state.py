"""Finding a compiled program that remembers its earlier calls, when the model does not."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pyiree_tf_support.backends.base import Session
from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.diagnosis.history import Output, TracedCall
from pyiree_tf_support.diagnosis.rounding.noise import distance
from pyiree_tf_support.traces.recording import CallRecord


def calls_that_show_it(
  call: TracedCall, calls: Sequence[TracedCall], new_session: Callable[[], Session]
) -> list[TracedCall] | None:
  """Returns calls that end with `call`, if it is right only without calls that change nothing."""
  needed, earlier = history.leading_to(call, calls), history.before(call, calls)
  idle = [each for each in earlier if not each.written]
  if not idle:
    return None
  output = call.differing[0]

  def result(sequence: Sequence[TracedCall]) -> np.ndarray:
    session = new_session()
    for each in sequence:
      outputs = session.call(each.graph, each.inputs, CallRecord())
    return outputs[output.position]

  alone = result(needed)
  # A result that varies by itself, as from uninitialised memory, is another kind of fault.
  if _is_wrong(alone, output) or distance(result(needed), alone).any():
    return None
  latest = next((each for each in reversed(idle) if each.graph is call.graph), idle[-1])
  for kept in ([latest], idle):
    sequence = [*(each for each in earlier if each.written or each in kept), call]
    if _is_wrong(result(sequence), output):
      return sequence
  return None


def _is_wrong(actual: np.ndarray, output: Output) -> bool:
  return bool(dataclasses.replace(output, actual=actual).differs.any())
