"""Carrying a model's state across the programs that its methods were compiled to."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pyiree_tf_support.backends.core.executable import Session, State
from pyiree_tf_support.backends.core.notes import Detour
from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job, Program
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.unit import READ_STATE, WRITE_STATE
from pyiree_tf_support.models.variables import Variable
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.traces.recording import CallRecord

StateReader = Callable[[], State]


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
  """How to run one call.

  Attributes:
    kept: The variables that the program keeps inside itself.
    arguments: What to pass in place of the call's inputs, for a program that is handed its state.
    returned: The variables whose new values follow the results of such a program.
    detour: What went wrong on the routes that were tried first.
    folded: The variables whose present values were compiled into the program.
    warnings: Why a match would say less than it seems to.
  """

  program: Program
  kept: tuple[Variable, ...] = ()
  arguments: Arrays | None = None
  returned: tuple[Variable, ...] = ()
  detour: Detour | None = None
  folded: tuple[Variable, ...] = ()
  warnings: tuple[Statement, ...] = ()


class RouteError(BackendError):
  """A failure to compile, on a backend that has several routes."""

  def __init__(self, failure: Failure, route: str, detour: Detour | None) -> None:
    super().__init__(failure.status, failure.stage, failure.summary, failure.log)
    self.failure = failure
    self.route = route
    self.detour = detour


# Takes a call, a way to read the state, and the variables that were set from outside.
Planner = Callable[[Graph, Arrays, StateReader, frozenset[Variable]], Plan]


class ProgramSession(Session):
  """A session whose state stays inside a program for as long as calls go to that program.

  A model's methods may be compiled to several programs, each with its own copy of the variables.
  The *holder* is the plan whose program has the current values. When a call goes to another
  program, they are read from the holder into `_values`, and written from there to the new holder.

  A program that keeps no variables is given their values as arguments, and returns the new ones.
  """

  def __init__(self, model: Model, job: Job, planner: Planner) -> None:
    super().__init__(model)
    self._job = job
    self._planner = planner
    self._instances: dict[Program, Instance] = {}
    # The variables that may have changed, as last read. The others have their initial values.
    self._values: dict[Variable, np.ndarray] = {}
    # The variables that `write_state` has set and no method writes. They cannot be constants.
    self._assigned: frozenset[Variable] = frozenset()
    # The plan whose program has the current state, and whether that is newer than `_values`.
    self._holder: Plan | None = None
    self._holder_has_newer_state = False

  def call(self, graph: Graph, inputs: Arrays, record: CallRecord) -> Arrays:
    """Compiles and loads what a call needs, gives that program the state, and runs the call."""
    if graph.reads_variables:  # `read_variables()` has no program.
      state = self.read_state()
      return [state.get(variable, variable.initial_array) for variable in graph.variables]
    record.reached_program = False
    plan = self._compile_plan(graph, inputs, record)
    program = plan.program
    uses_state = any(variable in plan.kept for variable in graph.variables)
    state_has_changed = self._holder_has_newer_state or bool(self._values)
    arguments = inputs if plan.arguments is None else plan.arguments
    if program.path:
      record.invocation = Invocation(program, graph.entry, arguments)
    record.program = program
    instance = self._load_with_current_state(plan, graph)
    record.reached_program = True
    outputs = instance.call(graph.entry, arguments, record)
    results = self._take_new_state(plan, graph, outputs, record)
    # A trace's flagfile has a tool such as `iree-run-module` repeat the call from the initial
    # state. So the outputs are recorded for it to expect only if earlier calls did not affect them.
    depends_on_earlier_calls = uses_state and state_has_changed
    if record.invocation and not depends_on_earlier_calls:
      record.invocation = Invocation(program, graph.entry, arguments, outputs)
    # A worker may run the calls that are expected next before they are made (`forecast.py`). A
    # wrong guess must change no state, and a graph with no digest may keep some in a table.
    if record.forecast and not uses_state and plan.arguments is None and graph.digest:
      record.forecast.follow(instance, graph, inputs)
    return results

  def _compile_plan(self, graph: Graph, inputs: Arrays, record: CallRecord) -> Plan:
    """Compiles what a call needs, and notes in the record how that went."""
    try:
      plan = self._planner(graph, inputs, self.read_state, self._assigned)
    except RouteError as error:
      record.route, record.detour = error.route, error.detour
      raise
    program = plan.program
    record.route, record.detour = program.route, plan.detour
    record.notes = program.notes.get(graph.entry, ())
    record.warnings = (*plan.warnings, *program.warnings.get(graph.entry, ()))
    return plan

  def _load_with_current_state(self, plan: Plan, graph: Graph) -> Instance:
    """Loads the plan's program if need be, hands it the state, and returns its instance.

    If `graph` is about to write to variables, the program is marked as having newer state.
    """
    if plan.program not in self._instances:
      self._instances[plan.program] = plan.program.load(self._job)
    if plan.kept:
      self._hand_state_to(plan)
      if graph.written:
        self._holder_has_newer_state = True
    return self._instances[plan.program]

  def _take_new_state(
    self, plan: Plan, graph: Graph, outputs: Arrays, record: CallRecord
  ) -> Arrays:
    """Splits a program's outputs into the call's results, which it returns, and the new state.

    Only a program that is given its variables as arguments has outputs of the second kind.
    """
    count = len(graph.output_specs)
    expected = count + len(plan.returned)
    if len(outputs) != expected:
      record.reached_program = False  # Or this would look as if the call had been rejected.
      raise BackendError(Status.ERROR, Stage.RUN, f"got {len(outputs)} results, not {expected}")
    if plan.returned:
      self._values = self.read_state() | dict(zip(plan.returned, outputs[count:], strict=True))
      self._holder = None
    return outputs[:count]

  def read_state(self) -> dict[Variable, np.ndarray]:
    """Returns the variables that may have changed, with any newer values from the holder."""
    if self._holder and self._holder_has_newer_state:
      values = self._instances[self._holder.program].call(READ_STATE, [], CallRecord())
      self._values.update(zip(self._holder.kept, values, strict=True))
      self._holder_has_newer_state = False
    return dict(self._values)

  def write_state(self, state: State) -> None:
    """Replaces the state. Each program is given it when it is next called."""
    # A loaded program may have other values for these, so list their initial ones explicitly.
    touched = list(self._values)
    if self._holder:
      touched += self._holder.kept
    self._values = {variable: variable.initial_array for variable in touched} | dict(state)
    written = {variable for graph in self.model.graphs() for variable in graph.written}
    self._assigned |= frozenset(state) - written
    self._holder = None
    self._holder_has_newer_state = False

  def _hand_state_to(self, plan: Plan) -> None:
    """Makes `plan` the holder, and writes the current values of its variables into its program."""
    if self._holder and self._holder.program is plan.program:
      return
    state = self.read_state()
    # If none of them has changed, the program already has their initial values.
    if any(variable in state for variable in plan.kept):
      values = [state.get(variable, variable.initial_array) for variable in plan.kept]
      self._instances[plan.program].call(WRITE_STATE, values, CallRecord())
    self._holder = plan
