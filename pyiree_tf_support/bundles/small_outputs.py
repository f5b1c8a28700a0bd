"""Finding the outputs of a replay that match only by being smaller than half precision's `atol`."""

import math

from pyiree_tf_support.bundles.replay_script import Script, output_leaves
from pyiree_tf_support.diagnosis.validation_facts import TooSmallToTell
from pyiree_tf_support.engine.pass_rule.losses import SNR_FLOOR_DB
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.tolerance import BY_DTYPE


def doubts(script: Script, reference: Trace, trace: Trace) -> list[TooSmallToTell]:
  """Returns one for each output of a matching trace that is below the floor, over all its calls."""
  if script.runtime.precision != "float16":
    return []
  pooled: dict[str, OutputMetrics] = {}
  for right, call in zip(reference.calls, trace.calls, strict=True):
    if right.atol is not None:  # It was the user's choice.
      continue
    for position, pair in enumerate(zip(output_leaves(right), output_leaves(call), strict=True)):
      expected, actual = (structure.as_array(leaf) for leaf in pair)
      if expected.size and expected.dtype.kind == "f":
        name = f"output_{position} of {call.method}"
        metrics = pooled.setdefault(name, OutputMetrics(BY_DTYPE, {}))
        metrics.add(expected.reshape(-1, 1), actual.reshape(-1, 1), None)
  snr_db = {name: each.results().get("snr_db", math.inf) for name, each in pooled.items()}
  return [TooSmallToTell(name) for name in pooled if snr_db[name] < SNR_FLOOR_DB]
