"""The words for the examination of a file, op by op."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis.files.differences import CompiledOp
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  DelegateInHalfPrecision,
  ExaminationDoubt,
  ExcusedKernel,
  ExtremeScales,
  HeldTo,
  KernelFault,
  KernelGivesOtherShape,
  KernelGivesOtherValue,
  KernelOnItsOwn,
  KernelsAreRight,
  LossIsTheReferences,
  NonFiniteOnOneSide,
  OnlyKernelsChecked,
  OpenBatchIsStoredAsOne,
  OpHindrance,
  OpNotExamined,
  OpsOnlyRound,
  OtherKernelFaults,
  PlacedOp,
  RuntimeDepartsFromTwin,
  ShownTensorsChangeAnswers,
  SourceIsNotReference,
  TwinIsNotReference,
)
from pyiree_tf_support.reports.words import file_loss  # noqa: F401  Importing it fills the table.
from pyiree_tf_support.reports.words.file_differences import SHOWN_PLACES, op_words
from pyiree_tf_support.reports.words.table import sentence, words_for

_HINDRANCES = {
  OpHindrance.HIDES_ITS_STEPS: "it does not show the quantised steps inside it",
  OpHindrance.STEP_IS_OFF: "a step inside it is further off than its rounding explains",
  OpHindrance.HIDES_ITS_RANGES: "it loses much, and the ranges inside it may not suit the samples",
  OpHindrance.WEIGHTS_UNEXPLAINED: (
    "its weights are not the source's as they stand, and no folding explains that"
  ),
  OpHindrance.WEIGHTS_UNLIKE_THE_REFERENCES: "its weights are not the reference's as they stand",
}


def placed_words(op: PlacedOp) -> str:
  """Returns the type of an op with its place, unless the place is that very op."""
  if isinstance(op.place, CompiledOp) and op.place.type == op.type:
    return op_words(op.place)
  return f"{op.type} in {op_words(op.place)}"


@words_for.register
def _kernel_fault(fact: KernelFault) -> Iterator[str]:
  yield f"A kernel fault. The runtime's {fact.op.type} is wrong, in {op_words(fact.op.place)}"
  yield f"  {sentence(fact.evidence)}"


@words_for.register
def _other_shape(fact: KernelGivesOtherShape) -> Iterator[str]:
  sizes = ",".join(str(size) for size in fact.shape)
  yield f"It gives {fact.dtype}[{sizes}], not the shape {list(fact.expected_shape)}."


@words_for.register
def _other_value(fact: KernelGivesOtherValue) -> Iterator[str]:
  where = f"At {list(fact.index)}"
  if fact.inputs is not None:
    given = " and ".join(_element(each) for each in fact.inputs)
    where += f", where it is given {given},"
  line = f"{where} it gives {_element(fact.actual)}, not {_element(fact.expected)}."
  if fact.steps is not None:
    line += f" That is {fact.steps:.1f} steps of its output."
  yield line


def _element(value: float | str) -> str:
  return value if isinstance(value, str) else f"{value:.4g}"


@words_for.register
def _open_batch_is_stored_as_one(_: OpenBatchIsStoredAsOne) -> Iterator[str]:
  yield (
    "  The file leaves its batch size open, so each size that depends on that is stored as 1, and "
    "this runtime keeps the stored shapes."
  )
  yield (
    "  Convert with a batch size of 1, as with "
    "model.export(folder, input_signature=[tf.TensorSpec([1, ...])])."
  )


@words_for.register
def _on_its_own(fact: KernelOnItsOwn) -> Iterator[str]:
  if not fact.is_wrong:
    yield "  In a file of its own it is right, so the fault needs the ops around it."
  elif fact.is_wrong_without_delegate is not None:
    outcome = "wrong too" if fact.is_wrong_without_delegate else "right"
    yield f"  Without the delegate it is {outcome}."


@words_for.register
def _other_faults(fact: OtherKernelFaults) -> Iterator[str]:
  for op in fact.ops[:SHOWN_PLACES]:
    yield f"  {op.type} is wrong too, in {op_words(op.place)}"


@words_for.register
def _doubt(fact: ExaminationDoubt) -> Iterator[str]:
  yield f"Undetermined: {sentence(fact.why)}"


@words_for.register
def _kernels_are_right(_: KernelsAreRight) -> Iterator[str]:
  yield "The runtime computes every op of the file rightly."


@words_for.register
def _only_rounds(_: OpsOnlyRound) -> Iterator[str]:
  yield ("Explained by rounding: the answers are as near the reference's as float32 leaves them.")


@words_for.register
def _loss_of_the_reference(_: LossIsTheReferences) -> Iterator[str]:
  yield (
    "The loss is the reference's, which is quantised. This file is the same model in float32, and "
    "every op of it is right."
  )


@words_for.register
def _runtime_departs(fact: RuntimeDepartsFromTwin) -> Iterator[str]:
  yield (
    f"On this runtime, {fact.output} is further off than rounding goes. On cpu, the file's ops "
    "give the reference's answers."
  )


# The rest are clauses, which a doubt and `Diagnosis.reason` put into their sentences.


@words_for.register
def _other_answers(_: ShownTensorsChangeAnswers) -> Iterator[str]:
  yield "with its tensors shown, the file gives other answers than it gave the test"


@words_for.register
def _not_the_reference(_: SourceIsNotReference) -> Iterator[str]:
  yield "the source does not give the reference's answers"


@words_for.register
def _non_finite(fact: NonFiniteOnOneSide) -> Iterator[str]:
  yield f"only one side has NaN or an infinity in {fact.output}"


@words_for.register
def _not_examined(fact: OpNotExamined) -> Iterator[str]:
  yield f"{placed_words(fact.op)} cannot be examined: {_HINDRANCES[fact.why]}"


@words_for.register
def _excused(fact: ExcusedKernel) -> Iterator[str]:
  yield f"{placed_words(fact.op)} is off, but {sentence(fact.excuse)}"


@words_for.register
def _extreme_scales(fact: ExtremeScales) -> Iterator[str]:
  yield f"its scales differ by a factor of {fact.ratio:.1g}, which is too much for fixed point"


@words_for.register
def _half_precision(_: DelegateInHalfPrecision) -> Iterator[str]:
  yield "the delegate seems to compute it in half precision"


@words_for.register
def _twin_is_not_reference(fact: TwinIsNotReference) -> Iterator[str]:
  words = (
    f"even in float32, the file's ops do not give the reference's {fact.output}, and rounding "
    "does not explain that"
  )
  if fact.held_to == HeldTo.ANSWERS:
    words += ". It may be of another version of the model, or take its inputs in another form"
  yield words


@words_for.register
def _only_kernels(_: OnlyKernelsChecked) -> Iterator[str]:
  yield "every op is right for its precision, and nothing more can be told from the file itself"
