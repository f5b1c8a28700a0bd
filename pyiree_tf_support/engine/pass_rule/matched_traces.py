"""The pass rule for a trace in which a prebuilt or quantised file was within its tolerance.

The tolerance is then the requirement. But one that is wide enough for quantisation can also let
through a file with other weights, or one that has lost a small channel, so those are looked for.
"""

import collections
import functools
import math
import weakref
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.litert_runtimes import half
from pyiree_tf_support.backends.prebuilt.backend import in_place_of_fp16
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.inquiries import fresh_builds
from pyiree_tf_support.diagnosis.overflow_facts import CallOverflows
from pyiree_tf_support.diagnosis.quantization import half_verdict
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.validation_facts import (
  Objection,
  OutputsConfirmNothing,
  TooSmallToTell,
)
from pyiree_tf_support.engine.pass_rule import (
  decision,
  file_weights,
  identity,
  losses,
  origins,
  rule,
)
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.pass_rule.requirements import WITHIN_TOLERANCE
from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.origin import UNKNOWN
from pyiree_tf_support.values.tolerance import BY_DTYPE


class _RememberedComparison(NamedTuple):
  """What comparing a file's weights found. It is made again once the model has a new graph."""

  graph_count: int
  diagnosis: Diagnosis


# A changed model or file gets a new executable, and so a new comparison.
_COMPARED = weakref.WeakKeyDictionary[Executable, _RememberedComparison]()


def judge(
  outcome: Outcome, reference: Recording, target: Recording, settings: Settings, is_made_up: bool
) -> None:
  """Applies the pass rule to a target that has matched, and changes `outcome` if it objects.

  With `is_made_up`, the inputs were generated, so they cannot show a loss of precision. The rule
  then asks only whether the file is this model (its line 2).
  """
  compared = _compared_once(target.runner, settings)
  measured = {} if is_made_up and compared else _measured(reference, target)
  doubts = [] if compared else _doubts(reference, target.runner, measured)
  if _has_the_tolerance_of_half_precision(reference, target.runner):
    doubts += _hidden_by_atol(measured or _measured(reference, target))
  outputs = {} if is_made_up else measured
  within = {WITHIN_TOLERANCE.metric: 0}  # Each call was within its own tolerance.
  grounds = Grounds(
    outputs={name: output for name, output in outputs.items() if _needs_judging(output)},
    metrics={name: output.results() | within for name, output in outputs.items()},
    requirements=[WITHIN_TOLERANCE],
    weights=identity.weights_in(compared),
    diagnosis=identity.joined(compared, examined=_hidden_overflow(target, settings)),
    of_the_run=doubts,
    is_made_up=is_made_up,
  )
  if rule.objections(grounds):
    decision.record(outcome, grounds)


def _hidden_overflow(target: Recording, settings: Settings) -> Diagnosis | None:
  """On `fp16`, repeats the calls with float32's range and with float16's, and compares those.

  That runtime keeps some ops in float32, so a match does not show that none of them overflows.
  """
  backends = in_place_of_fp16(target.runner.backend, half.with_each_range())
  if not backends or not settings.diagnose:
    return None
  plain, overflowing = (
    fresh_builds.repeated_in_place_of(target, each, settings, like=target).trace.calls
    for each in backends
  )
  for number, (right, given) in enumerate(zip(plain, overflowing, strict=False), 1):
    if right.failure or given.failure:
      break
    if any(map(half_verdict.is_spoiled, _arrays(given), _arrays(right))):
      return half_verdict.of_overflow(CallOverflows(number, right.method))
  return None


def _has_the_tolerance_of_half_precision(reference: Recording, runner: Runner) -> bool:
  """Whether the `atol` is the default for half precision, and so was not the user's choice."""
  is_given = any(each.atol is not None for each in reference.trace.calls)
  backend = runner.backend
  return abilities.is_in_half_precision(backend) and backend.atol is None and not is_given


