"""Writing down what a backend would be asked to run, on a machine that cannot run it.

The session passes arrays from one call to another, and the script must say the same by name. So
each array is recognised by its `id`: either an earlier step returned it, or it is stored.

The backend's own session decides which programs to call and how state moves between them. Here its
programs are stand-ins, which note each call and answer with the reference's values.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.program_session import Plan, StateReader
from pyiree_tf_support.backends.core.executable import State
from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job, Program
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.backends.runtimes.storable import NoProgramError, StorableRuntime
from pyiree_tf_support.bundles.replay_script import Script, Step, output_leaves
from pyiree_tf_support.models.model import Binder
from pyiree_tf_support.models.unit import READ_STATE, WRITE_STATE
from pyiree_tf_support.models.variables import Variable
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.recording import CallRecord


class ScriptWriter:
  """Compiles for each call that the reference has made, and notes the steps that would run it."""

  def __init__(self, runner: Runner, states: Iterable[State]) -> None:
    """`states` has the reference's state after each call."""
    self._runner = runner
    self._states = iter(states)
    self._executable: Any = runner.executable
    self._reset()
    self._names_of_outputs: list[list[str]] = []
    self._stand_ins: dict[Program, _StandIn] = {}
    self._calls: list[list[Step]] = []
    self._stored_values: dict[str, np.ndarray] = {}
    # By id. Each array is kept, so that its id is not given to another.
    self._names_by_id: dict[int, tuple[str, np.ndarray]] = {}
    # What `note_step` needs to know of the current call. The session stands between, so it cannot
    # be passed: `add` sets the first two, and `_swap_in_stand_in` the last two.
    self._reference_outputs: dict[str, Arrays] = {}
    self._state_before: State = {}
    self._returned_variables: Sequence[Variable] = ()
    self._assumes: list[tuple[str, str]] = []

  def _reset(self) -> None:
    """Starts a new session, in which the model's variables have their initial values."""
    self._session = self._executable.new_session(self._swap_in_stand_in)
    self._binder = Binder(self._executable.model)
    self._state_after: State = {}

  def add(self, call: ModuleCall) -> CallRecord:
    """Compiles for the reference's next call, and adds the steps of that call to the script.

    Raises `BackendError` if the call does not compile.
    """
    if call.reinitialized:
      self._reset()
    self._state_before = self._state_after
    self._state_after = next(self._states, self._state_before)
    bound = self._binder.bind(call.method, call.inputs, call.kwargs)
    self._reference_outputs[bound.graph.entry] = output_leaves(call)
    record = CallRecord()
    self._calls.append([])
    results = self._session.call(bound.graph, bound.inputs, record)
    self._names_of_outputs.append([self._name_or_store(result) for result in results])
    return record

  def script(self) -> Script:
    """Returns what has been written down, or raises `NoProgramError`."""
    programs, backend = list(self._stand_ins), self._runner.backend
    runtimes = [StorableRuntime.of(program) for program in programs]
    if len({runtime.worker_class for runtime in runtimes}) != 1:
      raise NoProgramError("its programs do not share one runtime")
    routes = [program.route for program in programs]
    tolerance = abilities.trace_tolerance(backend)
    return Script(
      backend_id=self._runner.id,
      runtime=runtimes[0],
      programs=programs,
      calls=self._calls,
      outputs=self._names_of_outputs,
      values=self._stored_values,
      tolerance=(tolerance.rtol, tolerance.atol),
      route="xla" if "xla" in routes else routes[0],
    )

  def _swap_in_stand_in(self, plan: Plan, read_state: StateReader) -> Plan:
    """Returns the session's plan for a call, with a stand-in in the place of its compiled program.

    It also keeps, for `note_step`, the variables that the program returns and the values that it
    assumes.
    """
    # A folded variable was compiled in as a constant, so the program is right only if the device
    # arrives at that value. Each pair is the device's value, and a stored copy of the constant.
    state = read_state() if plan.folded else {}
    folded = [state[variable] for variable in plan.folded if variable in state]
    self._assumes = [
      (self._name_or_store(value), self._name_or_store(value.copy())) for value in folded
    ]
    self._returned_variables = plan.returned
    stand_in = _StandIn(self, len(self._stand_ins), plan.kept)
    stand_in.route = plan.program.route
    stand_in.warnings = plan.program.warnings
    return dataclasses.replace(plan, program=self._stand_ins.setdefault(plan.program, stand_in))

  def note_step(self, program: "_StandIn", function: str, inputs: Arrays) -> Arrays:
    """Adds a step to the current call, and answers it with the reference's values.

    `READ_STATE` gets the variables as they were before the call, and `WRITE_STATE` gets nothing. A
    method gets its outputs, followed by the new value of each variable that its program returns.
    """
    answers, assumes = [], []
    if function == READ_STATE:
      answers = [self._state_before.get(v, v.initial_array) for v in program.kept]
    elif function != WRITE_STATE:
      state = [self._state_after.get(v, v.initial_array) for v in self._returned_variables]
      answers = [*self._reference_outputs[function], *state]
      assumes = self._assumes
    arguments = [self._name_or_store(array) for array in inputs]
    results = [np.asarray(answer).view() for answer in answers]  # Each with an id of its own.
    names = [f"result_{len(self._names_by_id) + index}" for index in range(len(results))]
    for name, result in zip(names, results, strict=True):
      self._names_by_id[id(result)] = (name, result)
    self._calls[-1].append(Step(program.index, function, arguments, names, assumes))
    return results

  def _name_or_store(self, array: np.ndarray) -> str:
    """Returns an array's name in the script. One that has no name yet is stored under a new one."""
    if id(array) not in self._names_by_id:
      name = f"stored_{len(self._stored_values)}"
      self._names_by_id[id(array)] = (name, array)
      self._stored_values[name] = array
    name, _ = self._names_by_id[id(array)]
    return name


class _StandIn(Program):
  """A program that runs nothing, and passes each call to `ScriptWriter.note_step`.

  `index` is the real program's position in the script, and `kept` the variables that the real
  program keeps inside itself.
  """

  def __init__(self, writer: ScriptWriter, index: int, kept: Sequence[Variable]) -> None:
    self._writer = writer
    self.index = index
    self.kept = kept

  def load(self, job: Job) -> Instance:
    """Returns itself. A real program gives a copy with its own state, and this has no state."""
    return self

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    return self._writer.note_step(self, function, inputs)
