"""Writing down what a backend would be asked to run, on a machine that cannot run it.

The backend's own session decides which programs to call and how state moves between them. Here its
programs are stand-ins, which note each call and answer with the reference's values.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.base import Arrays, Instance, Job, Program, State
from pyiree_tf_support.backends.file_format import FileFormat, NoProgramError
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.backends.session import Plan, StateReader
from pyiree_tf_support.bundles.script import Script, Step
from pyiree_tf_support.models.graph import Variable
from pyiree_tf_support.models.model import Binder
from pyiree_tf_support.models.unit import READ_STATE, WRITE_STATE
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import structure


class ScriptWriter:
  """Compiles for each call that the reference has made, and notes the steps that would run it."""

  def __init__(self, runner: Runner, states: Iterable[State]) -> None:
    """`states` has the reference's state after each call."""
    self._runner, self._states = runner, iter(states)
    self._executable: Any = runner.executable
    self._reset()
    self._names_of_outputs: list[list[str]] = []
    self._stand_ins: dict[Program, _StandIn] = {}
    self._calls: list[list[Step]] = []
    self._values: dict[str, np.ndarray] = {}
    # By id. Each array is kept, so that its id is not given to another.
    self._names: dict[int, tuple[str, np.ndarray]] = {}
    self._outputs: dict[str, Arrays] = {}
    self._before: State = {}
    self._returned: Sequence[Variable] = ()
    self._assumes: list[tuple[str, str]] = []

  def _reset(self) -> None:
    self._session = self._executable.new_session(self._with_stand_in)
    self._binder = Binder(self._executable.model)
    self._after: State = {}

  def add(self, call: ModuleCall) -> CallRecord:
    """Raises `BackendError` if the call does not compile."""
    if call.reinitialized:
      self._reset()
    self._before, self._after = self._after, next(self._states, self._after)
    bound = self._binder.bind(call.method, call.inputs, call.kwargs)
    outputs = [leaf for leaf in structure.leaves(call.outputs) if leaf is not None]
    self._outputs[bound.graph.entry], record = outputs, CallRecord()
    self._calls.append([])
    results = self._session.call(bound.graph, bound.inputs, record)
    self._names_of_outputs.append([self._name(result) for result in results])
    return record

  def script(self) -> Script:
    routes = {program.route for program in self._stand_ins}
    route = "xla" if "xla" in routes else next(iter(routes), None)
    programs, backend = list(self._stand_ins), self._runner.backend
    if len({FileFormat.of(program).runtime for program in programs}) != 1:
      raise NoProgramError("its programs do not share one runtime")
    parts = (programs, self._calls, self._names_of_outputs, self._values)
    tolerance = (backend.rtol, backend.atol)
    return Script(self._runner.id, FileFormat.of(programs[0]), *parts, tolerance, route)

  def _with_stand_in(self, plan: Plan, read_state: StateReader) -> Plan:
    # The program is right only if the device arrives at the values that were folded into it.
    state = read_state() if plan.folded else {}
    folded = [state[variable] for variable in plan.folded if variable in state]
    self._assumes = [(self._name(value), self._name(value.copy())) for value in folded]
    self._returned = plan.returned
    stand_in = _StandIn(self, len(self._stand_ins), plan.kept)
    stand_in.route, stand_in.warnings = plan.program.route, plan.program.warnings
    return dataclasses.replace(plan, program=self._stand_ins.setdefault(plan.program, stand_in))

  def note_step(self, program: "_StandIn", function: str, inputs: Arrays) -> Arrays:
    answers, assumes = [], []
    if function == READ_STATE:
      answers = [self._before.get(v, v.initial_array) for v in program.kept]
    elif function != WRITE_STATE:
      state = [self._after.get(v, v.initial_array) for v in self._returned]
      answers = [*self._outputs[function], *state]
      assumes = self._assumes
    arguments = [self._name(array) for array in inputs]
    results = [np.asarray(answer).view() for answer in answers]  # Each with an id of its own.
    names = [f"result_{len(self._names) + index}" for index in range(len(results))]
    self._names.update((id(r), (name, r)) for name, r in zip(names, results, strict=True))
    self._calls[-1].append(Step(program.index, function, arguments, names, assumes))
    return results

  def _name(self, array: np.ndarray) -> str:
    """Names an earlier step's result, or else stores the array."""
    if id(array) not in self._names:
      name = f"stored_{len(self._values)}"
      self._names[id(array)], self._values[name] = (name, array), array
    return self._names[id(array)][0]


class _StandIn(Program):
  def __init__(self, writer: ScriptWriter, index: int, kept: Sequence[Variable]) -> None:
    self._writer, self.index, self.kept = writer, index, kept

  def load(self, job: Job) -> Instance:
    return self

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    return self._writer.note_step(self, function, inputs)
