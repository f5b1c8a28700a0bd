"""The words for what is found of the runtime that ran a file."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import runtime_facts as facts
from pyiree_tf_support.reports.words.objections import advice_on
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.values import text


@words_for.register
def _runtime_in_doubt(fact: facts.RuntimeInDoubt) -> Iterator[str]:
  yield sentence(fact.why).removesuffix(".")


@words_for.register
def _remarks_failed(fact: facts.RemarksFailed) -> Iterator[str]:
  yield f"the runtime could not say how it ran the file: {fact.failure.details}"


@words_for.register
def _cpu_cannot_run_it(fact: facts.CpuCannotRunIt) -> Iterator[str]:
  if fact.on_runtime:
    failure = fact.on_runtime
    yield f"cpu cannot run it, and it did not run here either ({failure.status}: {failure.details})"
  else:
    yield "it loaded and ran, but cpu cannot run it, so nothing says whether its answers are right"


@words_for.register
def _left_without_a_reference(fact: facts.LeftWithoutAReference) -> Iterator[str]:
  yield f"{fact.target} is inconclusive: {sentence(fact.why)}"
  if not fact.why.on_runtime:
    yield (
      f"It was tried on sample {fact.why.samples.first}. To judge its answers, put its source "
      "before it, or give --expected, or --labels with --require."
    )


@words_for.register
def _judged_by_labels_alone(fact: facts.JudgedByLabelsAlone) -> Iterator[str]:
  yield f"The labels alone were the reference, since cpu cannot run it: {fact.failure.details}"


@words_for.register
def _outputs_show_no_kernel(fact: facts.OutputsShowNoKernel) -> Iterator[str]:
  yield (
    "the outputs are constant or saturated on these samples, so a wrong kernel might agree too"
  )


@advice_on.register
def _advice_on_constant_outputs(fact: facts.OutputsShowNoKernel) -> str:
  return "Give samples on which the outputs vary, with --dataset."


@words_for.register
def _may_be_rounding_apart(fact: facts.MayBeRoundingApart) -> Iterator[str]:
  yield f"{sentence(fact.loss)}, which right kernels may do by rounding otherwise than cpu's"


@advice_on.register
def _advice_on_rounding_apart(fact: facts.MayBeRoundingApart) -> str:
  return "Put its source or a float file before it, or say what is enough with --require."


@words_for.register
def _departs_from_cpu(fact: facts.DepartsFromCpu) -> Iterator[str]:
  part = fact.output if fact.channel is None else f"channel {fact.channel} of {fact.output}"
  yield (
    f"The runtime is wrong: on {text.count(fact.samples, 'sample')}, {part} is "
    f"{fact.error:.3g} from what the same file gives on cpu (as a root mean square), and rounding "
    f"explains no more than {fact.limit:.3g}."
  )


@words_for.register
def _wrong_kernel(fact: facts.WrongKernelOfRuntime) -> Iterator[str]:
  how = "has another shape" if fact.steps is None else f"is off by {fact.steps:.1f} steps"
  yield (
    f"Not quantisation. The runtime's first wrong op is {fact.op_type} {fact.op_name!r}: on the "
    f"inputs that it got, its result {how}."
  )
