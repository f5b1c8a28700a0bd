"""Putting the rule's decision on a target into its outcome."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.engine.pass_rule import by_labels, rule, same_model
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import Stage, Status
from pyiree_tf_support.support.facts import Fact


def record(outcome: Outcome, grounds: Grounds, remarks: Sequence[Fact] = ()) -> None:
  """Applies the pass rule to `grounds`, and writes its decision into `outcome`.

  `remarks` go into the outcome's details, right after the decision.
  """
  objections = rule.objections(grounds)
  why: facts.Acceptance | facts.Rejection
  if objections:
    why = _rejection(grounds, objections)
    outcome.values_compared = None
  else:
    is_retrained = grounds.basis == facts.Basis.RETRAINED
    why = facts.Acceptance(
      grounds.verdict,
      grounds.weights,
      is_exact=grounds.is_exact,
      basis=grounds.basis,
      has_dropped=is_retrained and by_labels.has_dropped(grounds),
      is_against_itself=grounds.is_against_itself,
    )
    outcome.values_compared = sum(output.values for output in grounds.outputs.values())
    outcome.call = None
  outcome.status = rule.status_of(objections)
  outcome.stage = Stage.RUN if outcome.status == Status.MISMATCH else None
  outcome.summary = sentences.sentence(why)
  ruling = facts.Ruling(outcome.backend_id, outcome.status, why, tuple(remarks))
  outcome.details = sentences.lines_of([ruling])
  outcome.facts.append(ruling)
  if grounds.diagnosis:
    diagnosis = dataclasses.replace(grounds.diagnosis, weights=grounds.weights)
    outcome.diagnosis = sentences.explained(diagnosis)


def _rejection(grounds: Grounds, objections: Sequence[facts.Objection]) -> facts.Rejection:
  """Sorts the objections into causes, and what only follows from those."""
  if not grounds.is_wrong:
    return facts.Rejection(grounds.verdict, causes=tuple(objections))
  # What a wrong model loses follows from its being wrong.
  causes = tuple(same_model.it_is_this_model(grounds))
  consequences = tuple(each for each in objections if each not in causes)
  return facts.Rejection(grounds.verdict, causes, consequences)
