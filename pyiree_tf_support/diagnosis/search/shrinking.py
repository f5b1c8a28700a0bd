"""Making a failing program smaller, for faults that no single op accounts for."""

import contextlib
from collections.abc import Callable, Sequence

import tensorflow as tf

from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow, Node, ancestors, fragment, nearest
from pyiree_tf_support.diagnosis.graph.replay import Replay, Values, size_of
from pyiree_tf_support.diagnosis.search.evidence import Evidence

# The rest of the budget is kept for writing the reproducer and running it.
_SHARE_OF_BUDGET = 0.7

Test = Callable[[Dataflow, Values], Evidence | None]


def shrink(program: Dataflow, inputs: Values, test: Test, budget: Budget) -> Evidence | None:
  """Returns the smallest fragment found that `test` fails, or None if the whole program passes."""
  search = _Search(program, inputs, test, budget)
  if search.fails(program.nodes, whole=True):
    with contextlib.suppress(Undecided):
      search.run()
  return search.best


class _Search:
  def __init__(self, program: Dataflow, inputs: Values, test: Test, budget: Budget) -> None:
    self._program, self._test, self._budget = program, test, budget
    self._values = dict(inputs)
    self._ops = [node for node in program.nodes if node.type != "Const"]
    self.best: Evidence | None = None
    # TensorFlow's values feed the fragments, as far as it gets: it may reject the faulty op.
    replay = Replay(budget)
    with contextlib.suppress(Undecided):
      for node in sorted(program.nodes, key=lambda node: node.type != "Const"):
        replay.step(node, self._values)
        if size_of(self._values[value] for value in node.outputs) > 1 << 16:
          budget.check_memory(size_of(self._values.values()))

  def run(self) -> None:
    """Finds the shortest start of the program that fails, and then the least of its end."""
    ops = self._ops
    length = _least(len(ops), lambda count: self.fails(ops[:count]))
    if not length:
      return
    before = ancestors(ops[:length], ops[length - 1].outputs)
    passing, count = 0, 1
    while not self.fails(nearest(before, before[-1], count)):
      if count >= len(before):
        return
      passing, count = count, min(count * 2, len(before))
    _least(count, lambda size: self.fails(nearest(before, before[-1], size)), passing)

  def fails(self, nodes: Sequence[Node], whole: bool = False) -> bool:
    ops = [node for node in nodes if node.type != "Const"]
    if self.best and ops == self.best.nodes:
      return True
    if not whole and self._budget.elapsed > _SHARE_OF_BUDGET * self._budget.seconds:
      raise Undecided("no time is left to shrink it further")
    members = set(ops)
    needed = {value for node in self._ops if node not in members for value in node.inputs}
    needed.update(self._program.outputs)
    outputs = [value for node in ops for value in node.outputs if value in needed]
    program = fragment(ops, self._program.outputs if whole else outputs)
    crosses_cut = (*program.inputs, *program.outputs)
    if any(value.tensor.dtype == tf.variant for value in crosses_cut):
      return False
    if not program.outputs or any(value not in self._values for value in program.inputs):
      return False
    self._budget.begin(f"shrinking the program, now at {len(ops)} of {len(self._ops)} ops")
    evidence = self._test(program, self._values)
    if evidence and (not self.best or len(ops) < len(self.best.nodes or ())):
      self.best = evidence
    return evidence is not None


def _least(failing: int, fails: Callable[[int], bool], passing: int = 0) -> int:
  """Bisects between a size that is known to pass and one that is known to fail."""
  while failing - passing > 1:
    middle = (failing + passing) // 2
    passing, failing = (passing, middle) if fails(middle) else (middle, failing)
  return failing
