"""The reference and the targets in one form, for the lanes that run them."""

import dataclasses
from collections.abc import Callable

from pyiree_tf_support.engine.validation.calls import Call, Outputs, copies_of
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.scoring import answer_of
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget


@dataclasses.dataclass(frozen=True, eq=False)
class Side:
  """What answers the stream's calls, one at a time.

  Attributes:
    runs_apart, takes_one_core: As in `TargetTraits`.
    copy_for: Returns a copy that runs in the workers of a lane, or None if there can be none.
  """

  id: str
  answer: Callable[[Call], TargetAnswer]
  runs_apart: bool
  takes_one_core: bool
  copy_for: Callable[[object], "Side | None"]


def side_of_reference(reference: Reference, resets: bool) -> Side:
  """Returns a reference as a side. With `resets`, each call starts from the initial state."""

  def answer(call: Call) -> TargetAnswer:
    if resets:
      reference.reset()
    return TargetAnswer(outputs_of(reference, reference.answer, call))

  def copy_for(lane: object) -> Side | None:
    copy = reference.copy_for(lane)
    return side_of_reference(copy, resets) if copy else None

  return Side(reference.id, answer, reference.runs_apart, reference.takes_one_core, copy_for)


def side_of_target(target: ValidationTarget, resets: bool) -> Side:
  """Returns a target as a side. With `resets`, each call starts from the initial state."""

  def answer(call: Call) -> TargetAnswer:
    if resets:
      target.reset()
    return answer_of(target, call)

  def copy_for(lane: object) -> Side | None:
    if target.writes_state() and not resets:
      return None
    copy = target.copy_for(lane)
    return side_of_target(copy, resets) if copy else None

  return Side(target.id, answer, target.traits.runs_apart, target.traits.takes_one_core, copy_for)


def outputs_of(reference: Reference, answer: Callable[[Call], Outputs], call: Call) -> Outputs:
  """Returns `answer(call)`, on copies if the reference may reuse arrays.

  So the reference shares no memory with a target, or with its own next answer.
  """
  if not reference.may_reuse_arrays:
    return answer(call)
  return copies_of(answer(call.copied()))
