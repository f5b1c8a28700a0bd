"""The words for where a fault is, and for the op at which rounding has tipped a choice.

Rounding *tips* a choice, such as a comparison or an argmax, when two values are so close that
the two sides choose differently.
"""

from collections.abc import Iterator, Sequence

from pyiree_tf_support.diagnosis.graph.graph_facts import (
  LoopIteration,
  Nesting,
  SourceOp,
  TakenBranch,
)
from pyiree_tf_support.diagnosis.inquiries.model_facts import (
  AddedState,
  FailureNotRepeated,
  FaultInAnotherCall,
  FaultOfSeveralOps,
  NamedCulprit,
  NoOpBlamed,
  NotRounding,
  OpRole,
  SlowOps,
)
from pyiree_tf_support.diagnosis.result import Scope
from pyiree_tf_support.diagnosis.search.search_facts import (
  OpaqueOperand,
  OperandElement,
  ShownOperand,
  TippedChoice,
  WrongOutput,
  is_in_a_loop,
)
from pyiree_tf_support.reports.words.clauses import clause_for
from pyiree_tf_support.reports.words.table import sentence, words_for

# The ops of a program that are named. They are its last ones, which are nearest to the result.
_SHOWN_OPS = 5
_HEADINGS = {
  OpRole.FIRST_FAULTY: "Not rounding. First faulty op",
  OpRole.PERHAPS_QUANTISED: "The first op beyond rounding",
  OpRole.CRASHES: "It crashes on one op alone",
  OpRole.HANGS: "It hangs on one op alone",
  OpRole.FAILS: "It fails on one op alone",
  OpRole.WRONG_ON_THE_WAY: "On the way, an op gives a wrong result",
}


@words_for.register
def _named_culprit(fact: NamedCulprit) -> Iterator[str]:
  blamed = fact.blamed
  yield f"{_HEADINGS[fact.role]}: {blamed.op.located}"
  places = _innermost_first(blamed.place)
  if blamed.op.layer:
    places.insert(0, f"in layer {blamed.op.layer}")
  if places:
    yield f"  {', '.join(places)}"
  if blamed.compiled_with:
    yield f"  It is right alone, and wrong when compiled with {_listed(blamed.compiled_with)}"
  if blamed.was_probed:
    yield "  Its sums are too long to tell on the trace's values, so it was given whole numbers"
  yield f"  in:  {'; '.join(_operand(operand) for operand in blamed.operands)}"
  if blamed.output:
    yield from _wrong_output(blamed.output)


@words_for.register
def _wrong_output(fact: WrongOutput) -> Iterator[str]:
  yield f"  out: {fact}"


@words_for.register
def _not_rounding(fact: NotRounding) -> Iterator[str]:
  yield "Not rounding."


@words_for.register
def _no_op_blamed(fact: NoOpBlamed) -> Iterator[str]:
  yield f"No op is blamed: {sentence(fact.why)}"


@clause_for.register
def _no_op_blamed_clause(fact: NoOpBlamed) -> str:
  return f"no op is blamed: {sentence(fact.why)}"


@words_for.register
def _added_state(fact: AddedState) -> Iterator[str]:
  yield (
    f"the compiled program keeps state which the model does not have. On its own {fact.call} is "
    "right, and after calls that should change nothing it is wrong"
  )


@words_for.register
def _fault_of_several_ops(fact: FaultOfSeveralOps) -> Iterator[str]:
  yield f"No single op is at fault: {_when_it_shows(fact)}"
  if fact.may_be_misread:
    yield (
      "  So the fault may be in how the tool reads this SavedModel. If it holds Keras 3 layers, "
      "write it with model.export: after tf.saved_model.save, their weights are lost."
    )
  if fact.ops:
    yield f"  The smallest program that shows it: {_listed(fact.ops)}"


@clause_for.register
def _fault_of_several_ops_clause(fact: FaultOfSeveralOps) -> str:
  return f"no single op is at fault: {_when_it_shows(fact)}"


def _when_it_shows(fact: FaultOfSeveralOps) -> str:
  checked = "each is right on its own, and " if fact.ops_checked else ""
  where = "with ops fused" if fact.scope == Scope.FUSED else "in the whole module"
  return f"{checked}the fault shows only {where}"


@words_for.register
def _fault_in_another_call(fact: FaultInAnotherCall) -> Iterator[str]:
  if fact.is_earlier:
    yield f"The state went wrong earlier, in {fact.call}."
  else:
    yield f"That is in {fact.call}."


@words_for.register
def _failure_not_repeated(fact: FailureNotRepeated) -> Iterator[str]:
  yield f"the {fact.status} did not happen again"


@words_for.register
def _slow_ops(fact: SlowOps) -> Iterator[str]:
  yield f"  The smallest program that does: {_listed(fact.ops)}"


@words_for.register
def _tipped_choice(fact: TippedChoice) -> Iterator[str]:
  yield ", ".join([f"Rounding tipped {fact.op.located}", *_innermost_first(fact.place)])
  first = f" The first is at {list(fact.index)}:" if fact.index else ""
  yield f"  It chose otherwise for {fact.differing} of {fact.size}.{first}"
  for side in fact.sides:
    yield (
      f"  {side.backend} had {side.first} against {side.second}, {side.gap:.2g} apart, "
      f"and gave {side.choice}"
    )
  if is_in_a_loop(fact.place):
    yield "  Most elements still agreed closely. In this one the loop had magnified rounding."


def _innermost_first(place: Nesting) -> list[str]:
  return [f"in {_body(body)}" for body in reversed(place)]


def _body(body: LoopIteration | TakenBranch) -> str:
  if isinstance(body, LoopIteration):
    return f"iteration {body.number} of {body.loop}"
  if body.is_if:
    return f"the {'true' if body.index else 'false'} branch of {body.conditional}"
  return f"branch {body.index} of {body.conditional}"


def _listed(ops: Sequence[SourceOp]) -> str:
  listed = ", ".join(op.located for op in ops[-_SHOWN_OPS:])
  if len(ops) > _SHOWN_OPS:
    listed += f" and {len(ops) - _SHOWN_OPS} before"
  return listed


def _operand(operand: ShownOperand) -> str:
  if isinstance(operand, OpaqueOperand):
    return f"a {operand.dtype}"
  if isinstance(operand, OperandElement):
    return f"{operand.array} with {operand.element} at that place"
  if operand.has_more and not operand.elements:  # They were withheld.
    return operand.array
  more = " ..." if operand.has_more else ""
  return f"{operand.array} [{' '.join(operand.elements)}{more}]"
