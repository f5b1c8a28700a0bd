"""Why a file differs from a reference that is no TensorFlow model: its weights and its kernels."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileFunction
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.inquiries import sourceless
from pyiree_tf_support.diagnosis.inquiries.file_facts import MatchedWrongly
from pyiree_tf_support.diagnosis.inquiries.function_findings import ReproducerOrder
from pyiree_tf_support.diagnosis.inquiries.sourceless import SourcelessCase, SourcelessFile
from pyiree_tf_support.diagnosis.quantization.worst_calls import ExaminedOutput, WorstCall
from pyiree_tf_support.diagnosis.result import Because, Diagnosis, Verdict, Weights, gravest_first
from pyiree_tf_support.diagnosis.search import swapped_outputs
from pyiree_tf_support.diagnosis.validation_facts import Basis
from pyiree_tf_support.diagnosis.weights import between_files
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.no_source import file_ends
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.reference import CallsToExamine
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support import timeline
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.trace import Trace


@dataclasses.dataclass(frozen=True)
class FileCase:
  """A target whose worst samples have been run again.

  Attributes:
    reference: The reference's file, or None for outputs, a function or labels.
    basis: What the target is held to.
    expected, actual: The traces of the worst samples. With labels alone, `expected` has those.
    folder: Where a reproducer goes.
  """

  reference: BoundFile | None
  basis: Basis
  target: BoundFile
  calls: CallsToExamine
  expected: Trace
  actual: Trace
  folder: Path
  settings: Settings
  is_made_up: bool


def has_weights(reference: BoundFile | None, targets: Sequence[BoundFile]) -> bool:
  """Whether `compare_weights` can be asked of this reference, for any of the targets."""
  return reference is not None and can_be_read(reference) and any(map(can_be_read, targets))


def can_be_read(file: BoundFile) -> bool:
  return file.file.backend.shows_tensors


def compare_weights(
  reference: BoundFile, target: BoundFile, settings: Settings
) -> Diagnosis | None:
  """Compares two files' weights, in each function of the target. Returns None if it cannot."""
  if not can_be_read(target):
    return None
  if reference.file.ready.program.samefile(target.file.ready.program):
    return Diagnosis(weights=Weights.CONFIRMED)
  pairs = [(reference.function, target.function)]
  only_in_target = []
  for name in file_ends.other_functions(target.file.compiled, [target.binding.function]):
    if name in reference.file.compiled.functions:
      theirs = FileFunction(reference.function.program, name)
      pairs.append((theirs, FileFunction(target.function.program, name)))
    else:
      only_in_target.append(name)
  others = file_ends.other_functions(reference.file.compiled, [reference.binding.function])
  only_in_reference = [name for name in others if name not in target.file.compiled.functions]
  with timeline.span(f"compare the weights of {target.file.id}", "diagnosis"):
    budget = _new_budget(target, settings)
    return between_files.compare_weights(pairs, budget, only_in_reference, only_in_target)


def diagnose(case: FileCase) -> Diagnosis | None:
  """Returns what explains a target's differences, or None if it was not examined."""
  swapped = swapped_outputs.find(case.expected, case.actual)
  if swapped:
    return Diagnosis(Verdict.DIFFERENT_MODEL, facts=(MatchedWrongly(swapped), Because(swapped)))
  if not can_be_read(case.target) or not case.settings.diagnose:
    return None
  found = [_diagnose_function(case, function) for function in list(case.target.by_method.values())]
  diagnoses = [diagnosis for diagnosis in found if diagnosis]
  return min(diagnoses, key=lambda each: gravest_first(each.verdict), default=None)


def _diagnose_function(case: FileCase, target: BoundFile) -> Diagnosis | None:
  """Examines one function on its own calls. Only a user's loop calls several."""
  calls = case.calls
  worst = _worst_calls(case, target)
  if not worst:
    return None

  def its_inputs(among: Sequence[Call]) -> list[Sequence[np.ndarray]]:
    return [call.inputs for call in among if target.for_call(call) is target]

  reference = None
  if case.reference and case.basis == Basis.SAME_MODEL and can_be_read(case.reference):
    reference = _as_examined(case.reference.by_method[target.ends.specs.name])
  its_case = SourcelessCase(
    target=_as_examined(target),
    reference=reference,
    input_names=[each.names[0] for each in target.ends.specs.inputs],
    worst=worst,
    drawn=its_inputs(calls.drawn),
    of_lost_classes=its_inputs(calls.of_lost_classes.get(target.file.id, ())),
    is_too_lossy=target.file.id in calls.too_lossy,
    is_made_up=case.is_made_up,
    is_quantized=target.is_quantized,
    is_whole_stream=all(target.for_call(call) is target for call in calls.worst),
    reproducer=ReproducerOrder(target.job, case.folder, sentences.lines_of),
  )
  with timeline.span(f"diagnose {target.file.id}", "diagnosis"):
    return sourceless.diagnose(its_case, _new_budget(target, case.settings))


def _new_budget(target: BoundFile, settings: Settings) -> Budget:
  return Budget(settings.diagnosis_timeout, settings.diagnosis_memory_mb * MEGABYTE, target.file.id)


def _as_examined(file: BoundFile) -> SourcelessFile:
  return SourcelessFile(file.function, file.calls_for)


def _worst_calls(case: FileCase, target: BoundFile) -> list[WorstCall]:
  """Returns the calls that both sides have answered. Only the same model has right answers."""
  names = target.ends.output_names
  found = []
  for call, theirs, ours in zip(case.calls.worst, case.expected, case.actual, strict=False):
    if theirs.failure or ours.failure:
      break
    if not names or target.for_call(call) is not target:
      continue
    outputs = []
    for position, name in enumerate(names):
      expected = _result(theirs, name) if case.basis == Basis.SAME_MODEL else None
      outputs.append(ExaminedOutput(position, name, _result(ours, name), expected))
    found.append(WorstCall(call.inputs, outputs, follows_reset=case.calls.resets_between))
  return found


def _result(call: ModuleCall, name: str) -> np.ndarray:
  """Returns one output of a call. Several are kept by name, and a single one as it is."""
  return np.asarray(call.result[name] if isinstance(call.result, dict) else call.result)
