"""Another file as what a file is held to. It is usually the same model in float32."""

import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileGraph, FileOp
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.differences import ResultDiffers
from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo, TwinIsNotReference
from pyiree_tf_support.diagnosis.quantization.original import OpDifference, RunnableOriginal
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.rounding_reach import RoundingReach
from pyiree_tf_support.diagnosis.quantization.worst_calls import BatchesByCall, joined
from pyiree_tf_support.diagnosis.weights.file_pairing import PairedLayer

# Of a step. Two files that were given one range have steps this near each other.
_SAME_STEP = 1e-6
# A tensor is one of the reference's if it is off by at most this many times the effect of rounding.
_TIMES_THE_ROUNDING = 4.0


class FileOriginal(RunnableOriginal):
  """A reference file. The twin gets its constants, and must then give its answers.

  A reference that computes with integers has a loss of its own, so its own twin stands for it.

  Args:
    layers: The pairing of the two files' constants.
  """

  kind = HeldTo.FILE

  def __init__(
    self,
    file: FileUnderExamination,
    input_names: Sequence[str],
    output_names: Sequence[str],
    reference: FileUnderExamination,
    layers: Sequence[PairedLayer],
  ) -> None:
    super().__init__(file, input_names)
    self.reference = reference
    self._output_names = output_names
    self._is_all_float = all(op.arithmetic == "float" for op in reference.graph.ops)
    self._inexact = {op.index: op for op in file.graph.ops if op.rounds_constants}
    self._taken: set[int] = set()  # The reference's constants that the twin has been given.
    self.trained = _tensors_with_ranges_of(reference.graph, file.graph)
    self._take_constants(layers)

  def check_worst_calls(self, calls: BatchesByCall) -> None:
    """Holds the file to the reference on the first call, and where the twin strays most."""
    worst = [batch for batches in calls.values() for batch in batches]
    self._hold(worst[0])
    super().check_samples(worst[1:], self._unrounded_answers(worst[1:]))

  def check_samples(self, samples: Sequence[Arrays], twin_answers: Sequence[Arrays]) -> None:
    if self.trained:  # The reference's twin rounds no tensor, so neither may this one.
      twin_answers = self._unrounded_answers(samples)
    super().check_samples(samples, twin_answers)

  def _take_constants(self, layers: Sequence[PairedLayer]) -> None:
    """Gives the twin the reference's constants, and notes the ops that have other ones."""
    graph = self._file.graph
    settled = set()
    for layer in layers:
      op = graph.producers.get(layer.target_result)
      if not op:  # Nothing uses its result.
        continue
      if layer.difference:
        place = self.place_of(op.index)
        self.differences[op.index] = OpDifference(op, place, layer.difference, is_in_weights=True)
      if layer.difference or layer.is_confirmed:
        settled.add(op.index)
      if layer.constants:
        read = self.reference.examiner.constant
        values = {ours: read(theirs).values for ours, theirs in layer.constants.items()}
        self._file.examiner.use_constants(op.index, values)
        self._taken.update(layer.constants.values())
        if values.keys() >= set(op.constants):
          self._inexact.pop(op.index, None)
    self.uncompared = [op for op in graph.ops if op.weights is not None and op.index not in settled]

  def _unrounded_answers(self, calls: Sequence[Arrays]) -> list[list[np.ndarray]]:
    return [self._file.examiner.run_unrounded(each, self._file.graph.outputs) for each in calls]

  def _answers(self, calls: Sequence[Arrays]) -> Sequence[Arrays]:
    return [self._answer(inputs) for inputs in calls]

  def _answer(self, inputs: Arrays) -> Arrays:
    """Returns the reference's outputs for one call of the file, whatever its own batch size is."""
    examiner = self.reference.examiner
    run = examiner.run_file if self._is_all_float else examiner.run_twin
    batches = self.reference.batches_of(inputs)
    results = [run(batch) for batch in batches]
    for given, taken in zip(inputs, batches[0], strict=True):
      if given.shape != taken.shape:  # It was cut up, or filled up.
        return [np.concatenate(parts)[: len(given)] for parts in zip(*results, strict=True)]
    return results[0]

  def _compare_ops(self, inputs: Arrays) -> None:
    """Blames an op if the twin's answer is far from the reference's, and doubts one that is off."""
    self._file.budget.begin("holding the file's ops in float32 to the reference")
    reach = RoundingReach(self._file, [inputs], dithered=list(self._inexact))
    for position, expected in enumerate(self._answer(inputs)):
      found = reach.of_twin(position, expected)
      if found == Reach.WITHIN or self._is_the_references_rounding(inputs, position, expected):
        continue
      self.confirms_the_rest = False
      if self.differences:  # Those may be the whole cause.
        return
      if found == Reach.FAR_BEYOND and self._is_twin_faithful():
        self._blame(inputs, position, expected)
      else:
        self.doubt(TwinIsNotReference(self._output_names[position], self.kind))

  def _is_the_references_rounding(
    self, inputs: Arrays, position: int, expected: np.ndarray
  ) -> bool:
    """Whether the twin is off only by rounded constants of the reference that it was not given.

    Those inside a loop are such.
    """
    not_taken = [
      op.index
      for op in self.reference.graph.ops
      if op.rounds_constants and not (op.constants and self._taken.issuperset(op.constants))
    ]
    if not not_taken:
      return False
    reach = RoundingReach(self.reference, self.reference.batches_of(inputs), dithered=not_taken)
    ours = joined([self._unrounded_answers([inputs])[0][position]], like=expected)
    return reach.of(position, ours, expected) == Reach.WITHIN

  def _is_twin_faithful(self) -> bool:
    """Whether the twin of a sound file would be sure to give the reference's answers.

    It is not if a quantiser may have done more to some constant than round it, as by clipping it,
    or if one side has an op that a converter replaces with a range.
    """
    if any(op.type == "FAKE_QUANT" for op in (*self._file.graph.ops, *self.reference.graph.ops)):
      return False
    for op in self._inexact.values():
      limits = [self._file.examiner.constant(index).limits for index in op.constants]
      if op.weights is not None or any(np.isfinite(low).any() for low, _ in limits):
        return False
    return not self.uncompared

  def _blame(self, inputs: Arrays, position: int, expected: np.ndarray) -> None:
    """Adds a difference for the first op, on the way to an output, that the reference lacks."""
    graph = self._file.graph
    output = graph.outputs[position]
    errors = self._tensors_without_counterparts(inputs)
    on_the_way = [output]
    for index in on_the_way:  # The list grows as it is read.
      operands = graph.producers[index].inputs if index in graph.producers else ()
      on_the_way += [each for each in operands if each in errors and each not in on_the_way]
    computed = [each for each in on_the_way if each in errors and graph.producers[each].computes]
    first = min(computed, key=lambda each: graph.producers[each].index, default=output)
    # A result that is a constant or an input gets an op that comes after all the real ones.
    stand_in = FileOp(len(graph.ops), "result", inputs=(), outputs=(first,), arithmetic="float")
    op = graph.producers.get(first, stand_in)
    error = errors.get(first, math.inf)
    if first == output or math.isinf(error):
      ours = joined([self._unrounded_answers([inputs])[0][position]], like=expected)
      error = math.inf if ours is None else float(margins.difference(ours, expected).max())
    self.differences[op.index] = OpDifference(op, self.place_of(op.index), ResultDiffers(error))

  def _tensors_without_counterparts(self, inputs: Arrays) -> dict[int, float]:
    """Returns the twin's real tensors that the reference has none like, each with its least error.

    That is the largest in any element. It is infinite if the reference has no tensor of that size.
    """
    batch, *_ = self.reference.batches_of(inputs)
    if [array.shape for array in batch] != [array.shape for array in inputs]:
      return {}  # With another batch size, no tensor has the size of its counterpart.
    examiner, wanted = self._file.examiner, _real_results(self._file.graph)
    theirs = [
      *batch,
      *self.reference.examiner.run_unrounded(batch, _real_results(self.reference.graph)),
    ]
    ours = examiner.run_unrounded(inputs, wanted)
    shaken = examiner.run_shaken(inputs, wanted, list(self._inexact), 0)
    found = {}
    for index, array, moved in zip(wanted, ours, shaken, strict=True):
      alike = [each for each in theirs if each.size == array.size and each.dtype == array.dtype]
      least = min((_largest_error(array, each) for each in alike), default=math.inf)
      effect = _largest_error(array, moved) if moved.size == array.size else 0.0
      if least > _TIMES_THE_ROUNDING * effect + margins.float_rounding(array).max(initial=0):
        found[index] = least
    return found


def _largest_error(array: np.ndarray, other: np.ndarray) -> float:
  return float(margins.difference(array, other.reshape(array.shape)).max(initial=0))


def _real_results(graph: FileGraph) -> list[int]:
  return [index for index in graph.producers if graph.tensors[index].is_real]


def _tensors_with_ranges_of(reference: FileGraph, graph: FileGraph) -> set[int]:
  """Returns a file's tensors that are quantised just as one of the reference's is.

  Both files of a model that has learnt its ranges have those, so clipping to them is no loss.
  """
  theirs = {
    (each.scale.step, each.range[0])
    for each in reference.tensors.values()
    if each.scale and each.range
  }
  found = set()
  for index, op in graph.producers.items():
    tensor = graph.tensors[index]
    if not tensor.scale or not tensor.range or op.role in ("squashes", "fixed_range"):
      continue
    for step, low in theirs:
      has_same_step = math.isclose(step, tensor.scale.step, rel_tol=_SAME_STEP)
      if has_same_step and abs(low - tensor.range[0]) < step / 2:
        found.add(index)
  return found
