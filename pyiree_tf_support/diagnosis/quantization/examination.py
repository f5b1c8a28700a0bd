"""Gathering the evidence on one function of a file: its original, the kernels and the ranges.

The "twin" is the file's ops in float32. It is compared with the original (`original.py`) to check
the converter, and the file's real run is compared with it to check the kernels. A "call of the
file" is the inputs of one run of it, and one call of the original may take several, as when the
file has a fixed batch size.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

from pyiree_tf_support.backends.core.opened_file import FLOAT32_BYTES, FileCalls
from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.backends.litert_runtimes.half import LiteRtInHalfPrecision
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import streams
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  NonFiniteOnOneSide,
  ShownTensorsChangeAnswers,
)
from pyiree_tf_support.diagnosis.quantization.half_run import HalfFinding
from pyiree_tf_support.diagnosis.quantization.original import Original
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.worst_calls import WorstCall, joined

# The counts of samples trade time against what a rare input would show.
# So many are surveyed however late it is.
_MIN_SAMPLES = 4
# On so many, the error of each tensor is measured. A file with no ranges needs no more.
_MEASURED_SAMPLES = 8
# On so many, the kernels are checked. A file with ranges gets at least these.
_CHECKED_SAMPLES = 32
# The most that are surveyed for their ranges, however small the model is.
_MAX_SAMPLES = 128
# A simulation runs at least so many, if there are that many.
_SIMULATED_SAMPLES = 16
# In elements of tensors. A model gets more than the least samples for as long as they fit in this.
_WORK = 4_000_000
# In elements. What it costs to run an op at all, however small its tensors are.
_OVERHEAD_OF_AN_OP = 2000
# Of each tensor: stored, dequantised, the twin's, and those inside the interpreters.
_TENSOR_COPIES = 6
# Of each weight, in float32: those in the twin's ops and in their interpreters.
_WEIGHT_COPIES = 4


class Examination:
  """The evidence on one function of a file.

  Args:
    calls: Those that hold the worst samples. There is at least one.
    original_of: Returns what the opened file is to be held to.
    follows_state: The calls are a stream from its start, so a file with variables can be examined.

  Attributes:
    file: As it is opened in a worker.
    made: The first of the calls as calls of the file, with the program and function that take them.
    examiner: Runs the file and its twin, in a worker.
    graph: The file's ops and tensors.
    original: What the file is held to, with what that has found.
    samples: The calls of the file that stood for the user's data.
    has_lost_samples: Some were chosen for being of a lost class, so they are no fair draw. The
      caller sets this.
    has_made_up_state: The drawn samples were run as one stream, which the user's never were.
    doubts: Why a part of the file could not be examined. The original adds to the same list.
    in_half: On a runtime in half precision, what explains each call of the file that differs.
  """

  def __init__(
    self,
    file_calls: Callable[[Arrays], FileCalls | None],
    calls: Sequence[WorstCall],
    original_of: Callable[[FileUnderExamination], Original],
    budget: Budget,
    follows_state: bool = True,
  ) -> None:
    self.budget = budget
    self.samples: list[Arrays] = []
    self.has_lost_samples = False
    self.has_made_up_state = False
    self.in_half: list[HalfFinding] = []
    self._work_of_a_call = 0  # In elements.
    self.file = FileUnderExamination(file_calls, calls[0].inputs, budget, follows_state)
    self.made = self.file.made
    self.examiner = self.file.examiner
    self.graph = self.file.graph
    self.calls = [call.dequantized(self.graph) for call in calls]
    if self.graph.variables:
      self.calls = streams.with_the_files_state(self.file, self.calls)
    self.original = original_of(self.file)
    self.doubts = self.original.doubts

  def check_worst_calls(self) -> None:
    """Checks the kernels on each call that differs, and holds the file to its original on those.

    The results are left in `examiner`, `original` and `doubts`.
    """
    self.budget.begin("checking each op of the file on its own")
    batches_by_call = {}
    for call in self.calls:
      if call.differing:
        batches_by_call[call] = self._prepare_file_calls(call.inputs)
        self._check_kernels(call, batches_by_call[call])
    if self.graph.variables:
      self.original.check_worst_calls(streams.as_whole_runs(self.file, self.calls))
    else:
      self.original.check_worst_calls(batches_by_call)

  def survey(self, draw: Sequence[Arrays]) -> None:
    """Measures the file on a fair draw of the samples, or else on all of `calls`.

    The samples that there was time for are added to `samples`.
    """
    self.budget.begin("measuring each op of the file on the samples")
    if self.graph.variables:
      self.has_made_up_state = bool(draw) and not streams.stand_alone(self.calls)
      samples = self._single_samples(streams.with_the_twins_state(self.file, self.calls, draw))
    else:
      samples = self._single_samples(draw or [call.inputs for call in self.calls])
    twin_answers = []
    for number, inputs in enumerate(itertools.islice(samples, _MAX_SAMPLES)):
      if self._is_enough(number):
        break
      checks_kernels = number < _CHECKED_SAMPLES
      measures = number < _MEASURED_SAMPLES
      twin_answers.append(self.examiner.add_sample(inputs, checks_kernels, measures))
      self.samples.append(inputs)
    self.original.check_samples(self.samples, twin_answers)
    self._look_for_a_rare_overflow(draw)

  @property
  def simulated(self) -> int:
    """How many of the samples a simulation runs."""
    return min(len(self.samples), max(_SIMULATED_SAMPLES, _WORK // self._work_of_a_call))

  def _is_enough(self, count: int) -> bool:
    """Whether a survey ends after so many samples."""
    if count >= _MIN_SAMPLES and self.budget.elapsed > self.budget.seconds / 2:
      return True
    if not self.graph.has_ranges:
      return count >= _MEASURED_SAMPLES
    return count >= _CHECKED_SAMPLES and count * self._work_of_a_call > _WORK

  def _prepare_file_calls(self, inputs: Arrays) -> Sequence[Arrays]:
    """Returns a call of the original as calls of the file, and estimates what one of those costs.

    It raises if that would take too much memory, and stores the work in `_work_of_a_call`.
    """
    graph = self.graph
    batches = self.file.batches_of(inputs)
    # Where the file leaves a size open, all of its tensors are taken to grow as its inputs do.
    declared = sum(graph.tensors[index].size for index in graph.inputs) or 1
    growth = max(1, sum(array.size for array in batches[0]) // declared)
    elements = growth * sum(tensor.size for tensor in graph.tensors.values())
    tensor_bytes = FLOAT32_BYTES * elements
    self.budget.check_memory(_TENSOR_COPIES * tensor_bytes + _WEIGHT_COPIES * graph.weight_bytes)
    self._work_of_a_call = elements + _OVERHEAD_OF_AN_OP * len(graph.ops)
    return batches

  def _single_samples(self, calls: Iterable[Arrays]) -> Iterator[Arrays]:
    """Yields calls of the original as calls of the file, with one sample each if it takes that."""
    for inputs in calls:
      for batch in self._prepare_file_calls(inputs):
        batch_sizes = {array.shape[:1] for array in batch}
        if not self.graph.has_open_batch or len(batch_sizes) != 1:
          yield batch
          continue
        for row in range(len(batch[0])):
          yield [array[row : row + 1] for array in batch]

  @property
  def _may_hide_an_overflow(self) -> bool:
    """XNNPACK keeps some ops in float32, such as a mean of squares, and a phone's GPU does not."""
    is_fp16 = isinstance(self.made.program.made_by, LiteRtInHalfPrecision)
    return is_fp16 and not any(each.harmful for each in self.in_half)

  def _look_for_a_rare_overflow(self, draw: Sequence[Arrays]) -> None:
    """Simulates a phone on the drawn sample that has the most tensors beyond float16's range."""
    if not self._may_hide_an_overflow:
      return
    most, found = 0, None
    for number, inputs in enumerate(itertools.islice(self._single_samples(draw), _MAX_SAMPLES)):
      is_late = self.budget.elapsed > self.budget.seconds / 2
      if is_late or (number >= _MEASURED_SAMPLES and number * self._work_of_a_call > _WORK):
        break
      count = self.examiner.count_too_large(inputs)
      if count > most:
        most, found = count, inputs
    if found is not None:
      self._simulate_a_phone(found)

  def _simulate_a_phone(self, inputs: Arrays) -> None:
    """On `fp16`, adds a value that would spoil a call if every op were in half precision."""
    if self._may_hide_an_overflow:
      finding = self.examiner.simulate_half(inputs)
      if finding.harmful:
        self.in_half.append(finding)

  def _check_kernels(self, call: WorstCall, batches: Sequence[Arrays]) -> None:
    """Has the examiner check the kernels on one call, which it takes as these `batches`.

    It adds a doubt if the file now gives other outputs than it gave the test, or if only one of the
    file and the reference has a NaN or an infinity.
    """
    if self.file.is_in_half:
      answers = {output.position: output.actual for output in call.outputs}
      for number, batch in enumerate(batches):
        self.in_half.append(self.examiner.check_in_half(batch, answers, number))
        self._simulate_a_phone(batch)
      return
    results = [self.examiner.check_kernels(batch) for batch in batches]
    for output in call.outputs:
      again = joined([result[output.position] for result in results], like=output.actual)
      if again is None or not margins.is_tight(again, output.actual):
        self.original.doubt(ShownTensorsChangeAnswers())
      elif output.has_unmatched_nan:
        self.original.doubt(NonFiniteOnOneSide(output.name))
