"""Deciding what to compile together: the whole module if it can be, else a method at a time."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path

from pyiree_tf_support.backends.compiling.compiler import Compiler
from pyiree_tf_support.backends.compiling.program_session import Plan, ProgramSession, StateReader
from pyiree_tf_support.backends.compiling.saved_model_session import NeedsExport, SavedModelSession
from pyiree_tf_support.backends.core.executable import Executable, Session, State
from pyiree_tf_support.backends.core.notes import (
  CompiledByMethod,
  ExportCause,
  UsedOwnExport,
  WholeModuleWasFatal,
)
from pyiree_tf_support.backends.core.opened_file import FileCalls, FileFunction
from pyiree_tf_support.backends.core.programs import Arrays, Job, Program
from pyiree_tf_support.backends.runtimes import file_description
from pyiree_tf_support.backends.workers import refusals
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.saved_model_entries import EntryPoint, SourceFolder
from pyiree_tf_support.models.sources import SavedModel
from pyiree_tf_support.models.unit import Unit
from pyiree_tf_support.models.variables import Variable
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.facts import Fact


class RewritingExecutable(Executable):
  """A model on a backend that may `rewrite` its graphs. Each is rewritten once."""

  def __init__(self, backend: Compiler, model: Model, job: Job) -> None:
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


def _keep_plan(plan: Plan, read_state: StateReader) -> Plan:
  return plan


class UnitExecutable(RewritingExecutable):
  """A model on a backend whose programs keep their own state.

  A *stock* unit is one that the backend's tool takes from the user's SavedModel as it is. Any other
  is exported by this library. The user's *folder* is that SavedModel, and an *entry* is the
  signature or the function by which a tool finds a graph there.
  """

  def __init__(self, backend: Compiler, model: Model, job: Job) -> None:
    super().__init__(backend, model, job)
    # By each way of asking for one, so that equal requests get the same unit and share its plan.
    self._units: dict[object, Unit] = {}
    self._plans: dict[Unit, Plan | Failure] = {}
    self._export_warnings: dict[Graph, Fact | None] = {}

  def new_session(self, wrap: Callable[[Plan, StateReader], Plan] = _keep_plan) -> Session:
    """Returns a session in the initial state.

    Args:
      wrap: It may put another program in the place of each that the session is about to use. The
        writer of a bundle does so, to record the calls.
    """

    def exported(
      graph: Graph, inputs: Arrays, read_state: StateReader, assigned: frozenset[Variable]
    ) -> Plan:
      return wrap(self.plan(graph, inputs, read_state, assigned), read_state)

    def stock(graph: Graph) -> Plan | NeedsExport:
      plan = self.stock_plan(graph)
      return wrap(plan, _initial_state) if isinstance(plan, Plan) else plan

    if self._compiles_users_folder:
      return SavedModelSession(self.model, self.job, stock, exported)
    return ProgramSession(self.model, self.job, exported)

  def start(self) -> None:
    super().start()
    for unit in self.first_units():
      self.backend.start_converter(unit, self.job)

  def wait(self) -> None:
    for unit in self.first_units():
      self._compile_once(unit)

  def first_units(self) -> list[Unit]:
    """Returns the units that are tried first, so that they can be compiled before any call.

    There are none if a graph cannot be compiled until a call gives it shapes.
    """
    graphs = self.model.declared_graphs
    if any(self._needs_shapes(graph) for graph in graphs):
      return []
    try:
      if self._stock_entries:
        units = [
          self._stock_unit(self._graphs_of_same_kind(graph)) for graph in self._stock_entries
        ]
        return list(dict.fromkeys(units))
      return [self.unit(graphs)] if graphs else []
    except Exception:  # It is raised again, for the calls that it affects.
      return []

  def compile(self, graph: Graph, inputs: Arrays) -> str | None:
    if graph.reads_variables:
      return None
    program = self._plan_of_first_call(graph, inputs).program
    program.compile_call(self.job, graph.entry, inputs)
    return program.route

  def file_calls(self, graph: Graph, inputs: Arrays) -> FileCalls | None:
    plan = self._plan_of_first_call(graph, inputs)
    if plan.kept or plan.arguments is not None:  # The program has state, or may be handed it.
      return None
    return FileCalls(
      program=plan.program,
      function=graph.entry,
      calls=[inputs],
      inputs=range(len(inputs)),
      outputs=range(len(graph.output_specs)),
    )

  def file_functions(self) -> dict[Graph, FileFunction]:
    reader, found = self.backend.reader, {}
    for unit, plan in self._plans.items():
      if isinstance(plan, Failure):
        continue
      program = reader.for_weights(plan.program) if reader else plan.program
      for graph in unit.graphs:
        inputs, outputs = range(len(graph.specs)), range(len(graph.output_specs))
        found[graph] = FileFunction(program, graph.entry, inputs, outputs)
    return found

  def _plan_of_first_call(self, graph: Graph, inputs: Arrays) -> Plan:
    """Compiles a call as if it were a session's first, and returns its plan."""
    stock = self.stock_plan(graph)
    if isinstance(stock, Plan):
      return stock
    return self.plan(graph, inputs, _initial_state, frozenset())

  @property
  def _compiles_users_folder(self) -> bool:
    """Whether the model is a SavedModel, and the backend's tool can read one as it is."""
    is_folder = isinstance(self.model.source, SavedModel)
    return is_folder and bool(self.backend.traits.saved_model_entries)

  @functools.cached_property
  def _stock_entries(self) -> dict[Graph, EntryPoint]:
    """The graphs that the backend's tool can take from the user's own folder."""
    if not self._compiles_users_folder:
      return {}
    found = {}
    for graph, entries in self.model.entries.items():
      usable = [entry for entry in entries if entry.kind in self.backend.traits.saved_model_entries]
      if usable and self.rewritten(graph) is graph:
        found[graph] = usable[0]
    return found

  def stock_plan(self, graph: Graph) -> Plan | NeedsExport:
    """Compiles a graph from the user's own folder and returns its plan, or why it needs an export.

    Only a refusal leads to an export. Any other failure is raised.
    """
    if self._needs_shapes(graph):
      cause = ExportCause.RUNTIME_CANNOT_RESIZE
      if self.job.settings.static_shapes:
        cause = ExportCause.STATIC_SHAPES
      return NeedsExport(UsedOwnExport(graph.name, cause))
    if graph not in self._stock_entries:
      return NeedsExport(UsedOwnExport(graph.name, self._why_it_is_no_entry(graph)))
    result = self._compile_in_group_or_alone(
      graph, self._graphs_of_same_kind(graph), self._stock_unit
    )
    if isinstance(result, Plan):
      return result
    if result.status != Status.UNSUPPORTED:
      raise BackendError.of(result)
    return NeedsExport(UsedOwnExport(graph.name, ExportCause.FOLDER_REFUSED, result))

  def _why_it_is_no_entry(self, graph: Graph) -> ExportCause:
    if self.rewritten(graph) is not graph:
      return ExportCause.REWRITTEN
    return ExportCause.NOT_A_SIGNATURE if graph.declared else ExportCause.NO_INPUT_SIGNATURE

  def _graphs_of_same_kind(self, graph: Graph) -> list[Graph]:
    """Returns the graphs that a tool reads with this one: all signatures, or all functions."""
    kind = self._stock_entries[graph].kind
    return [other for other, entry in self._stock_entries.items() if entry.kind == kind]

  def _stock_unit(self, graphs: Sequence[Graph]) -> Unit:
    """Returns the unit that has a tool read these graphs from the user's folder."""
    key = ("stock", *graphs)
    if key not in self._units:
      model = self.model
      entries = {graph.entry: self._stock_entries[graph] for graph in graphs}
      source = SourceFolder(model.source.path, model.source.tags, str(model.folder_digest), entries)
      is_whole_module = len(graphs) == len(self._graphs_of_same_kind(graphs[0]))
      folder = self._artifacts_folder(graphs, is_whole_module)
      self._units[key] = Unit(tuple(graphs), (), folder, model.instance, source)
    return self._units[key]

  def plan(
    self, graph: Graph, inputs: Arrays, read_state: StateReader, assigned: frozenset[Variable]
  ) -> Plan:
    """Compiles this library's export of a graph, and returns how to run the call on it.

    A graph with an input signature is tried together with the others that have one. `assigned` are
    the variables that were set from outside. `read_state` is for subclasses.
    """
    declared = self.model.declared_graphs if graph.declared else [graph]
    if self._needs_shapes(graph):
      compiled = self.model.with_shapes(graph, [array.shape for array in inputs])
      group = [compiled]
    else:
      compiled = graph
      group = [each for each in declared if not self._needs_shapes(each)]
    result = self._compile_in_group_or_alone(
      compiled, group, lambda graphs: self.unit(graphs, assigned)
    )
    if isinstance(result, Failure):
      raise BackendError.of(result)
    if graph not in self._export_warnings:
      self._export_warnings[graph] = self._export_warning(graph)
    warning = self._export_warnings[graph]
    return dataclasses.replace(result, warnings=(warning,)) if warning else result

  def _needs_shapes(self, graph: Graph) -> bool:
    """Whether a graph has open shapes that are to be fixed from each call's inputs."""
    runtime = self.backend.runtime
    cannot_resize = runtime is not None and not runtime.resizes_inputs
    return (self.job.settings.static_shapes or cannot_resize) and graph.has_open_shapes

  def _export_warning(self, graph: Graph) -> Fact | None:
    """Returns a warning if the user's own export would lack something that this library's has.

    It is None unless the user would export this model themselves, for a tool that reads
    SavedModels.
    """
    traits = self.backend.traits
    if not traits.saved_model_entries or not self.model.is_users or self._compiles_users_folder:
      return None
    return self.model.tracked.export_warning(graph, traits.loses_keras_weights)

  def _compile_in_group_or_alone(
    self, graph: Graph, group: Sequence[Graph], unit_of: Callable[[Sequence[Graph]], Unit]
  ) -> Plan | Failure:
    """Compiles a graph together with its group or, if that fails, alone.

    `unit_of` makes a unit of some graphs. When the graph compiles only alone, the group's failure
    is added to `notes`, and for a crash or a hang also to `warnings`.
    """
    together = self._compile_once(unit_of(group))
    if isinstance(together, Plan):
      return together
    if len(group) == 1 or together.setup_error:  # It would fail alone in the same way.
      return together
    if _is_fatal(together):
      has_a_fatal_method = any(_is_fatal(self._compile_once(unit_of([each]))) for each in group)
      if not has_a_fatal_method:  # No method's test would report the crash or the hang.
        return together
    alone = self._compile_once(unit_of([graph]))
    note = CompiledByMethod(together)
    if isinstance(alone, Plan) and note not in self.notes:
      self.notes.append(note)
      if _is_fatal(together):
        self.warnings.append(WholeModuleWasFatal(self.job.backend_id, together))
    return alone

  def unit(self, graphs: Sequence[Graph], assigned: frozenset[Variable] = frozenset()) -> Unit:
    """Returns the unit that exports these graphs, with the variables that anything may change."""
    known = [*self.model.graphs(), *self._rewritten.values()]
    # A graph that was traced since the last request may write to more variables.
    request = (*graphs, len(known), assigned)
    if request not in self._units:
      rewritten = tuple(self.rewritten(graph) for graph in graphs)
      mutable = assigned.union(*(graph.written for graph in (*known, *rewritten)))
      self._units[request] = self._exported_unit(rewritten, mutable)
    return self._units[request]

  def _exported_unit(self, graphs: tuple[Graph, ...], mutable: frozenset[Variable]) -> Unit:
    """Returns the one unit of these graphs whose state is the `mutable` variables that they use."""
    used = dict.fromkeys(variable for graph in graphs for variable in graph.variables)
    state = tuple(variable for variable in used if variable in mutable)
    if (graphs, state) not in self._units:
      is_whole_module = graphs[0].declared and len(graphs) == len(self.model.declared_graphs)
      folder = self._artifacts_folder(graphs, is_whole_module)
      self._units[graphs, state] = Unit(graphs, state, folder, self.model.instance)
    return self._units[graphs, state]

  def _artifacts_folder(self, graphs: Sequence[Graph], is_whole_module: bool) -> Path:
    """Returns a folder that no other unit has, relative to the backend's own."""
    preferred = Path() if is_whole_module else Path("methods", graphs[0].entry)
    taken = {unit.folder for unit in self._units.values()}
    if preferred in taken:
      return Path("methods", f"{graphs[0].entry}_{len(taken)}")
    return preferred

  def _compile_once(self, unit: Unit) -> Plan | Failure:
    """Compiles a unit unless that has been tried, and keeps the result and the file's path."""
    if unit in self._plans:
      return self._plans[unit]
    result = self._compile(unit)
    if isinstance(result, Plan) and result.program.path:
      self.paths.update((graph.name, result.program.path) for graph in unit.graphs)
    # An error of the setup is not kept, since the machine may be mended before the next call.
    if isinstance(result, Plan) or not result.setup_error:
      self._plans[unit] = result
    return result

  def _compile(self, unit: Unit) -> Plan | Failure:
    """Has the backend compile a unit, and returns any exception as a failure."""
    try:
      program = self.backend.compile(unit, self.job)
      self._write_description(program, unit)
      return Plan(program, unit.state)
    except Exception as error:
      failure = Failure.of(error, Stage.COMPILE)
      # A bug in this library must not count against the backend.
      is_ours = not isinstance(error, BackendError) and refusals.was_raised_by_us(error)
      return dataclasses.replace(failure, setup_error=failure.setup_error or is_ours)

  def _write_description(self, program: Program, unit: Unit) -> None:
    """Writes a note beside a compiled file on how to call it, if the file itself does not say."""
    if not self.job.module_dir:
      return
    reader = self.backend.reader
    has_names = bool(reader and reader.has_names)
    # The stock tools sort a dict's keys, and our export keeps their order. In a file whose values
    # have no names, nothing would show which of the two orders it has.
    is_reordered = any(interfaces.sorts_differently(graph) for graph in unit.graphs)
    hides_order = is_reordered and not has_names
    file_description.describe(program, unit.signatures(), self.job.module_dir, hides_order)


def _initial_state() -> State:
  return {}


def _is_fatal(result: Plan | Failure) -> bool:
  """Whether the compiler crashed or hung."""
  return isinstance(result, Failure) and result.status in (Status.CRASH, Status.TIMEOUT)
