"""The way into diagnosis for a file that has no TensorFlow source. It loads no TensorFlow.

The reference is another file, or only gives answers, or there is none, as with labels alone.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileCalls, FileFunction
from pyiree_tf_support.diagnosis.budget import Budget, Undecided, Unfinished
from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.inquiries import function_findings
from pyiree_tf_support.diagnosis.inquiries.function_findings import FunctionFinding, ReproducerOrder
from pyiree_tf_support.diagnosis.quantization import half_verdict
from pyiree_tf_support.diagnosis.quantization.answers_original import AnswersOriginal
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  HeldTo,
  KernelsAreRight,
  LossIsTheReferences,
  OnlyKernelsChecked,
  OpsOnlyRound,
  RuntimeDepartsFromTwin,
)
from pyiree_tf_support.diagnosis.quantization.file_original import FileOriginal
from pyiree_tf_support.diagnosis.quantization.file_verdict import FileVerdict
from pyiree_tf_support.diagnosis.quantization.original import Original
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.rounding_reach import RoundingReach
from pyiree_tf_support.diagnosis.quantization.worst_calls import WorstCall
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, undetermined
from pyiree_tf_support.diagnosis.rounding import measures
from pyiree_tf_support.diagnosis.weights import file_pairing


@dataclasses.dataclass(frozen=True)
class SourcelessFile:
  """A function of a file, matched to the inputs and outputs of a validation.

  Attributes:
    function: As its weights are read.
    calls_for: Returns a call as the file gets it, on the runtime that has run it.
  """

  function: FileFunction
  calls_for: Callable[[Arrays], FileCalls]


@dataclasses.dataclass(frozen=True)
class SourcelessCase:
  """One file to examine. All inputs and outputs are in the reference's order.

  Attributes:
    reference: The file whose weights it should have, if there is one.
    worst: The calls on which it is furthest off, each with all its outputs. At least one
      output is marked as differing.
    drawn: The inputs of a fair draw of the samples.
    of_lost_classes: Those of samples of a class that it has lost, which a draw may lack.
    is_too_lossy: It fails on its figures even if it is sound, and so needs advice.
    is_made_up: The inputs were generated, and are not the user's.
    is_quantized: The target stores some of its values with less precision than float32.
    is_whole_stream: No other function was called, which might have changed its variables.
    reproducer: None to write none.
  """

  target: SourcelessFile
  reference: SourcelessFile | None
  input_names: Sequence[str]
  worst: Sequence[WorstCall]
  drawn: Sequence[Arrays] = ()
  of_lost_classes: Sequence[Arrays] = ()
  is_too_lossy: bool = False
  is_made_up: bool = False
  is_quantized: bool = False
  is_whole_stream: bool = True
  reproducer: ReproducerOrder | None = None

  @property
  def has_answers(self) -> bool:
    return all(output.expected is not None for call in self.worst for output in call.outputs)


def diagnose(case: SourcelessCase, budget: Budget) -> Diagnosis:
  """Examines a file op by op, and says why its answers differ."""
  with budget.showing_progress(), np.errstate(all="ignore"):
    try:
      return _diagnose_users_runtime(case, budget) or _examine(case, budget)
    except Undecided as error:
      return _unexamined(case, error)


def _is_in_half(case: SourcelessCase) -> bool:
  return case.target.calls_for(case.worst[0].inputs).program.made_by.precision == "float16"


def _unexamined(case: SourcelessCase, error: Undecided) -> Diagnosis:
  if case.is_quantized or not _is_in_half(case):
    return undetermined(error)
  outputs = [output for call in case.worst for output in call.outputs]
  pairs = [(each.actual, each.expected) for each in outputs if each.expected is not None]
  return half_verdict.unexamined(error, pairs)


def _examine(case: SourcelessCase, budget: Budget) -> Diagnosis:
  original_of = functools.partial(_original_of, case)
  examination = Examination(
    case.target.calls_for, case.worst, original_of, budget, follows_state=case.is_whole_stream
  )
  examination.has_lost_samples = bool(case.of_lost_classes)
  verdict = FileVerdict(examination, converter=None, is_prebuilt=True, is_made_up=case.is_made_up)
  diagnosis = verdict.reach([*case.of_lost_classes, *case.drawn], case.is_too_lossy)
  if not diagnosis.facts:  # Only a float file has none.
    diagnosis = dataclasses.replace(_diagnose_sound_float(examination), layers=diagnosis.layers)
  finding = FunctionFinding(case.target.function.name, diagnosis, examination, verdict.wrong)
  diagnosis, _ = function_findings.joined([finding], case.reproducer)
  return diagnosis


def _original_of(case: SourcelessCase, file: FileUnderExamination) -> Original:
  """Returns the reference file, or its answers alone if there is none that can be looked into."""
  if case.reference:
    try:
      first = case.worst[0]
      reference = FileUnderExamination(_on_cpu(case.reference), first.inputs, file.budget)
      layers = file_pairing.paired_layers(
        case.reference.function, case.target.function, file.budget
      )
      output_names = [output.name for output in first.outputs]
      return FileOriginal(file, case.input_names, output_names, reference, layers)
    except Unfinished:
      raise
    except Undecided:
      pass  # The comparison of the weights says why.
  return AnswersOriginal(file, case.input_names, case.has_answers)


def _on_cpu(file: SourcelessFile) -> Callable[[Arrays], FileCalls]:
  """Returns a file's `calls_for`, but for the runtime that can show its tensors."""

  def calls_for(inputs: Arrays) -> FileCalls:
    return dataclasses.replace(file.calls_for(inputs), program=file.function.program)

  return calls_for


