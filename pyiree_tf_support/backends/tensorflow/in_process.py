"""Running a model's own graphs, on its own variables."""

import time
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.base import Arrays, Job, Session, State
from pyiree_tf_support.backends.executable import RewritingExecutable
from pyiree_tf_support.backends.models.graph import (
  Graph,
  Variable,
  flat_tensors,
  functions_run_eagerly,
  holding,
  to_array,
)
from pyiree_tf_support.backends.models.model import Model
from pyiree_tf_support.backends.tensorflow import instrumentation
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend
from pyiree_tf_support.traces.failure import BackendError, Stage, Status
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import structure


class InProcessExecutable(RewritingExecutable):
  backend: TensorFlowBackend

  def __init__(self, backend: TensorFlowBackend, model: Model, job: Job) -> None:
    super().__init__(backend, model, job)
    self.ran: set[Graph] = set()

  def new_session(self) -> Session:
    # State outside variables, in a table or in Python, can be reset only by building afresh.
    if any(graph.digest is None for graph in self.ran):
      self.model, self.ran = self.model.rebuilt(), set()
    return _Session(self)


class _Session(Session):
  def __init__(self, executable: InProcessExecutable) -> None:
    super().__init__(executable.model)
    self._executable = executable
    self._state: dict[Variable, Any] = {}

  def call(self, graph: Graph, inputs: Arrays, record: CallRecord) -> Arrays:
    self._executable.ran.add(graph)
    graph = self._executable.rewritten(graph)
    eager = self._executable.backend.eager or tf.config.functions_run_eagerly()
    written = graph.variables if eager else graph.written
    tensors = [tf.constant(array) for array in inputs]
    with holding(graph.variables, self._state):
      start = time.perf_counter()
      try:
        outputs = self._run(graph, tensors, eager)
        record.seconds = time.perf_counter() - start
      finally:
        self._state.update((variable, variable.read()) for variable in written)
    return [to_array(output) for output in outputs]

  def _run(self, graph: Graph, tensors: list[tf.Tensor], eager: bool) -> list[tf.Tensor]:
    run = _op_by_op if eager else _as_graph
    if not (debugger := instrumentation.current()):
      return run(graph, tensors)
    with instrumentation.watched():
      # The model's own graph is shared with the other backends, so the debugger gets a twin.
      if not eager and graph not in debugger.traces:
        debugger.traces[graph] = self.model.retrace(graph, graph.python_function)
      return run(debugger.traces.get(graph, graph), tensors)

  def read_state(self) -> dict[Variable, np.ndarray]:
    return {v: to_array(tf.convert_to_tensor(value)) for v, value in self._state.items()}

  def write_state(self, state: State) -> None:
    self._state = dict(state)


def _as_graph(graph: Graph, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
  # The arguments have been checked already; checking again would cost more than a small call.
  return graph.concrete._call_flat(tensors, graph.concrete.captured_inputs) or []


def _op_by_op(graph: Graph, tensors: list[tf.Tensor]) -> list[tf.Tensor]:
  with functions_run_eagerly(True):
    outputs, template = flat_tensors(graph.python_function(*tensors), graph.name)
  by_path = dict(zip(_paths(template), outputs, strict=True))
  if sorted(by_path) != sorted(paths := _paths(graph.template)):
    summary = f"op by op it returns {list(by_path)}, but as a graph {paths}"
    raise BackendError(Status.ERROR, Stage.RUN, summary)
  return [by_path[path] for path in paths]  # A dict's keys may come in another order.


def _paths(template: Any) -> list[str]:
  return [path for path, leaf in structure.walk(template, "output") if leaf is not None]
