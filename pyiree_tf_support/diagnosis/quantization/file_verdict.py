"""From the evidence on a file to a diagnosis: its causes, their places, and what to do."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.diagnosis.budget import Undecided, Unfinished
from pyiree_tf_support.diagnosis.files.differences import FilePlace, ModelDiffers
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.diagnosis.quantization import (
  calibration,
  half_verdict,
  kernel_evidence,
  layer_rows,
  ordinary_loss,
)
from pyiree_tf_support.diagnosis.quantization.advice import SourceConverter
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  ExaminationDoubt,
  ExcusedKernel,
  HeldTo,
  KernelFault,
  KernelOnItsOwn,
  OpenBatchIsStoredAsOne,
  OpHindrance,
  OpNotExamined,
  OtherKernelFaults,
)
from pyiree_tf_support.diagnosis.quantization.file_findings import Cause, FileFindings
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.quantization.loss import Loss
from pyiree_tf_support.diagnosis.quantization.loss_facts import AdvisedFile
from pyiree_tf_support.diagnosis.quantization.original import OpPlace
from pyiree_tf_support.diagnosis.result import (
  BackendPart,
  Because,
  Diagnosis,
  PassingTolerance,
  Scope,
  Verdict,
  gravest_first,
)
from pyiree_tf_support.diagnosis.weights.pair_facts import ReferenceDiffers
from pyiree_tf_support.support.facts import Fact, Statement

# Each op that cannot be examined is a doubt of its own, so only this many are named.
_MAX_UNEXAMINED_OPS = 4
# The ranges inside a loop are not simulated. One that is below the validation's floor on its own
# may be badly calibrated, so its loss is not called ordinary.
_LEAST_HIDDEN_SNR_DB = 20.0


class FileVerdict:
  """The verdict on one function of a file.

  A step that cannot be finished leaves a doubt, and keeps what the earlier ones found.

  Args:
    converter: Converts the source again, to try what is advised, if there is a source.
    is_made_up: The inputs were generated, so they say nothing of the file's ranges.

  Attributes:
    found: The examination, which gathers the evidence and the doubts.
    wrong: The first kernel that is at fault, if it is wrong on its own too.
  """

  def __init__(
    self, found: Examination, converter: SourceConverter | None, is_prebuilt: bool, is_made_up: bool
  ) -> None:
    self.found = found
    self.wrong: WrongKernel | None = None
    self._converter = converter
    self._is_prebuilt = is_prebuilt
    self._is_made_up = is_made_up
    self._findings = FileFindings(found)
    self._is_unfinished = False
    self._of_runtime: list[Cause] | None = None  # Set once the runtime has been examined.

  def reach(self, draw: Sequence[Arrays], is_too_lossy: bool | None) -> Diagnosis:
    """Examines the function, and returns what was found.

    Args:
      draw: The inputs of a fair draw of the samples, if there is one.
      is_too_lossy: Whether the file fails on its figures, or None if nothing is required of it.
    """
    found, findings = self.found, self._findings
    try:
      found.check_worst_calls()
      if not self._has_lost_shape():
        found.survey(draw)
        findings.measured = found.examiner.measurements()
    except Undecided as error:
      self._record_stop(error)
    self._report_differences()
    try:
      kernels = found.examiner.wrong_kernels()
      in_half = self._report_runtime(kernels)
      self._doubt_unexamined_ops()
      if findings.measured and found.graph.is_quantized and not in_half:
        self._report_loss(kernels, is_too_lossy)
    except Undecided as error:
      self._record_stop(error)
    if found.doubts:
      cause = Cause(Verdict.UNDETERMINED, [ExaminationDoubt(why) for why in found.doubts])
      findings.causes.append(cause)
    if not findings.causes and found.original.kind == HeldTo.SOURCE:
      return self.of_runtime() or self._diagnosis(findings.causes, found.doubts)
    return self._diagnosis(findings.causes, found.doubts)

  def _report_runtime(self, kernels: Sequence[WrongKernel]) -> list[Cause]:
    """Adds the causes that lie in the runtime, and returns those that half precision brings."""
    findings = self._findings
    of_file = list(findings.causes)
    faulty = [each for each in kernels if not each.excuse]
    self._report_faults(faulty)
    in_half = half_verdict.causes(findings, has_wrong_kernel=bool(faulty))
    findings.causes += in_half
    if self.found.in_half and not self._is_unfinished:
      self._of_runtime = [cause for cause in findings.causes if cause not in of_file]
    return in_half

  def of_runtime(self) -> Diagnosis | None:
    """After `reach` in half precision, returns the diagnosis if the file is taken to be right.

    It is None if that is not known, as for a quantised file whose runtime does nothing wrong.
    """
    if self._of_runtime:
      return self._diagnosis(self._of_runtime, doubts=())
    if self._of_runtime is None or self.found.graph.is_quantized:
      return None
    sound = dataclasses.replace(half_verdict.of_sound_ops(self.found), layers=self._layers())
    return sound.ending_with(PassingTolerance(sound.tolerance)) if sound.tolerance else sound

  def _layers(self) -> tuple[layer_rows.LayerRow, ...]:
    """Returns the table of layers, unless its figures would be those of another runtime."""
    return () if self.found.file.is_stand_in else layer_rows.table_of(self._findings)

  def _has_lost_shape(self) -> bool:
    """Whether a kernel gives a wrong shape, after which no op can be measured."""
    return any(each.has_other_shape for each in self.found.examiner.wrong_kernels())

  def _record_stop(self, error: Undecided) -> None:
    """Adds the error that has stopped a step as a doubt, and notes if it is an `Unfinished`."""
    if isinstance(error, Unfinished):
      self._is_unfinished = True
    self.found.original.doubt(str(error))

  def _diagnosis(self, found: Sequence[Cause], doubts: Sequence[Statement]) -> Diagnosis:
    """Returns the diagnosis: the verdict and place of the gravest cause, and the facts of all."""
    findings = self._findings
    causes = sorted(found, key=lambda cause: gravest_first(cause.verdict))
    gravest = causes[0] if causes else Cause(Verdict.UNDETERMINED, [])
    facts = []
    for cause in causes:
      facts += cause.facts
    facts += [Because(why) for why in doubts]
    verdicts = [cause.verdict for cause in causes if cause.verdict != Verdict.UNDETERMINED]
    diagnosis = Diagnosis(
      gravest.verdict,
      facts=tuple(facts),
      causes=tuple(dict.fromkeys(verdicts)),
      layers=self._layers(),
      keep_in_float=findings.in_float,
      advised_file=_advised_file(facts),
      unfinished=self._is_unfinished,
    )
    if gravest.verdict == Verdict.FAULT:
      # A fault is a wrong kernel of the runtime, or a difference that our own conversion has made.
      scope = Scope.OP if self.wrong else Scope.FUSED
      is_runtime = "fault" in findings.marks.values() or gravest in (self._of_runtime or ())
      at_fault = BackendPart.RUNTIME if is_runtime else BackendPart.CONVERTER
      diagnosis = dataclasses.replace(diagnosis, scope=scope, at_fault=at_fault)
    return _blaming(gravest.place, diagnosis)

  def _report_differences(self) -> None:
    """Adds a cause if some ops differ from the original. If we converted it, that is a fault."""
    found, findings = self.found, self._findings
    by_op = found.original.differences
    if not by_op:
      return
    for index in by_op:
      findings.marks[index] = "differs"
    first, *later = (by_op[index] for index in sorted(by_op))
    other_layers = tuple(dict.fromkeys(each.place.layer for each in later if each.place))
    stating: Callable[..., Fact] = ReferenceDiffers
    if found.original.kind == HeldTo.SOURCE:
      stating = functools.partial(ModelDiffers, is_prebuilt=self._is_prebuilt)
    fact = stating(
      place=FilePlace(first.place.op if first.place else None),
      how=first.how,
      all_layers=self._count_if_all_layers_differ(),
      other_layers=other_layers,
      is_rest_confirmed=not other_layers and not found.doubts and found.original.confirms_the_rest,
    )
    verdict = Verdict.DIFFERENT_MODEL if self._is_prebuilt else Verdict.FAULT
    findings.causes.append(Cause(verdict, [fact], first.place))

  def _count_if_all_layers_differ(self) -> int | None:
    """Returns the number of ops with weights, if there are several and each has other ones."""
    layers = {op.index for op in self.found.graph.ops if op.weights is not None}
    if len(layers) > 1 and layers.issubset(self.found.original.stale_ops):
      return len(layers)
    return None

  def _report_faults(self, faulty: Sequence[WrongKernel]) -> None:
    """Adds a cause for the wrong kernels, and runs the first of them on its own."""
    if not faulty:
      return
    findings = self._findings
    for kernel in faulty:
      findings.marks[kernel.op.index] = "fault"
    first, *others = faulty
    fault = KernelFault(findings.placed(first.op), kernel_evidence.of(first, self.found.graph))
    cause = Cause(Verdict.FAULT, [fault], self.found.original.place_of(first.op.index))
    findings.causes.insert(0, cause)  # It stands even if the next step cannot be finished.
    resizes = self.found.made.program.made_by.resizes_inputs
    if first.has_other_shape and self.found.graph.has_open_batch and not resizes:
      cause.facts.append(OpenBatchIsStoredAsOne())
    cause.facts.append(self._run_alone(first))
    if others:
      cause.facts.append(OtherKernelFaults(tuple(findings.placed(each.op) for each in others)))

  def _run_alone(self, kernel: WrongKernel) -> KernelOnItsOwn:
    """Runs a faulty kernel in a file of its own, and then without the delegate if it has one.

    If it is still wrong on its own, it is kept as `wrong`, for a reproducer.
    """
    found, op = self.found, kernel.op
    found.budget.begin(f"running {op.type} on its own")
    if not found.examiner.is_wrong_alone(op.index):
      return KernelOnItsOwn(is_wrong=False)
    self.wrong = kernel
    options = found.made.program.options
    if not options.get("delegates") and not options.get("delegate"):
      return KernelOnItsOwn(is_wrong=True)
    is_still_wrong = found.examiner.is_wrong_without_delegate(op.index)
    return KernelOnItsOwn(is_wrong=True, is_wrong_without_delegate=is_still_wrong)

  def _doubt_unexamined_ops(self) -> None:
    """Adds a doubt for each of the first few ops whose kernel or weights could not be checked."""
    found = self.found
    unexamined = []
    right_inside = found.examiner.right_inside()
    for op in found.graph.ops:
      if op.hides_steps and right_inside.get(op.index) is None:
        unexamined.append((op, OpHindrance.HIDES_ITS_STEPS))
      elif op.hides_steps and not right_inside[op.index]:
        unexamined.append((op, OpHindrance.STEP_IS_OFF))
    if not found.original.differences:  # Once the file is known to differ, these change nothing.
      why = OpHindrance.WEIGHTS_UNLIKE_THE_REFERENCES
      if found.original.kind == HeldTo.SOURCE:
        why = OpHindrance.WEIGHTS_UNEXPLAINED
      unexamined += [(op, why) for op in found.original.uncompared]
    for op, why in unexamined[:_MAX_UNEXAMINED_OPS]:
      found.doubts.append(OpNotExamined(self._findings.placed(op), why))

  def _report_loss(self, kernels: Sequence[WrongKernel], is_too_lossy: bool | None) -> None:
    """Adds the cause of a quantised file's loss: bad calibration, or else ordinary rounding.

    Bad calibration also explains those `kernels` that have an excuse, which are otherwise doubts. A
    loss is called ordinary only if nothing else was found and nothing is in doubt.
    """
    found, findings = self.found, self._findings
    loss = Loss(findings, self._converter, self._is_made_up)
    if calibration.report(loss, is_too_lossy):
      return
    for kernel in kernels:
      if kernel.excuse:
        found.doubts.append(ExcusedKernel(findings.placed(kernel.op), kernel.excuse))
    for op in found.graph.ops:
      if op.hides_steps and found.graph.has_ranges and self._loses_much(op):
        found.doubts.append(OpNotExamined(findings.placed(op), OpHindrance.HIDES_ITS_RANGES))
    if not findings.causes and not found.doubts:
      ordinary_loss.report(loss, is_too_lossy)

  def _loses_much(self, op: FileOp) -> bool:
    measured = [self._findings.measured.get(index) for index in op.outputs]
    return any(each and each.own_snr_db < _LEAST_HIDDEN_SNR_DB for each in measured)


def _advised_file(facts: Sequence[Fact]) -> dict[str, Any] | None:
  for fact in facts:
    if isinstance(fact, AdvisedFile):
      return dataclasses.asdict(fact)
  return None


def _blaming(place: OpPlace | None, diagnosis: Diagnosis) -> Diagnosis:
  """Returns a copy of a diagnosis that names this place, if there is one."""
  if not place:
    return diagnosis
  op = place.op
  line = op.source if isinstance(op, SourceOp) else None
  return dataclasses.replace(
    diagnosis, op_type=op.type, op_name=op.name, layer=place.layer, source=line
  )