def _diagnose_sound_float(examination: Examination) -> Diagnosis:
  """Explains a float file whose kernels are right, and whose twin is the reference."""
  original = examination.original
  if original.kind == HeldTo.NOTHING:
    return Diagnosis(facts=(KernelsAreRight(),))
  if isinstance(original, FileOriginal) and original.reference.graph.is_quantized:
    verdict = Verdict.QUANTIZATION
    return Diagnosis(verdict, facts=(LossIsTheReferences(),), causes=(verdict,))
  if examination.file.is_in_half:
    return half_verdict.of_sound_ops(examination)
  if _first_beyond_rounding(examination.file, examination.calls):
    return undetermined(OnlyKernelsChecked())
  return _rounding(examination.calls)


def _diagnose_users_runtime(case: SourcelessCase, budget: Budget) -> Diagnosis | None:
  """Judges a float file by its answers, if its runtime cannot run the ops one by one.

  If it stayed undetermined, it could pass on the default limits, which are for quantised files.
  """
  inputs = case.worst[0].inputs
  if not case.has_answers or getattr(case.target.calls_for(inputs).program, "opener", None):
    return None
  if _is_in_half(case):  # The examination then simulates that runtime.
    return None
  file = FileUnderExamination(_on_cpu(case.target), inputs, budget)
  if file.graph.is_quantized:
    return None
  original = AnswersOriginal(file, case.input_names, has_answers=True)
  original.check_worst_calls({call: file.batches_of(call.inputs) for call in case.worst})
  if original.doubts:  # The file itself does not give the answers, so the runtime is not blamed.
    return undetermined(original.doubts[0])
  output = _first_beyond_rounding(file, case.worst)
  if output:
    return Diagnosis(Verdict.FAULT, facts=(RuntimeDepartsFromTwin(output),))
  return _rounding(case.worst)


def _first_beyond_rounding(file: FileUnderExamination, calls: Sequence[WorstCall]) -> str | None:
  """Returns the name of an output that float32 rounding is not seen to explain."""
  for call in calls:
    reach = RoundingReach(file, file.batches_of(call.inputs))
    for output in call.differing:
      assert output.expected is not None
      if reach.of(output.position, output.actual, output.expected) != Reach.WITHIN:
        return output.name
  return None


def _rounding(calls: Sequence[WorstCall]) -> Diagnosis:
  outputs = [output for call in calls for output in call.outputs]
  pairs = [(each.actual, each.expected) for each in outputs if each.expected is not None]
  tolerance = measures.least_tolerance(pairs)
  return Diagnosis(Verdict.ROUNDING, facts=(OpsOnlyRound(),), tolerance=tolerance)
