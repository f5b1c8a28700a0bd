"""Explaining why a backend refuses a model: which ops, where, and what gets it accepted."""

import collections
import contextlib
import dataclasses
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.runtimes.storable import NoProgramError
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.graph import history, source_lines
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.inquiries.refusal_facts import (
  AcceptedInDtypes,
  AcceptedWithFlag,
  FirstRefusalOnly,
  NoWayOut,
  RefusedOps,
  RestOfTheModel,
  UnconfirmedOps,
)
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.reproducers import bug_script, folder
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer, ReproducerOffer
from pyiree_tf_support.diagnosis.reproducers.trial_run import TrialRun
from pyiree_tf_support.diagnosis.result import Because, Diagnosis, Scope, Verdict, undetermined
from pyiree_tf_support.diagnosis.search import refused_ops
from pyiree_tf_support.diagnosis.search.refused_ops import RefusalSearch, Refused
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.support import scratch
from pyiree_tf_support.support.errors import BackendError, Failure
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.support.run import RUN, Phase
from pyiree_tf_support.support.settings import Settings

# A search takes several compiles. After this many for one message, a run only reads the message.
MOST_ALIKE = 3
# The same after this many searches in all.
MOST_IN_A_RUN = 25


class _Searches(collections.Counter[tuple[str, str]]):
  """How often the run has searched, by backend and message.

  It is a part of `RUN`, which calls `close` when the run ends, in the phase `close_in`.
  """

  close_in = Phase.RESULTS

  def close(self) -> None:
    self.clear()


def allow_another_search() -> None:
  """Forgets the searches so far, for a caller that has its own limits."""
  RUN.part(_Searches).clear()


def diagnose(case: Case, budget: Budget) -> Diagnosis:
  """Returns which ops make the backend refuse the case's call, and what gets it accepted."""
  with tempfile.TemporaryDirectory(dir=scratch.root()) as staging:
    return _RefusalInquiry(case, budget, Path(staging)).run()


