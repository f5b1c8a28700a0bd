"""Running a user's SavedModel on programs that the stock tools made of the folder as it is."""

import dataclasses
from collections.abc import Callable

import numpy as np

from pyiree_tf_support.backends.base import Arrays, Job, Program, Session, State
from pyiree_tf_support.backends.session import Plan, Planner, ProgramSession, RouteError
from pyiree_tf_support.models.graph import Graph, Variable
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.traces.recording import CallRecord

# Returns the plan for a graph, or why the tool cannot take it from the folder.
StockPlanner = Callable[[Graph], Plan | str]
_FOREIGN_STATE = "a call that ran on another program has changed its variables"


class SavedModelSession(Session):
  """A stock program has no way to hand its state over, or to be given one.

  So when that is needed, this library's own export makes the same calls and takes over.
  """

  def __init__(self, model: Model, job: Job, stock: StockPlanner, exported: Planner) -> None:
    super().__init__(model)
    self._job, self._stock_planner = job, stock
    self._exported = ProgramSession(model, job, exported)
    self._stock = self._new_stock_session()
    # The stock program that last changed each variable, or None if the export did.
    self._writers: dict[Variable, Program | None] = {}
    self._plan: Plan
    self._unseen_by_export: list[tuple[Graph, Arrays]] = []

  def _new_stock_session(self) -> ProgramSession:
    return ProgramSession(self.model, self._job, lambda graph, *_: self._plan)

  def call(self, graph: Graph, inputs: Arrays, record: CallRecord) -> Arrays:
    if graph.reads_variables:
      is_copy = any(self._writers.get(variable) for variable in graph.variables)
      return self._on_export(graph, inputs, record, "its own program hides them" * is_copy)
    record.reached_program = False
    try:
      plan = self._stock_planner(graph)
    except RouteError as error:
      record.route = error.route
      raise
    if isinstance(plan, str):
      return self._on_export(graph, inputs, record, plan)
    writers = {self._writers[v] for v in graph.variables if v in self._writers}
    if writers - {plan.program}:
      return self._on_export(graph, inputs, record, _FOREIGN_STATE)
    self._plan = plan
    outputs = self._stock.call(graph, inputs, record)
    if writers and record.invocation:  # A flagfile starts from the initial state.
      record.invocation = dataclasses.replace(record.invocation, outputs=None)
    self._writers.update(dict.fromkeys(graph.written, plan.program))
    self._unseen_by_export += [(graph, inputs)] * bool(graph.written)
    return outputs

  def _on_export(self, graph: Graph, inputs: Arrays, record: CallRecord, why: str) -> Arrays:
    if any(self._writers.get(variable) for variable in graph.variables):
      self._catch_up()
    outputs = self._exported.call(graph, inputs, record)
    self._writers.update(dict.fromkeys(graph.written))
    record.warnings = [*record.warnings, export_warning(graph, why)] if why else record.warnings
    return outputs

  def _catch_up(self) -> None:
    while self._unseen_by_export:
      self._exported.call(*self._unseen_by_export.pop(0), CallRecord())

  def read_state(self) -> dict[Variable, np.ndarray]:
    self._catch_up()
    return self._exported.read_state()

  def write_state(self, state: State) -> None:
    if any(self._writers.values()):
      self._stock = self._new_stock_session()
    self._writers, self._unseen_by_export = dict.fromkeys(state), []
    self._exported.write_state(state)


def export_warning(graph: Graph, why: str) -> str:
  what = "read the variables from" if graph.reads_variables else f"ran {graph.name} on"
  return f"{what} this library's own export, and not the SavedModel as it is: {why}."
