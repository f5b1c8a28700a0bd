"""Noticing that a file's outputs would be right in another order."""

import itertools

import numpy as np

from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure

_MUCH_NEARER = 0.2


def advice(reference: Trace, target: Trace) -> str | None:
  """Returns how to give the order, if one output is much nearer to another than to its own."""
  for theirs, ours in zip(reference, target, strict=False):
    expected, actual = (
      [structure.as_array(leaf) for leaf in structure.leaves(call.outputs) if leaf is not None]
      for call in (theirs, ours)
    )
    if len(expected) != len(actual) or not theirs._interface:
      continue
    names = theirs._interface["outputs"]["names"][0]
    for i, j in itertools.permutations(range(len(actual)), 2):
      if _error(actual[i], expected[j]) < _MUCH_NEARER * _error(actual[i], expected[i]):
        return (
          f"the outputs look swapped: what was taken for {names[i]} is near the reference's "
          f"{names[j]}. If that is the file's order, give each output's name or position there, "
          f"as in {matching.how_to_map('outputs', names[j], 'POSITION')}"
        )
  return None


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
  if actual.shape != expected.shape or any(dtypes.is_string(a.dtype) for a in (actual, expected)):
    return np.inf
  return float(np.abs(dtypes.widen(actual) - dtypes.widen(expected)).sum())
