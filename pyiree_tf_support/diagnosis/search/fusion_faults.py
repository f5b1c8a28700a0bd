"""Faults that show only when ops are compiled together: fused, or in the whole module."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph.dataflow import Contents, Dataflow
from pyiree_tf_support.diagnosis.graph.replay import Replay, Values
from pyiree_tf_support.diagnosis.rounding import noisy_replays
from pyiree_tf_support.diagnosis.rounding.measures import PerElement, distance, magnitude
from pyiree_tf_support.diagnosis.search import shrinking
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue

# An error is a fault only beyond this many times that of a run that is known to be sound.
_MARGIN = 4
# Where the ops were not seen to be right, an error of this share of the result is no fault yet.
_UNCHECKED_SHARE = 0.1


def with_rounding_limits(
  program: Dataflow, inputs: Sequence[Contents], outputs: Arrays, budget: Budget
) -> list[WrongValue]:
  """Pairs each output with its float64 value and a limit that rounding cannot pass.

  An output is wrong only if `is_wrong` then says so. The limit allows for amplified rounding noise,
  and for a few times the error that TensorFlow itself makes.
  """
  envelopes = noisy_replays.envelopes(program, inputs, budget, noisy_replays.AMPLIFIED)
  sound = Replay(budget).run(program, inputs)
  found = []
  for position, (envelope, tensorflows) in enumerate(zip(envelopes, sound, strict=True)):
    limit = envelope.limit(tensorflows.dtype) + _MARGIN * distance(tensorflows, envelope.exact)
    found.append(WrongValue(position, outputs[position], envelope.exact, limit, tensorflows.dtype))
  return found


def with_wider_limit(wrong: WrongValue, stepped: np.ndarray | None) -> WrongValue:
  """Returns `wrong` with a wider limit, to allow for the backend's way of rounding each op.

  `stepped` is the backend's result when its ops were checked one by one and found right, so a few
  times its error is allowed. None means that there is no such run, and a float is then allowed a
  fixed share of its size.
  """
  more: PerElement = 0
  if stepped is not None:
    more = _MARGIN * distance(stepped, wrong.expected)
  elif wrong.expected.dtype.kind in "fc":
    more = magnitude(wrong.expected) * _UNCHECKED_SHARE
  return dataclasses.replace(wrong, limit=wrong.limit + more)


def smallest(target: Target, program: Dataflow, inputs: Sequence[Contents]) -> Evidence | None:
  """Returns the fewest ops found that give a wrong value, or None if the call is right alone."""
  values = dict(zip(program.inputs, inputs, strict=True))
  return shrinking.shrink(program, values, functools.partial(_test, target), target.budget)


def _test(target: Target, program: Dataflow, values: Values) -> Evidence | None:
  """Runs a fragment on the backend, and returns evidence if an output is beyond rounding."""
  attempt = target.attempt(program, values)
  if attempt.failure:  # That is another bug than the wrong value which is looked for.
    return None
  inputs = [values[value] for value in program.inputs]
  for wrong in with_rounding_limits(program, inputs, attempt.outputs, target.budget):
    if wrong.is_wrong:
      return _with_culprit(Evidence(attempt, list(program.nodes), wrong), values)
  return None


def _with_culprit(evidence: Evidence, values: Values) -> Evidence:
  """Returns the evidence with a culprit, if it has only one op apart from reads of variables.

  Such an op may have seemed right before, since it is wrong only with its weights built in.
  """
  ops = [node for node in evidence.nodes or () if node.type != "ReadVariableOp"]
  if len(ops) != 1:
    return evidence
  (op,) = ops
  # A loop or a branch is many ops, and an assignment may only be out of order. An op whose inputs
  # are not known cannot be shown.
  if op.bodies or op.written or not all(value in values for value in op.inputs):
    return evidence
  return dataclasses.replace(evidence, culprit=op, inputs=[values[value] for value in op.inputs])
