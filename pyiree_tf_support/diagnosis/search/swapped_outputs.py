"""Noticing that a file's outputs would be right in another order.

A prebuilt file need not name or order its outputs as the source does, so two of one shape can be
paired with the wrong ones.
"""

import itertools

import numpy as np

from pyiree_tf_support.diagnosis.search.search_facts import SwappedOutputs
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure

# An output is taken for another if its error from that is below this share of the error from its
# own. Nearer to 1, outputs that are merely alike would look swapped.
_MUCH_NEARER = 0.2


def find(reference: Trace, target: Trace) -> SwappedOutputs | None:
  """Returns the first output that is much nearer to another of the reference's than to its own."""
  for theirs, ours in zip(reference, target, strict=False):
    expected = _flat_outputs(theirs)
    actual = _flat_outputs(ours)
    # The outputs cannot be paired, or the call has no record of their names.
    if len(expected) != len(actual) or not theirs._interface:
      continue
    names = theirs._interface["outputs"]["names"][0]
    for position, other in itertools.permutations(range(len(actual)), 2):
      error_in_place = _error(actual[position], expected[position])
      error_if_swapped = _error(actual[position], expected[other])
      # The other is in its place, so the likeness is chance, as when a detector's boxes reorder.
      if _error(actual[other], expected[other]) < _MUCH_NEARER * error_if_swapped:
        continue
      if error_if_swapped < _MUCH_NEARER * error_in_place:
        return SwappedOutputs(taken_for=names[position], near=names[other])
  return None


def _flat_outputs(call: ModuleCall) -> list[np.ndarray]:
  return [structure.as_array(leaf) for leaf in structure.leaves(call.outputs) if leaf is not None]


def _error(actual: np.ndarray, expected: np.ndarray) -> float:
  """Returns the sum of the absolute errors, or infinity for arrays that cannot be compared."""
  has_strings = dtypes.is_string(actual.dtype) or dtypes.is_string(expected.dtype)
  if has_strings or actual.shape != expected.shape:
    return np.inf
  return float(np.abs(dtypes.widen(actual) - dtypes.widen(expected)).sum())
