"""Checking the runtime of a file whose kernels the diagnosis has left unexamined.

Its answers are held to those of the same file on `cpu` (`against_cpu.py`). A user's runtime is also
made to show the tensors inside a quantised file, so that each of its kernels is checked alone.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileCalls
from pyiree_tf_support.backends.prebuilt.backend import showing_tensors
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget, Undecided
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.worst_calls import real_values
from pyiree_tf_support.diagnosis.result import BackendPart, Diagnosis, Verdict
from pyiree_tf_support.diagnosis.runtime_facts import DepartsFromCpu, WrongKernelOfRuntime
from pyiree_tf_support.engine.validation import against_cpu
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.engine.validation.worst import WorstSample
from pyiree_tf_support.support.errors import BackendError

# On how many calls each kernel is checked. Each takes time, and a wrong kernel shows in most.
_CHECKED_CALLS = 8
# Two answers are the same within this share of their size. It is less than a step of an int16.
_SAME_ANSWER = 1e-5


@dataclasses.dataclass(frozen=True)
class RuntimeFinding:
  """What the check has shown.

  Attributes:
    fault: The diagnosis, if the runtime is wrong.
    kernels_are_right: Each was checked alone, and none is wrong.
  """

  fault: Diagnosis | None = None
  kernels_are_right: bool = False


def check(
  target: ValidationTarget, calls: Sequence[Call], worst: Sequence[Call], resets: bool
) -> RuntimeFinding:
  """Checks a file that is on another runtime than `cpu`. Any other target shows nothing.

  Args:
    calls: A fair draw of the samples.
    worst: Those on which it is furthest off. A kernel may be wrong on these alone.
    resets: Each call starts from the initial state, and not only the first.
  """
  answers_steps, steps_by_method = target.steps_by_method()
  if steps_by_method:
    found = [check(answers_steps, steps, worst=(), resets=False) for steps in steps_by_method]
    faults = [each.fault for each in found if each.fault]
    return RuntimeFinding(next(iter(faults), None), all(each.kernels_are_right for each in found))
  on_cpu = target.on_cpu()
  if not on_cpu or not calls:
    return RuntimeFinding()
  try:
    departure = against_cpu.departure(target, on_cpu, calls, worst, resets)
  except BackendError:  # `cpu` cannot run it. A warning says that its kernels were not examined.
    return RuntimeFinding()
  try:
    wrong = _first_wrong_kernel(target, [*calls[:_CHECKED_CALLS], *worst])
  except Undecided:
    return RuntimeFinding(fault=_fault(departure, wrong=None))
  fault = _fault(departure, wrong)
  return RuntimeFinding(fault, kernels_are_right=not fault)


def _fault(
  departure: DepartsFromCpu | None, wrong: WrongKernelOfRuntime | None
) -> Diagnosis | None:
  facts = tuple(fact for fact in (wrong, departure) if fact)
  if not facts:
    return None
  return Diagnosis(
    Verdict.FAULT,
    op_type=wrong.op_type if wrong else None,
    op_name=wrong.op_name if wrong else None,
    at_fault=BackendPart.RUNTIME,
    facts=facts,
  )


def right_kernels_give(
  target: ValidationTarget, worst: Sequence[tuple[Call, WorstSample]], outputs: Sequence[str]
) -> bool:
  """Whether the answers that were scored are the very ones of a run whose kernels are all right.

  To show its tensors, a runtime runs the file in another way. A fault of the whole graph, or one
  that does not recur, is not in that run.

  Args:
    worst: Each sample, with a call that begins with it.
    outputs: Their names, in the reference's order.
  """
  try:
    file = _opened(target, worst[0][0])
    for call, sample in worst:
      position = outputs.index(sample.output)
      checked = file.examiner.check_kernels(file.batches_of(call.inputs)[0])[position]
      scored = real_values(sample.answer, file.graph.tensors[file.graph.outputs[position]])
      if not _begins_with(checked, scored):
        return False
    return all(wrong.excuse for wrong in file.examiner.wrong_kernels())
  except Undecided:
    return False


def _begins_with(of_call: np.ndarray, of_sample: np.ndarray) -> bool:
  expected = np.asarray(of_sample, np.float64).ravel()
  actual = np.asarray(of_call, np.float64).ravel()[: expected.size]
  size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
  return actual.shape == expected.shape and np.allclose(
    actual, expected, rtol=0, atol=_SAME_ANSWER * size, equal_nan=True
  )


def _opened(target: ValidationTarget, call: Call) -> FileUnderExamination:
  """Returns a quantised file that shows its runtime's tensors. Raises `Undecided` if it cannot."""
  settings = target.settings
  if not (settings.diagnose and target.traits.has_quantized_activations):
    raise Undecided("only the kernels of a quantised file are checked, and only in a diagnosis")

  def file_calls(inputs: Arrays) -> FileCalls | None:
    made = target.file_calls(dataclasses.replace(call, inputs=inputs))
    return dataclasses.replace(made, program=showing_tensors(made.program)) if made else None

  budget = Budget(settings.diagnosis_timeout, settings.diagnosis_memory_mb * MEGABYTE, target.id)
  file = FileUnderExamination(file_calls, call.inputs, budget)
  if file.is_stand_in:
    raise Undecided("its runtime cannot show its tensors")
  return file


def _first_wrong_kernel(
  target: ValidationTarget, calls: Sequence[Call]
) -> WrongKernelOfRuntime | None:
  """Returns the first wrong integer kernel of a user's runtime. Raises `Undecided` if it cannot."""
  file = _opened(target, calls[0])
  for call in calls:
    for batch in file.batches_of(call.inputs):
      file.examiner.check_kernels(batch)
  found = file.examiner.wrong_kernels()
  for wrong in found:
    # The runtime may compute a float op in any precision.
    if wrong.op.arithmetic == "integer" and not wrong.excuse:
      name = file.graph.tensors[wrong.op.outputs[wrong.position]].name
      if wrong.actual.shape != wrong.expected.shape:
        return WrongKernelOfRuntime(wrong.op.type, name, steps=None)
      worst = wrong.worst()
      steps = abs(float(wrong.actual[worst]) - float(wrong.expected[worst]))
      return WrongKernelOfRuntime(wrong.op.type, name, steps)
  if found or any(op.hides_steps for op in file.graph.ops):
    raise Undecided("some of its kernels could not be shown to be right")
  return None
