"""A TensorFlow model as what a file is held to."""

import itertools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.core.executable import Executable
from pyiree_tf_support.backends.core.opened_file import Arrays, FileCalls, FileOp
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.source_names import SourceNames
from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.history import TracedCall
from pyiree_tf_support.diagnosis.quantization.answers_original import AnswersOriginal
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo, SourceIsNotReference
from pyiree_tf_support.diagnosis.quantization.original import (
  OpDifference,
  OpPlace,
  Original,
  RunnableOriginal,
)
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.source_check import SourceCheck
from pyiree_tf_support.diagnosis.quantization.source_graph import SourceGraph
from pyiree_tf_support.diagnosis.quantization.worst_calls import (
  BatchesByCall,
  ExaminedOutput,
  WorstCall,
  joined,
)
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.models.variables import holding, to_array
from pyiree_tf_support.values import dtypes

# The source stands for the reference if it is this many times nearer to it than the file is.
_TIMES_NEARER = 10


def examination_of(
  executable: Executable,
  calls: Sequence[TracedCall],
  budget: Budget,
  among: Sequence[TracedCall] = (),
) -> Examination:
  """Returns the examination of a file against its source, given a trace's calls of one method."""
  first = calls[0]
  # Another method may have changed the variables, before these calls or between them.
  is_whole = not any(call.written and call.graph is not first.graph for call in among)

  def file_calls(inputs: Arrays) -> FileCalls | None:
    return executable.file_calls(first.graph, inputs)

  def original_of(file: FileUnderExamination) -> Original:
    if not first.written:
      return SourceOriginal(file, executable.model, first)
    if not file.graph.variables:
      raise Undecided("the model keeps state in variables, so the file cannot be examined")
    # Nothing says which variable is which, so the file is held to the answers of the whole stream.
    names = executable.model.interface(first.graph)["inputs"]["names"][0]
    return AnswersOriginal(file, names, has_answers=True)

  worst = [_as_worst_call(first, follows_reset=True)]
  for earlier, call in itertools.pairwise(calls):
    worst.append(_as_worst_call(call, follows_reset=call.resets != earlier.resets))
  follows_state = bool(first.written) and is_whole
  return Examination(file_calls, worst, original_of, budget, follows_state)


def _as_worst_call(call: TracedCall, follows_reset: bool) -> WorstCall:
  outputs = [
    ExaminedOutput(each.position, each.path, each.actual, each.expected, bool(each.differs.any()))
    for each in call.outputs
  ]
  return WorstCall(call.inputs, outputs, follows_reset)


class SourceOriginal(RunnableOriginal):
  """One method of a model. `call` is any call of it."""

  kind = HeldTo.SOURCE

  def __init__(self, file: FileUnderExamination, model: Model, call: TracedCall) -> None:
    super().__init__(file, input_names=model.interface(call.graph)["inputs"]["names"][0])
    self._graph = call.graph
    self._names = SourceNames(model)
    self._check = SourceCheck(SourceGraph(call, file.budget), file.examiner)
    self.trained = self._check.trained
    self._known_answers: dict[int, list[np.ndarray]] = {}  # By the `id` of the inputs.
    self._answered: list[Arrays] = []  # Holding on to them keeps each `id` theirs.
    self._check_types(call)

  def check_worst_calls(self, calls: BatchesByCall) -> None:
    """Holds the file to the source on the first call, and on those where the twin strays most."""
    worst = [batch for batches in calls.values() for batch in batches]
    self._hold(worst[0])
    self._file.budget.begin("running the source on the worst samples")
    for call, batches in calls.items():
      self._check_reference(call, batches)
    self.check_samples(worst, [self._file.examiner.run_twin(inputs) for inputs in worst])

  def _check_types(self, call: TracedCall) -> None:
    """Raises `Undecided` unless the twin and the source compute in the same types."""
    graph = self._file.graph
    for index, spec in zip(graph.inputs, call.graph.specs, strict=True):
      if graph.tensors[index].dtype != spec.dtype.name:
        raise Undecided(f"the file takes another type where the source takes {spec.dtype.name}")
    for node in call.program.nodes:
      if any(value.tensor.dtype.name in ("float16", "bfloat16") for value in node.outputs):
        raise Undecided("the source computes in half precision, so the file cannot be examined")

  def _check_reference(self, call: WorstCall, batches: Sequence[Arrays]) -> None:
    """Adds a doubt unless the source gives the reference's answers on the batches of one call.

    The file is examined against the source, but has failed against the reference. The two can
    differ, as when splitting a call into batches changes the answers.
    """
    results = self._answers(batches)
    for output in call.differing:
      assert output.expected is not None
      again = joined([result[output.position] for result in results], like=output.expected)
      if again is None or not _is_nearer(again, output.actual, output.expected):
        self.doubt(SourceIsNotReference())

  def _answers(self, calls: Sequence[Arrays]) -> Sequence[Arrays]:
    """Returns the source's outputs for each call. A call is run once, on the initial weights."""
    with holding(self._graph.variables, {}):
      for inputs in calls:
        if id(inputs) in self._known_answers:
          continue
        self._file.budget.check()
        try:
          results = self._graph.function(*inputs)
          self._known_answers[id(inputs)] = [to_array(tensor) for tensor in results]
          self._answered.append(inputs)
        except (tf.errors.OpError, TypeError, ValueError):
          raise Undecided("the source does not take the batches that the file does") from None
    return [self._known_answers[id(inputs)] for inputs in calls]

  def _compare_ops(self, inputs: Arrays) -> None:
    self._file.budget.begin("holding each op of the file to the source")
    try:
      self._check.run(inputs)
    finally:  # What was found stands even if the time has run out.
      self.uncompared = self._check.uncompared
      for index, each in self._check.differences.items():
        place = self._place_at(each.node)
        self.differences[index] = OpDifference(each.op, place, each.difference, each.is_in_weights)

  def _own_place(self, op: FileOp) -> OpPlace | None:
    return self._place_at(self._check.places.get(op.index))

  def _place_at(self, node: Node | None) -> OpPlace | None:
    return OpPlace(self._names.op(node), self._names.layer(node)) if node else None


def _is_nearer(replayed: np.ndarray, actual: np.ndarray, expected: np.ndarray) -> bool:
  """Whether the source's answer is the expected one, or is far nearer to it than the file's."""
  if margins.is_tight(replayed, expected):
    return True
  if actual.shape != expected.shape or not dtypes.is_inexact(expected.dtype):
    return False
  error_of_source = margins.difference(replayed, expected).max()
  error_of_file = margins.difference(actual, expected).max()
  return bool(error_of_source < error_of_file / _TIMES_NEARER)
