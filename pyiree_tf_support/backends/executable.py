"""Deciding what to compile together: the whole module if it can be, else a method at a time."""

import functools
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.base import Arrays, Backend, Executable, Job, Session
from pyiree_tf_support.backends.models.graph import Graph, Variable
from pyiree_tf_support.backends.models.model import Model
from pyiree_tf_support.backends.models.unit import Unit
from pyiree_tf_support.backends.session import Plan, ProgramSession, StateReader
from pyiree_tf_support.traces.failure import (
  BackendError,
  Failure,
  Stage,
  Status,
  summarize_exception,
)

_FATAL = (Status.CRASH, Status.TIMEOUT)


class RewritingExecutable(Executable):
  """Applies the backend's `rewrite` to each graph, once."""

  def __init__(self, backend: Backend, model: Model, job: Job) -> None:
    super().__init__(model, job)
    self.backend = backend
    self._rewritten: dict[Graph, Graph] = {}

  def start(self) -> None:
    if not self.job.settings.compile_only:
      self.backend.start_worker()

  def rewritten(self, graph: Graph) -> Graph:
    if graph not in self._rewritten:
      function = self.backend.rewrite(graph)
      self._rewritten[graph] = self.model.retrace(graph, function) if function else graph
    return self._rewritten[graph]


class UnitExecutable(RewritingExecutable):
  """A model on a backend whose programs keep their own state."""

  def __init__(self, backend: Backend, model: Model, job: Job) -> None:
    super().__init__(backend, model, job)
    self._units: dict[object, Unit] = {}
    self._plans: dict[Unit, Plan | Failure] = {}
    self._fatal_only_when_whole = functools.cache(self._no_method_fails_alone)

  def new_session(self) -> Session:
    return ProgramSession(self.model, self.job, self.plan)

  def wait(self) -> None:
    if self.model.declared_graphs:
      self._try(self.model.declared_graphs)

  def compile(self, graph: Graph, inputs: Arrays) -> str | None:
    program = self.plan(graph, inputs, dict, frozenset()).program
    program.compile_call(self.job, graph.entry, inputs)
    return program.route

  def plan(
    self, graph: Graph, inputs: Arrays, read_state: StateReader, assigned: frozenset[Variable]
  ) -> Plan:
    """Returns how to run a call. `assigned` are variables that were set from outside."""
    declared = self.model.declared_graphs
    result = self._try(declared if graph.declared else [graph], assigned)
    if isinstance(result, Failure) and graph.declared and len(declared) > 1:
      if result.status in _FATAL and self._fatal_only_when_whole():
        raise BackendError.of(result)
      whole, result = result, self._try([graph], assigned)
      note = f"compiled a method at a time, after this on the whole module: {whole}"
      if isinstance(result, Plan) and note not in self.notes:
        self.notes.append(note)
        if whole.status in _FATAL:
          self.warnings.append(f"{self.job.backend_id} {note}")
    if isinstance(result, Failure):
      raise BackendError.of(result)
    return result

  def _no_method_fails_alone(self) -> bool:
    results = (self._try([graph]) for graph in self.model.declared_graphs)
    return not any(isinstance(result, Failure) and result.status in _FATAL for result in results)

  def unit(self, graphs: Sequence[Graph], assigned: frozenset[Variable] = frozenset()) -> Unit:
    known = [*self.model.graphs(), *self._rewritten.values()]
    key = (*graphs, len(known), assigned)
    if key not in self._units:
      graphs = tuple(map(self.rewritten, graphs))
      mutable = assigned.union(*(graph.written for graph in (*known, *graphs)))
      state = tuple(dict.fromkeys(v for g in graphs for v in g.variables if v in mutable))
      if (graphs, state) not in self._units:
        self._units[graphs, state] = Unit(graphs, state, self._folder(graphs), self.model.instance)
      self._units[key] = self._units[graphs, state]
    return self._units[key]

  def _folder(self, graphs: Sequence[Graph]) -> Path:
    whole = graphs[0].declared and len(graphs) == len(self.model.declared_graphs)
    first = Path() if whole else Path("methods", graphs[0].entry)
    taken = {unit.folder for unit in self._units.values()}
    return first if first not in taken else Path("methods", f"{graphs[0].entry}_{len(taken)}")

  def _try(
    self, graphs: Sequence[Graph], assigned: frozenset[Variable] = frozenset()
  ) -> Plan | Failure:
    unit = self.unit(graphs, assigned)
    if unit not in self._plans:
      self._plans[unit] = result = self._compile(unit)
      if isinstance(result, Plan) and result.program.path:
        self.paths.update((graph.name, result.program.path) for graph in graphs)
    return self._plans[unit]

  def _compile(self, unit: Unit) -> Plan | Failure:
    try:
      return Plan(self.backend.compile(unit, self.job), unit.state)
    except BackendError as error:
      return error.failure
    except Exception as error:
      return Failure(Status.ERROR, Stage.COMPILE, summarize_exception(error))