def _hidden_by_atol(outputs: Mapping[str, OutputMetrics]) -> list[Objection]:
  """Returns a doubt for each output that is below the floor, and matches only by being small."""
  snr_db = {name: each.results().get("snr_db", math.inf) for name, each in outputs.items()}
  return [TooSmallToTell(name) for name in outputs if snr_db[name] < losses.SNR_FLOOR_DB]


def _needs_judging(output: OutputMetrics) -> bool:
  """Whether an output has samples beyond the default tolerance, or is mostly NaN on both sides."""
  return bool(output.inexact) or output.is_mostly_uncompared


def _doubts(
  reference: Recording, runner: Runner, outputs: Mapping[str, OutputMetrics]
) -> list[Objection]:
  """Returns the reasons why the answers of a file that cannot be read do not confirm its weights.

  An output may be too tiny for the tolerance to mean anything, or the same for every input.
  """
  found: list[Objection] = [TooSmallToTell(name) for name in outputs if outputs[name].hidden_error]
  backend = runner.backend
  traits = TargetTraits(is_prebuilt=backend.is_prebuilt, can_be_read=backend.shows_tensors)
  if outputs and identity.answers_say_nothing(traits, outputs.values()):
    calls = [call for call in reference.trace.calls if not call.failure]
    # The same sample over and over has one answer, which shows the weights unless it is zero.
    is_all_zero = not any(np.any(array) for call in calls for array in _arrays(call))
    if is_all_zero or _inputs_vary(calls):
      found.append(OutputsConfirmNothing())
  return found


def _inputs_vary(calls: Sequence[ModuleCall]) -> bool:
  """Whether any input has two distinct samples. The rows of a matrix are its samples."""
  samples: dict[tuple[str, int], set[bytes]] = collections.defaultdict(set)
  for call in calls:
    for position, leaf in enumerate(structure.leaves((call.inputs, call.kwargs))):
      if isinstance(leaf, np.ndarray):
        rows = leaf if leaf.ndim > 1 else [leaf]
        samples[call.method, position].update(row.tobytes() for row in rows)
  return any(len(seen) > 1 for seen in samples.values())


def _compared_once(runner: Runner, settings: Settings) -> Diagnosis | None:
  """Compares a file's weights, unless that was done for an earlier trace."""
  graph_count = len(runner.executable.model.graphs())
  remembered = _COMPARED.get(runner.executable)
  if remembered and remembered.graph_count == graph_count:
    return remembered.diagnosis
  diagnosis = file_weights.compare_weights(runner, settings)
  if diagnosis and not diagnosis.unfinished:
    _COMPARED[runner.executable] = _RememberedComparison(graph_count, diagnosis)
  return diagnosis


def _measured(reference: Recording, target: Recording) -> dict[str, OutputMetrics]:
  """Returns the metrics of each output, pooled over all the calls of its method.

  Each row of a matrix counts as one sample.
  """
  model = target.runner.executable.model
  origins_of = functools.cache(origins.origins_of)
  pooled: dict[str, OutputMetrics] = {}
  for reference_call, call in zip(reference.trace.calls, target.trace.calls, strict=False):
    if reference_call.failure or call.failure or call.method == READ_VARIABLES:
      continue
    graph = model.bind(call.method, call.inputs, call.kwargs).graph
    names = interfaces.output_names(graph.template)
    for name, expected, actual in zip(names, _arrays(reference_call), _arrays(call), strict=False):
      if not expected.size:
        continue
      key = f"{name} of {call.method}"
      if key not in pooled:
        pooled[key] = OutputMetrics(BY_DTYPE, {}, origins_of(graph).get(name, UNKNOWN))
      if expected.ndim < 2:  # It is one sample.
        pooled[key].add(expected[None], actual[None], None)
      else:
        pooled[key].add(expected, actual, None)
  return pooled


def _arrays(call: ModuleCall) -> list[np.ndarray]:
  return [structure.as_array(leaf) for leaf in structure.leaves(call.result) if leaf is not None]
