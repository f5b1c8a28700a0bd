"""What the inquiries into a compiled model share: gathering a diagnosis, and its reproducer."""

import abc
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.core.notes import Attribution
from pyiree_tf_support.backends.runtimes.storable import NoProgramError
from pyiree_tf_support.diagnosis.budget import Budget, Undecided, Unfinished
from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.graph import history, source_lines
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.history import TracedCall
from pyiree_tf_support.diagnosis.inquiries.model_facts import (
  FaultOfSeveralOps,
  NamedCulprit,
  NoOpBlamed,
  OpRole,
  StepFailed,
)
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.reproducers import bug_script, folder
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer
from pyiree_tf_support.diagnosis.reproducers.trial_run import TrialRun
from pyiree_tf_support.diagnosis.result import (
  BackendPart,
  Because,
  Diagnosis,
  Scope,
  Undetermined,
  Verdict,
)
from pyiree_tf_support.diagnosis.search import describing
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.search_facts import WrongOutput
from pyiree_tf_support.diagnosis.search.target import Target
from pyiree_tf_support.diagnosis.search.wrong_value import wrong_output
from pyiree_tf_support.support.errors import BackendError, Status, summarize_exception
from pyiree_tf_support.support.facts import Fact, Statement


class Inquiry(abc.ABC):
  """Gathers a diagnosis piece by piece, so that a step that fails costs only its own piece.

  A subclass implements `_investigate`. The methods whose names start with `_report`, `_add` or
  `_set` write into `_diagnosis`, which `run` returns. A step that may fail runs inside
  `_catching_errors`, which leaves the reason for a failure in `_stopped_by`.

  Args:
    staging: A folder for the files of its compiles.
    trial: The folder in which its reproducer is put together, and run once before it is offered.
  """

  def __init__(self, case: Case, budget: Budget, staging: Path, trial: TrialRun) -> None:
    self._case = case
    self._budget = budget
    self._trial = trial
    runner = case.target.runner
    self._executable = runner.executable
    self._target = Target(
      runner.backend, runner.id, case.settings, budget, staging, values_only=case.is_about_outputs
    )
    self._session = self._executable.new_session()
    self._diagnosis = Diagnosis()
    self._stopped_by: Statement | None = None  # Why the last step that failed did so.
    self._is_cut_short = False  # That step crashed, or ran out of time or memory.

  def run(self) -> Diagnosis:
    """Investigates, writes a reproducer if there is evidence, and returns the diagnosis."""
    evidence = self._investigate()
    if evidence:
      self._set(op_types=tuple(node.type for node in evidence.nodes or ()))
      self._offer_reproducer(evidence)
    elif self._diagnosis.verdict == Verdict.FAULT:
      self._add_reason(NoReproducer(self._why_no_evidence()))
    return self._diagnosis

  @abc.abstractmethod
  def _investigate(self) -> Evidence | None:
    """Reaches a verdict, and returns what a reproducer can be made of, if anything."""

  @functools.cached_property
  def _calls(self) -> list[TracedCall]:
    return history.calls_in(self._case, self._session.model)

  @contextlib.contextmanager
  def _catching_errors(self) -> Iterator[None]:
    """Runs a step. If the step raises, this swallows the error and lets the inquiry go on.

    The reason goes into `_stopped_by`. `_is_cut_short` is set if the step could have been done but
    crashed or ran out of budget, and not if it was impossible, as with a refused program.
    """
    try:
      yield
    except (Undecided, NoProgramError) as error:
      self._stopped_by = str(error)
      self._is_cut_short = isinstance(error, Unfinished)
    except BackendError as error:
      self._stopped_by = StepFailed(str(error), in_backend=True)
      self._is_cut_short = error.failure.status != Status.UNSUPPORTED
    except Exception as error:
      self._stopped_by = StepFailed(summarize_exception(error), in_backend=False)
      self._is_cut_short = True

  def _set(self, **fields: Any) -> None:
    """Sets fields of the diagnosis."""
    self._diagnosis = dataclasses.replace(self._diagnosis, **fields)

  def _add_facts(self, *facts: Fact) -> None:
    """Appends facts to the diagnosis."""
    self._set(facts=(*self._diagnosis.facts, *facts))

  def _add_reason(self, fact: Fact) -> None:
    """Appends a fact that is also a part of the diagnosis's `reason`."""
    self._add_facts(fact, Because(fact))

  def _leave_undetermined(self, why: Statement) -> None:
    """Records why there is no verdict. The verdict itself is `undetermined` from the start."""
    self._set(unfinished=self._is_cut_short)
    self._add_facts(Undetermined(why), Because(why))

  def _why_no_evidence(self) -> Statement:
    """Returns the error that stopped a step, or else that the fault did not show again."""
    return self._stopped_by or Hindered(Obstacle.FAULT_NOT_REPEATED)

  def _name_op(self, node: Node) -> None:
    """Makes an op the one that the diagnosis names."""
    layer = source_lines.layer_finder(self._session.model.instance)(node)
    source = source_lines.source_of(node)
    self._set(op_type=node.type, op_name=node.name, source=source, layer=layer)

  def _report_culprit(self, role: OpRole, evidence: Evidence) -> None:
    """Names the op that the evidence blames, and shows what went into it and came out."""
    assert evidence.culprit
    self._name_op(evidence.culprit)
    self._set(scope=Scope.OP if len(evidence.nodes or ()) == 1 else Scope.FUSED)
    self._add_facts(NamedCulprit(role, describing.blamed_op(evidence, self._diagnosis.layer)))
    if not self._diagnosis.source:
      self._add_facts(Because(Hindered(Obstacle.NO_SOURCE_LINES)))

  def _report_no_culprit(self, evidence: Evidence | None, ops_checked: bool) -> None:
    """Reports a fault that no single op is to blame for.

    `ops_checked` says that each op was seen to be right on its own.
    """
    if not evidence:
      self._add_reason(NoOpBlamed(self._why_no_evidence()))
      return
    if evidence.nodes == []:  # Even a program that only returns its argument is wrong.
      self._add_reason(NoOpBlamed(Hindered(Obstacle.SPOILED_IN_TRANSIT)))
    else:
      self._report_several_ops(evidence.nodes or (), ops_checked)
    if evidence.wrong:
      self._add_facts(wrong_output(evidence.wrong))

  def _report_several_ops(self, nodes: Sequence[Node], ops_checked: bool) -> None:
    """Reports a fault that takes all of these ops, or the whole module if there are none."""
    # Ops are not fused across a loop or an assignment: it is their order that has gone wrong.
    are_fused = nodes and not any(node.bodies or node.written for node in nodes)
    scope = Scope.FUSED if are_fused else Scope.MODULE
    # Only the whole module is wrong. If it is the user's own SavedModel, which has `entries`, the
    # tool may have misread that.
    may_be_misread = not nodes and ops_checked and bool(self._session.model.entries)
    self._set(scope=scope)
    self._add_reason(FaultOfSeveralOps(scope, ops_checked, describing.ops(nodes), may_be_misread))

  def _start_reproducer_early(self) -> None:
    """Starts the reproducer's process ahead of time, if the backend allows that.

    The process then imports the backend's runtime while the search is still going on.
    """
    backend = self._target.backend
    if not isinstance(backend, abilities.StartsReproducers):
      return
    if backend.start_standalone(self._trial.folder):
      self._trial.start_early()  # Importing a runtime takes longer than most searches do.

  def _offer_reproducer(self, evidence: Evidence) -> None:
    """Writes the reproducer, or else adds the reason why that failed."""
    self._stopped_by = None  # Forget any earlier step, so that only this one's failure shows.
    with self._catching_errors():
      self._write_reproducer(evidence)
    if self._stopped_by:
      self._add_reason(NoReproducer(self._stopped_by))

  def _write_reproducer(self, evidence: Evidence) -> None:
    """Writes a folder that repeats the evidence without this library, tries it and offers it."""
    backend = self._target.backend
    attempt = evidence.attempt
    # The backend's part of the reproducer: its program, and what runs that without this library.
    standalone = abilities.standalone(
      backend, attempt.executable, attempt.steps, self._trial.folder
    )
    if isinstance(backend, abilities.AttributesFaults):
      attribution = self._report_faulty_part(backend, evidence)
      is_converter_cleared = (
        attribution and attribution.is_sure and attribution.part != BackendPart.CONVERTER
      )
      if not is_converter_cleared:  # A fix in the converter shows only if each run converts afresh.
        standalone = backend.with_source(standalone, attempt.steps, self._trial.folder)
    facts = self._diagnosis.facts
    nodes = evidence.nodes
    if nodes is None:  # It takes the whole module, so the title names the ops of the last call.
      graph = attempt.steps[-1].graph
      nodes = history.program_of(graph, set(graph.written)).nodes
    bug = folder.Bug(
      self._target.backend_id,
      self._target.settings,
      explanation=self._case.in_words(facts),
      failure=attempt.failure,
      wrong=evidence.wrong,
      expected=evidence.expected,
      script=bug_script.script_of(attempt, self._target, evidence.wrong),
      op_types=[node.type for node in nodes if node.type != "Const"],
      faulty_op_type=self._diagnosis.op_type,
      explains_the_value=any(_shows_a_wrong_value(fact) for fact in facts),
    )
    self._add_facts(folder.write(standalone, bug, self._trial, self._budget, self._case.folder))
    self._set(reproducer=str(self._case.folder))

  def _report_faulty_part(
    self, backend: abilities.AttributesFaults, evidence: Evidence
  ) -> Attribution | None:
    """Asks the backend which of its parts a fault is in, and states the answer if it has one."""
    if self._diagnosis.verdict != Verdict.FAULT:
      return None
    attempt, wrong = evidence.attempt, evidence.wrong

    def is_right(outputs: Sequence[np.ndarray]) -> bool:
      if not wrong:  # The fault was to give no result, so any result is right.
        return True
      return not dataclasses.replace(wrong, actual=outputs[wrong.position]).is_wrong

    op_type = self._diagnosis.op_type if self._diagnosis.scope == Scope.OP else None
    attribution = backend.attribute(attempt.steps, attempt.executable.job, is_right, op_type)
    if not attribution:
      return None
    # A user's own backend may have other parts.
    part = attribution.part
    name = BackendPart(part) if part in list(BackendPart) else part
    self._set(at_fault=name)
    self._add_facts(attribution)
    return attribution


def _shows_a_wrong_value(fact: Statement) -> bool:
  if isinstance(fact, NamedCulprit):
    return fact.blamed.output is not None
  return isinstance(fact, WrongOutput)
