"""The rule by which a validation passes. `docs/pass-rule.md` has the same five lines.

Each line is a function that is named after what must hold, and yields objections if it does not.
Line 2 is in `same_model.py`. Lines 4 and 5 are in `losses.py`, `task_losses.py` and `by_labels.py`.
A *requirement* is a limit on a metric that the user has stated, and a *floor* is a default one.
An output is `inexact` if any sample is beyond the default tolerance. It has a `hidden_error` if
it is within that only by being tiny.
"""

from collections.abc import Iterator, Sequence

from pyiree_tf_support.diagnosis import runtime_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.result import Weights
from pyiree_tf_support.diagnosis.validation_facts import Basis, Objection
from pyiree_tf_support.engine.pass_rule import by_labels, losses, same_model, task_losses
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.pass_rule.requirements import unmet
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.values.metrics import OutputMetrics


def objections(grounds: Grounds) -> list[Objection]:
  """Returns each way in which a target falls short. With none, it passes."""
  if grounds.diagnosis and grounds.verdict and grounds.may_blame_the_inputs:
    doubt = facts.OutOfRangeOnGeneratedInputs(grounds.verdict, grounds.diagnosis.op_type)
    return [doubt, *grounds.of_the_run]  # Any NaN or loss follows from that.
  return _objections_of_each_line(grounds)


def _objections_of_each_line(grounds: Grounds) -> list[Objection]:
  found = [
    *it_was_compared(grounds),
    *same_model.it_is_this_model(grounds),
    *requirements_hold(grounds),
    *grounds.of_the_run,
  ]
  if grounds.basis == Basis.LABELS:
    return found + list(by_labels.it_is_accurate_enough(grounds))
  if grounds.basis == Basis.RETRAINED:
    return found + list(by_labels.it_is_no_worse(grounds))
  shortfalls: list[Objection] = []
  for name, output in grounds.outputs.items():
    # With the right weights and every sample within the tolerance, lines 4 and 5 have nothing to
    # add.
    is_settled = grounds.weights == Weights.CONFIRMED and not output.inexact
    if _was_compared(output) and not is_settled:
      shortfalls += losses.no_part_is_lost(grounds, name)
      shortfalls += losses.it_clears_the_floors(grounds, name)
  for task in grounds.tasks:
    is_exact = not any(grounds.outputs[name].inexact for name in task.outputs)
    if not (grounds.weights == Weights.CONFIRMED and is_exact):
      shortfalls += task_losses.no_part_of_the_task_is_lost(grounds, task)
      shortfalls += task_losses.the_task_clears_its_floors(grounds, task)
  if grounds.own_kernels_are_right is not None and not grounds.is_wrong:
    shortfalls = _beyond_rounding_apart(grounds, shortfalls)
  if grounds.is_made_up:
    shortfalls = [facts.LossOnGeneratedInputs(loss) for loss in shortfalls]
  return found + shortfalls


def _beyond_rounding_apart(grounds: Grounds, shortfalls: Sequence[Objection]) -> list[Objection]:
  """Returns the losses that count against a quantised file whose reference is itself on `cpu`.

  Two sound sets of kernels can round further apart than the floors allow, and neither is the right
  one. So a loss is none if the kernels are right, and else a doubt. A drop in accuracy stays, and a
  lost class or channel is always a doubt, since it may not be in the worst samples.
  """
  found: list[Objection] = []
  for loss in shortfalls:
    is_of_an_output = isinstance(loss, (facts.OutputLostClasses, facts.OutputLostChannels))
    is_of_a_part = is_of_an_output or any(loss in task.lost_parts for task in grounds.tasks)
    is_a_drop = any(task.is_labelled and loss in task.missed_floors for task in grounds.tasks)
    if is_a_drop or isinstance(loss, facts.AccuracyDropped):
      found.append(loss)
    elif is_of_a_part or not grounds.own_kernels_are_right:
      found.append(runtime_facts.MayBeRoundingApart(loss))
  return found


def status_of(found: Sequence[Objection]) -> Status:
  """Returns `match` for no objections, `inconclusive` for doubts alone, and else `mismatch`."""
  if not found:
    return Status.MATCH
  return Status.INCONCLUSIVE if all(each.is_doubt for each in found) else Status.MISMATCH


def it_was_compared(grounds: Grounds) -> Iterator[Objection]:
  """Line 1: objects to an output that has NaN or an infinity on one side, or is mostly NaN."""
  for name, output in grounds.outputs.items():
    if output.non_finite:
      yield facts.OneSidedNan(name, samples=output.non_finite)
    elif output.is_mostly_uncompared:
      total = output.uncompared + output.values
      yield facts.MostlyNan(name, uncompared=output.uncompared, total=total)


def requirements_hold(grounds: Grounds) -> Iterator[Objection]:
  """Line 3: objects if any of the user's requirements is missed."""
  missed = unmet(grounds.requirements, grounds.metrics)
  if missed:
    yield facts.UnmetRequirements(missed)


def _was_compared(output: OutputMetrics) -> bool:
  return output.values > 0 and not output.non_finite and not output.is_mostly_uncompared