class _RefusalInquiry:
  """The inquiry into one refused call. The tool is the backend's compiler or converter."""

  def __init__(self, case: Case, budget: Budget, staging: Path) -> None:
    self._case = case
    self._budget = budget
    self._staging = staging
    self._model = case.target.runner.executable.model
    (self._call,) = [call for call in history.calls_in(case) if call.number == case.call_number]
    assert self._call.step.failure
    self._failure = self._call.step.failure
    self._target = self._target_with(case.settings)
    self._layer_of = source_lines.layer_finder(self._model.instance)

  def run(self) -> Diagnosis:
    """Searches for the refused ops, unless the run has already searched too often."""
    searches = RUN.part(_Searches)
    key = (self._target.backend_id, self._failure.summary)
    if searches[key] >= MOST_ALIKE or searches.total() >= MOST_IN_A_RUN:
      return self._diagnose_from_message(Hindered(Obstacle.TOO_MANY_REFUSALS))
    searches[key] += 1

    call = self._call
    search = RefusalSearch(self._target, call.program, call.operands(call.inputs, state={}))
    ways_out = []
    stopped_by = None
    try:
      search.run(self._failure)
      ways_out.append(self._find_way_out(search))
    except (Undecided, BackendError) as error:
      stopped_by = str(error)
    # `search.found` keeps the refusals that were confirmed before any error.
    if not search.found:
      return self._diagnose_from_message(stopped_by or Hindered(Obstacle.NO_PART_REFUSED), ways_out)
    diagnosis = self._diagnose_from_search(search, ways_out, stopped_by)
    return self._add_reproducer(diagnosis, search.found)

  def _target_with(self, settings: Settings) -> Target:
    runner = self._case.target.runner
    return Target(
      runner.backend, runner.id, settings, self._budget, self._staging, values_only=False
    )

  def _diagnose_from_search(
    self, search: RefusalSearch, ways_out: Sequence[Fact], stopped_by: str | None
  ) -> Diagnosis:
    """Returns a diagnosis that lists every refusal found, and names the op of the first."""
    first, *others = search.found
    is_fault = _is_the_tools_fault(first, search)
    facts = (
      self._as_fact(first, is_fault),
      *(self._as_fact(refused, is_fault=False) for refused in others),
      RestOfTheModel(search.is_complete, stopped_by),
      *ways_out,
    )
    culprits = [self._culprit(refused) for refused in search.found]
    return dataclasses.replace(
      self._unsupported_at(culprits[0]),
      verdict=Verdict.FAULT if is_fault else Verdict.UNSUPPORTED,
      scope=Scope.FUSED if first.together else Scope.OP,
      op_types=tuple(node.type for node in first.ops) if is_fault else (),
      refused=tuple(dict.fromkeys(node.type for node in culprits)),
      reason=stopped_by,
      facts=facts,
    )

  def _diagnose_from_message(self, why: Statement, ways_out: Sequence[Fact] = ()) -> Diagnosis:
    """Returns a diagnosis from the ops that the tool's message names, with none confirmed.

    `why` says why no search has confirmed them.
    """
    named = refused_ops.named_in(self._failure, self._call.program.nodes)
    nodes = [_innermost(node, self._failure) for node in named]
    if not nodes:
      return undetermined(why, *ways_out)
    facts = (UnconfirmedOps(self._source_ops(nodes), why), *ways_out, Because(why))
    return dataclasses.replace(self._unsupported_at(nodes[0]), facts=facts)

  def _unsupported_at(self, node: Node) -> Diagnosis:
    """Returns an `unsupported` diagnosis that names an op, and has no facts yet."""
    return Diagnosis(
      Verdict.UNSUPPORTED,
      op_type=node.type,
      op_name=node.name,
      source=source_lines.source_of(node),
      layer=self._layer_of(node),
      call=self._call.number,
    )

  def _source_ops(self, nodes: Sequence[Node]) -> tuple[SourceOp, ...]:
    return tuple(source_lines.source_op(node, self._layer_of(node)) for node in nodes)

  def _failure_of(self, refused: Refused) -> Failure:
    return refused.attempt.failure or self._failure

  def _culprit(self, refused: Refused) -> Node:
    """Returns the op to name: the last of ops refused together, or else the first of a kind."""
    node = refused.ops[-1] if refused.together else refused.ops[0]
    return _innermost(node, self._failure_of(refused))

  def _as_fact(self, refused: Refused, is_fault: bool) -> RefusedOps:
    failure = self._failure_of(refused)
    return RefusedOps(
      ops=self._source_ops([_innermost(node, failure) for node in refused.ops]),
      together=refused.together,
      is_fault=is_fault,
      retyped=tuple((old.name, new.name) for old, new in refused.retyped.items()),
      tool_says=failure.summary if failure.summary != self._failure.summary else None,
    )

  def _find_way_out(self, search: RefusalSearch) -> Fact:
    """Compiles the whole model with other dtypes, then with other flags, until one is accepted.

    Returns the first change with which the model compiles and runs, or else `NoWayOut`.
    """
    if retyped := search.find_dtypes_for_whole_model():
      return AcceptedInDtypes(tuple(dict.fromkeys(dtype.name for dtype in retyped.values())))
    other_messages = []
    for flag, settings in self._settings_to_try().items():
      self._budget.begin(f"trying {flag}")
      failure = self._target_with(settings).attempt_module(self._model, [self._call]).failure
      if not failure:
        return AcceptedWithFlag(flag)
      # With several refusals, a flag that changes the message may have cured one of them.
      if len(search.found) > 1 and failure.summary != self._failure.summary:
        other_messages.append((flag, failure.summary))
    return NoWayOut(tuple(other_messages))

  def _settings_to_try(self) -> dict[str, Settings]:
    """Returns other settings that may get the model accepted, by the flag that chooses each."""
    settings = self._case.settings
    by_flag = {}
    if not settings.static_shapes and self._call.graph.has_open_shapes:
      by_flag["--static_shapes"] = dataclasses.replace(settings, static_shapes=True)
    backend = self._target.backend
    if isinstance(backend, abilities.HasRoutes):
      by_flag.update(backend.other_routes(settings))
    return by_flag

  def _add_reproducer(self, diagnosis: Diagnosis, refusals: Sequence[Refused]) -> Diagnosis:
    """Writes a reproducer of the first refusal, and adds its offer, or why there is none."""
    explanation = list(diagnosis.facts)
    if len(refusals) > 1:
      explanation.append(FirstRefusalOnly())
    try:
      offer = self._write_reproducer(refusals[0], explanation)
    except (Undecided, NoProgramError, BackendError) as error:
      return diagnosis.ending_with(NoReproducer(str(error)))
    return dataclasses.replace(diagnosis.ending_with(offer), reproducer=str(self._case.folder))

  def _write_reproducer(
    self, refused: Refused, explanation: Sequence[Statement]
  ) -> ReproducerOffer:
    attempt, target = refused.attempt, self._target
    with contextlib.closing(TrialRun(self._staging)) as trial:
      standalone = abilities.standalone(
        target.backend, attempt.executable, attempt.steps, trial.folder
      )
      bug = folder.Bug(
        target.backend_id,
        target.settings,
        explanation=self._case.in_words(explanation),
        failure=attempt.failure,
        script=bug_script.script_of(attempt, target, wrong=None),
        op_types=[node.type for node in refused.ops],
      )
      return folder.write(standalone, bug, trial, self._budget, self._case.folder)


def _is_the_tools_fault(refused: Refused, search: RefusalSearch) -> bool:
  """Whether ops that are refused together are each accepted alone, which is a bug of the tool.

  This compiles each op. The tool supports them all, so what it refuses is its own rewriting.
  """
  if not refused.together or refused.retyped:
    return False  # One op, or a dtype, is simply not supported.
  try:
    return search.accepts_each_alone(refused.ops)
  except Undecided:  # There was no time to try them all, so no fault is shown.
    return False


def _innermost(node: Node, failure: Failure) -> Node:
  """Returns the op inside a loop or a branch that a message names, or else the node itself."""
  inside = refused_ops.named_in(failure, refused_ops.nodes_inside(node))
  return _innermost(inside[0], failure) if inside else node
