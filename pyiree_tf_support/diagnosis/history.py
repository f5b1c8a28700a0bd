"""The calls of a trace as programs with flat inputs and outputs."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.base import Arrays
from pyiree_tf_support.diagnosis.graph import dataflow
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow
from pyiree_tf_support.models.graph import Graph, Variable, to_array
from pyiree_tf_support.models.model import Binder, Model
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.compare import output_tolerance
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, elements, structure
from pyiree_tf_support.values.tolerance import Tolerance

State = Mapping[Variable, Any]


@dataclasses.dataclass(frozen=True)
class Output:
  """One result of a call, from both sides."""

  position: int
  path: str
  expected: np.ndarray
  actual: np.ndarray
  tolerance: Tolerance

  @property
  def is_comparable(self) -> bool:
    same_type = dtypes.dtype_name(self.expected.dtype) == dtypes.dtype_name(self.actual.dtype)
    return same_type and self.expected.shape == self.actual.shape

  @functools.cached_property
  def differs(self) -> np.ndarray:
    """Which elements are outside the tolerance. It is a single true when none can be compared."""
    if not self.is_comparable:
      return np.array(True)
    is_inexact = dtypes.is_inexact(self.expected.dtype)
    limits = self.tolerance.resolve(self.expected.dtype) if is_inexact else (0.0, 0.0)
    pairs = zip(elements.chunks(self.expected), elements.chunks(self.actual), strict=True)
    parts = [elements.excess(expected, actual, *limits) > 0 for expected, actual in pairs]
    return np.concatenate([np.zeros(0, bool), *parts]).reshape(self.expected.shape)


@dataclasses.dataclass(frozen=True, eq=False)
class TracedCall:
  """A call on the target.

  Attributes:
    number: Its place in the trace, from 1, or None for a call that was left out of the trace.
    reference_inputs: What the reference was given, or None if it made no such call.
    outputs: Its results, if they were compared.
    resets: How often the module had been put back in its initial state before it.
  """

  step: ModuleCall
  number: int | None
  graph: Graph
  program: Dataflow
  inputs: Arrays
  reference_inputs: Arrays | None
  outputs: Sequence[Output]
  resets: int = 0

  def __str__(self) -> str:
    which = f"call {self.number}" if self.number else "an unrecorded call"
    return f"{which}, {describe_call(self.step)}"

  @functools.cached_property
  def differing(self) -> list[Output]:
    return [output for output in self.outputs if output.differs.any()]

  @functools.cached_property
  def written(self) -> dict[int, Variable]:
    """The variables that it assigns to, by the position of their contents among the outputs."""
    first = len(self.program.outputs) - len(self.program.written)
    captures = (self.graph.captures[i - len(self.inputs)] for i in self.program.written)
    return {
      i: capture for i, capture in enumerate(captures, first) if isinstance(capture, Variable)
    }

  def operands(self, inputs: Arrays, state: State) -> list[Any]:
    return operands(self.graph, inputs, state)

  def state_after(self, state: State, results: Sequence[Any]) -> State:
    return {**state, **{variable: results[i] for i, variable in self.written.items()}}


def operands(graph: Graph, inputs: Arrays, state: State) -> list[Any]:
  """Returns a program's inputs: the arguments, and then what the function captured."""
  return [*inputs, *(_contents(capture, state) for capture in graph.captures)]


def _contents(capture: Any, state: State) -> Any:
  if isinstance(capture, Variable):
    return state.get(capture, capture.initial_array)
  return capture if capture.dtype in (tf.resource, tf.variant) else to_array(capture)


def calls_of(
  model: Model, trace: Trace, steps: Sequence[ModuleCall], reference_steps: Sequence[ModuleCall]
) -> list[TracedCall]:
  """Returns the calls that reached the target, in order."""
  numbers = {id(step): number for number, step in enumerate(trace.calls, 1)}
  bound, resets, binder = {}, [0], Binder(model)
  for index, step in enumerate(steps):
    resets.append(resets[-1] + step._follows_reset)
    binder = Binder(model) if step._follows_reset else binder
    if not _is_rejected(step, reference_steps[index : index + 1]):
      bound[index] = binder.bind(step.method, step.inputs, step.kwargs)
  written = {variable for graph in model.graphs() for variable in graph.written}
  program_for = functools.cache(lambda graph: program_of(graph, written))
  calls, in_step = [], True
  for index, call in bound.items():
    step, other = steps[index], next(iter(reference_steps[index:]), None)
    in_step = in_step and other is not None and other.method == step.method and not other.failure
    theirs = None
    if other and in_step:
      reads = call.graph.reads_variables
      theirs = call if reads else model.bind(other.method, other.inputs, other.kwargs)
    in_step = theirs is not None and theirs.graph is call.graph
    outputs = []
    if other and in_step and id(step) in numbers and not step.failure:
      outputs = _outputs(other, step, output_tolerance(other, trace))
    reference_inputs = theirs.inputs if theirs and in_step else None
    number, graph, program = numbers.get(id(step)), call.graph, program_for(call.graph)
    calls.append(
      TracedCall(
        step, number, graph, program, call.inputs, reference_inputs, outputs, resets[index + 1]
      )
    )
  return calls


def before(call: TracedCall, calls: Sequence[TracedCall]) -> list[TracedCall]:
  """Returns the calls that ran since the module was last in its initial state."""
  earlier = calls[: calls.index(call)]
  return [each for each in earlier if each.resets == call.resets and not each.step.failure]


def leading_to(call: TracedCall, calls: Sequence[TracedCall]) -> list[TracedCall]:
  """Returns the earlier calls that changed the state, and then `call`."""
  return [*(each for each in before(call, calls) if each.written), call]


def _is_rejected(step: ModuleCall, reference: Sequence[ModuleCall]) -> bool:
  """Whether both sides raised, as a trace function may expect them to."""
  if not step.failure:
    return False
  both_failed = any(other.failure for other in reference)
  return step.failure.bad_call or (step.failure.status == "error" and both_failed)


def program_of(graph: Graph, written: set[Variable]) -> Dataflow:
  fixed = [
    position
    for position, capture in enumerate(graph.captures, len(graph.specs))
    if (capture not in written if isinstance(capture, Variable) else capture.dtype != tf.resource)
  ]
  return dataflow.from_function(graph.concrete, fixed)


def _outputs(reference: ModuleCall, target: ModuleCall, tolerance: Tolerance) -> list[Output]:
  expected, actual = (
    {
      path: structure.as_array(leaf)
      for path, leaf in structure.walk(call.result, "output")
      if leaf is not None
    }
    for call in (reference, target)
  )
  return [
    Output(position, path, expected[path], actual[path], tolerance)
    for position, path in enumerate(actual)
    if path in expected
  ]
