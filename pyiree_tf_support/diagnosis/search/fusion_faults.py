"""Faults that show only when ops are compiled together: fused, or in the whole module."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.base import Arrays
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow
from pyiree_tf_support.diagnosis.graph.replay import Replay, Values
from pyiree_tf_support.diagnosis.rounding import error_model, noise
from pyiree_tf_support.diagnosis.search import shrinking
from pyiree_tf_support.diagnosis.search.evidence import Evidence, WrongValue
from pyiree_tf_support.diagnosis.search.target import Target

# No error is a fault while a run that is known to be sound comes within this factor of it.
MARGIN = 4


def wrong_values(
  program: Dataflow, inputs: Sequence[Any], outputs: Arrays, budget: Budget
) -> list[WrongValue]:
  """Pairs each output with a limit that rounding cannot pass, even with bad luck."""
  envelopes = noise.envelopes(program, inputs, budget, noise.AMPLIFIED)
  sound = Replay(budget).run(program, inputs)
  found = []
  for position, (envelope, own) in enumerate(zip(envelopes, sound, strict=True)):
    limit = envelope.limit(own.dtype) + MARGIN * noise.distance(own, envelope.exact)
    found.append(WrongValue(position, outputs[position], envelope.exact, limit, own.dtype))
  return found


def widened(wrong: WrongValue, stepped: np.ndarray | None) -> WrongValue:
  """Allows for what the backend made of the ops one at a time, or for not knowing that."""
  if stepped is not None:
    more = MARGIN * noise.distance(stepped, wrong.expected)
  else:
    more = error_model.magnitude(wrong.expected) / 10 if wrong.expected.dtype.kind in "fc" else 0
  return dataclasses.replace(wrong, limit=wrong.limit + more)


def smallest(target: Target, program: Dataflow, inputs: Sequence[Any]) -> Evidence | None:
  """Returns the fewest ops found that give a wrong value, or None if the call is right alone."""
  values = dict(zip(program.inputs, inputs, strict=True))
  return shrinking.shrink(program, values, functools.partial(_test, target), target.budget)


def _test(target: Target, program: Dataflow, values: Values) -> Evidence | None:
  attempt = target.attempt(program, values)
  if attempt.failure:
    return None
  inputs = [values[value] for value in program.inputs]
  for wrong in wrong_values(program, inputs, attempt.outputs, target.budget):
    if wrong.is_wrong:
      return _blame(Evidence(attempt, list(program.nodes), wrong), values)
  return None


def _blame(evidence: Evidence, values: Values) -> Evidence:
  """Names the op, if only one is left. It may be wrong only with its weights built in."""
  ops = [node for node in evidence.nodes or () if node.type != "ReadVariableOp"]
  if len(ops) != 1 or ops[0].bodies or ops[0].written:
    return evidence
  if not all(value in values for value in ops[0].inputs):
    return evidence
  return dataclasses.replace(evidence, culprit=ops[0], inputs=[values[v] for v in ops[0].inputs])
