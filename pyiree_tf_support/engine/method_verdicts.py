"""An outcome for each method of a check, although a trace has only one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import Status

if TYPE_CHECKING:
  from pyiree_tf_support.engine.planned_calls import CallPlan

JudgedCalls = tuple[Outcome, Sequence[CallResult]]


def of(
  plan: "CallPlan", first: JudgedCalls, rerun: Callable[["CallPlan"], JudgedCalls]
) -> dict[str, Outcome]:
  """Only a trace's first failure is explained, so it is run again without each method that failed.

  That changes the state, so a call that has been wrong in any run stays wrong.
  """
  explained: dict[str, Outcome] = {}
  wrong: dict[str, CallResult] = {}
  (latest, calls), current = first, plan
  while True:
    for call in calls:
      if call.status not in (Status.MATCH, Status.INCONCLUSIVE):
        wrong.setdefault(current.method_at(call.index), call)
    if latest or latest.call is None:
      break
    name = current.method_at(latest.call)
    explained[name] = _own_outcome(name, latest, current, lambda: rerun(plan.only(name))[0])  # noqa: B023
    if not (current := plan.without(explained)).methods():
      break
    latest, calls = rerun(current)

  def of_the_rest(name: str) -> Outcome:
    if call := wrong.get(name):
      is_still_wrong = any(
        current.method_at(each.index) == name and each.status == call.status for each in calls
      )
      if latest.accepted and is_still_wrong:
        return Outcome(latest.backend_id, call.status, accepted=True, diagnosis=latest.diagnosis)
      summary = f"after the calls to {', '.join(explained)}: " * bool(explained) + call.summary
      return Outcome(latest.backend_id, call.status, call.stage, summary=summary)
    if not latest:
      return Outcome(latest.backend_id, latest.status, summary=latest.summary)
    was_cut_short = len(first[1]) < len(plan.in_order()) or any(
      call.status == Status.INCONCLUSIVE for call in first[1]
    )
    writers = [method for method in explained if plan.changes_state(method) and was_cut_short]
    summary = f"without the changes that {', '.join(writers)} would make" * bool(writers)
    return Outcome(latest.backend_id, Status.MATCH, summary=summary)

  return {
    name: explained[name] if name in explained else of_the_rest(name) for name in plan.methods()
  }


def _own_outcome(
  name: str, outcome: Outcome, plan: "CallPlan", alone: Callable[[], Outcome]
) -> Outcome:
  """A diagnosis goes on past rounding, and may have ended at another method's fault."""
  number = outcome.diagnosis and outcome.diagnosis.call
  if not number or number - 1 <= (outcome.call or 0) or plan.method_at(number - 1) == name:
    return dataclasses.replace(outcome)
  own = alone()
  return own if own.status == outcome.status else dataclasses.replace(outcome, diagnosis=None)
