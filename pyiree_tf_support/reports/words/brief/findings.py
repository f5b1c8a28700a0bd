"""What a diagnosis adds to an answer: where the cause lies, and what would mend it."""

import dataclasses
import functools
from collections.abc import Iterable

from pyiree_tf_support.diagnosis import runtime_facts
from pyiree_tf_support.diagnosis.files.differences import FilePlace, ModelDiffers
from pyiree_tf_support.diagnosis.inquiries import file_facts, model_facts, refusal_facts
from pyiree_tf_support.diagnosis.overflow_facts import SampleOverflows
from pyiree_tf_support.diagnosis.quantization import examination_facts as examined
from pyiree_tf_support.diagnosis.quantization import loss_facts
from pyiree_tf_support.diagnosis.quantization.half_facts import SpoiledByRange
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer, ReproducerOffer
from pyiree_tf_support.diagnosis.result import Because, PassingTolerance, Undetermined
from pyiree_tf_support.diagnosis.search.search_facts import WrongOutput
from pyiree_tf_support.diagnosis.weights.pair_facts import ReferenceDiffers
from pyiree_tf_support.diagnosis.weights.weight_facts import WeightsLost, WeightsNotConfirmed
from pyiree_tf_support.reports.answer import with_full_stop
from pyiree_tf_support.reports.key_figures import relative_error
from pyiree_tf_support.reports.words import file_loss, half_precision, overflows, weights
from pyiree_tf_support.reports.words.brief import names
from pyiree_tf_support.reports.words.sentences import lines_of, sentence
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.values import text

# These say nothing that the user would act on. The full report has them.
_DETAILS = (
  Because,
  NoReproducer,
  examined.KernelsAreRight,
  file_facts.ExaminedWithoutDelegate,
  file_facts.FreshBuildExamined,
  loss_facts.NoConversionAdvice,
  model_facts.Float64Errors,
  model_facts.NotRounding,
  refusal_facts.FirstRefusalOnly,
)
# So many of the costliest ops are named, which takes about two lines.
_COSTLY_OPS = 2
_ZERO_STATE = loss_facts.CalibrationSlip.ONLY_ZERO_STATE
_ROLES = {
  model_facts.OpRole.CRASHES: "It crashes in",
  model_facts.OpRole.HANGS: "It hangs in",
  model_facts.OpRole.FAILS: "It fails in",
}


@dataclasses.dataclass
class Findings:
  """The sentences so far, as an `Answer` has them.

  Attributes:
    shares: The reason that names costly ops.
    why_lost: Why channels are lost.
  """

  why: list[str] = dataclasses.field(default_factory=list)
  advice: list[str] = dataclasses.field(default_factory=list)
  code: str | None = None
  shares: str | None = None
  why_lost: list[str] = dataclasses.field(default_factory=list)


def findings_of(statements: Iterable[Statement]) -> Findings:
  found = Findings()
  for statement in statements:
    if not isinstance(statement, _DETAILS):
      _add(statement, found)
  return found


@functools.singledispatch
def _add(statement: Statement, found: Findings) -> None:
  """Adds what a fact has to say. By default that is its usual words, as a reason."""
  lines = [with_full_stop(line.strip()) for line in lines_of([statement])]
  if lines:
    found.why.append(names.as_sentence(" ".join(lines)))


@_add.register
def _in_other_function(fact: file_facts.InOtherFunction, found: Findings) -> None:
  inner = findings_of(fact.facts)
  found.why += [
    f"In {names.short(fact.function)}: {each}" for each in (inner.why_lost or inner.why)[:1]
  ]


@_add.register
def _not_found(fact: Undetermined | examined.ExaminationDoubt, found: Findings) -> None:
  found.why.append(with_full_stop(f"The cause was not found: {sentence(fact.why)}"))


@_add.register
def _way_out(
  fact: refusal_facts.AcceptedInDtypes | refusal_facts.AcceptedWithFlag, found: Findings
) -> None:
  found.advice.append(sentence(fact))


@_add.register
def _tolerance(fact: PassingTolerance, found: Findings) -> None:
  found.advice.append(
    f"To allow for that rounding, give --rtol={fact.value:g} --atol={fact.value:g} instead."
  )


# Another model.


def _place(place: FilePlace) -> str:
  if place.signature is None:
    return names.place(place.op)
  signature = f"the signature {names.short(place.signature)}"
  return f"{signature}, {names.place(place.op)}" if place.op else signature


@_add.register
def _differs(fact: ModelDiffers | ReferenceDiffers, found: Findings) -> None:
  found.why.append(f"It first differs in {_place(fact.place)}: {sentence(fact.how)}.")
  if fact.all_layers:
    found.why.append(f"All {fact.all_layers} layers differ, as they do after more training.")
  elif fact.other_layers:
    others = names.listed([names.short(layer) for layer in fact.other_layers], most=2)
    found.why.append(f"It also differs in {others}.")
  if isinstance(fact, ReferenceDiffers):
    found.advice.append(
      "Make both files from the same model. If it was retrained on purpose, add --retrained."
    )
  elif fact.is_prebuilt:
    found.advice.append("Convert the source again, or give the source that the file was made from.")
  else:
    found.advice.append("The converter has changed the model, so report it to its makers.")


@_add.register
def _another_model(fact: file_facts.AnswersOfAnotherModel, found: Findings) -> None:
  found.why.append("It is not what the source compiles to today, and rounding cannot explain that.")
  found.advice.append("Compile the source again, or give the source that the file was made from.")


@_add.register
def _weights_lost(fact: WeightsLost, found: Findings) -> None:
  count = text.count(len(fact.variables), "variable")
  found.why.append(f"The file has lost its weights: it reads {count} with no value.")
  found.advice.append(weights.HOW_TO_EXPORT)


@_add.register
def _not_confirmed(fact: WeightsNotConfirmed, found: Findings) -> None:
  where = [f": in {_place(each.place)}, {sentence(each.what)}" for each in fact.doubts[:1]]
  found.why.append(f"Its weights could not be confirmed{''.join(where)}.")


# A fault, and a value that half precision cannot hold.


def _op(op: examined.PlacedOp) -> str:
  if op.place and op.place.type == op.type:
    return names.place(op.place)
  return f"{op.type} in {names.place(op.place)}"


@_add.register
def _kernel_fault(fact: examined.KernelFault, found: Findings) -> None:
  found.why.append(f"The runtime computes {_op(fact.op)} wrongly. {sentence(fact.evidence)}")


@_add.register
def _wrong_kernel(fact: runtime_facts.WrongKernelOfRuntime, found: Findings) -> None:
  how = "has another shape" if fact.steps is None else f"is off by {fact.steps:.1f} steps"
  op = f"{fact.op_type} {names.quoted(fact.op_name)}"
  found.why.append(f"The first wrong op is {op}, whose result {how}.")


@_add.register
def _departs_from_cpu(fact: runtime_facts.DepartsFromCpu, found: Findings) -> None:
  found.why.append(
    f"{names.quoted(fact.output)} is {fact.error:.3g} off the same file's on cpu, and rounding "
    f"explains at most {fact.limit:.3g}."
  )


@_add.register
def _departs_from_twin(fact: examined.RuntimeDepartsFromTwin, found: Findings) -> None:
  found.why.append(sentence(dataclasses.replace(fact, output=names.quoted(fact.output))))


@_add.register
def _other_faults(fact: examined.OtherKernelFaults, found: Findings) -> None:
  types = list(dict.fromkeys(op.type for op in fact.ops))
  if types:
    found.why.append(f"It also goes wrong in {names.listed(types)}.")


@_add.register
def _on_its_own(fact: examined.KernelOnItsOwn, found: Findings) -> None:
  if fact.is_wrong and fact.is_wrong_without_delegate is False:
    found.advice.append("Run it without the delegate, since that op is right then.")


@_add.register
def _open_batch(fact: examined.OpenBatchIsStoredAsOne, found: Findings) -> None:
  why, advice = lines_of([fact])
  found.why.append(why.strip())
  found.advice.append(advice.strip())


@_add.register
def _culprit(fact: model_facts.NamedCulprit, found: Findings) -> None:
  op = fact.blamed.op
  where = f"{op.type} in {names.place(op)}" if op.layer else names.place(op)
  found.why.append(f"{_ROLES.get(fact.role, 'The first wrong result comes from')} {where}.")
  if fact.blamed.output:
    found.why.append(with_full_stop(f"That op gives {fact.blamed.output}"))


@_add.register
def _wrong_output(fact: WrongOutput, found: Findings) -> None:
  found.why.append(with_full_stop(f"It gives {fact}"))


@_add.register
def _refused(fact: refusal_facts.RefusedOps, found: Findings) -> None:
  places = [f"{op.type} in {names.place(op)}" if op.layer else names.place(op) for op in fact.ops]
  found.why.append(f"What is refused is {names.listed(places, most=_COSTLY_OPS)}.")


@_add.register
def _reproducer(fact: ReproducerOffer, found: Findings) -> None:
  script = names.pasteable(fact.script)
  if script:
    found.advice.append(f"Report the bug with {script} which reproduces it.")
  else:
    found.advice.append("Report the bug with the script that reproduces it, which --verbose names.")


@_add.register
def _spoiled(fact: SpoiledByRange, found: Findings) -> None:
  found.why.append(f"It begins at {_op(fact.op)}. {half_precision.value_words(fact.what)}")
  found.advice.append(half_precision.remedies(fact.what))


@_add.register
def _sample_overflows(fact: SampleOverflows, found: Findings) -> None:
  found.why.append(
    f"For sample {fact.sample}, a value beyond 65504 spoils {fact.output} once every op is in "
    "float16, as on a phone's GPU."
  )
  found.advice.append(overflows.REMEDIES)


# Loss from quantisation.


def _gain(after_db: float, before_db: float) -> str:
  return f"from {relative_error(before_db)} to {relative_error(after_db)}"


@_add.register
def _bad_calibration(fact: loss_facts.BadCalibration, found: Findings) -> None:
  misfit = fact.misfit
  if misfit:
    subject = f"the result of {names.place(misfit.place)}"
    if misfit.input_name is not None:
      subject = names.quoted(misfit.input_name)
    ranges = file_loss.misfit_words(misfit, subject)
    if isinstance(misfit.likely_cause, loss_facts.InheritedRange):
      found.why.append(ranges)
      found.advice.append(sentence(misfit.likely_cause))
      return
    found.why.append(f"{ranges} {sentence(misfit.likely_cause)}")
  elif fact.is_spread:
    found.why.append("Many of its ranges are somewhat off for these samples.")
  advice = "Convert it again, with samples like these as the representative_dataset."
  if misfit and misfit.likely_cause == loss_facts.LikelySlip(_ZERO_STATE):
    advice = "Convert it again, with the states of real streams in the representative_dataset."
  if fact.recalibrated_snr_db is not None:
    advice += f" In a trial, that took the error {_gain(fact.recalibrated_snr_db, fact.snr_db)}."
  found.advice.append(advice)


@_add.register
def _quantized_ids(fact: loss_facts.QuantizedIds, found: Findings) -> None:
  found.why.append(f"The ids that {names.place(fact.place)} looks up are themselves quantised.")
  found.advice.append("Give the model an integer input, as keras.Input(..., dtype='int32') does.")


@_add.register
def _shared_scale(fact: loss_facts.SharedScale, found: Findings) -> None:
  found.why_lost.append(file_loss.shared_scale_words(fact, names.quoted(fact.output)))
  found.advice.append(file_loss.own_scale_advice(fact))


@_add.register
def _still_lost(fact: loss_facts.StillLost, found: Findings) -> None:
  found.advice.append(" ".join(line.strip() for line in lines_of([fact])))


@_add.register
def _ordinary_loss(fact: loss_facts.OrdinaryLoss, found: Findings) -> None:
  ranges = ", and calibrating again would gain little" if fact.were_ranges_checked else ""
  found.why.append(f"No bug was found: every op is right{ranges}.")


@_add.register
def _sources_of_loss(fact: loss_facts.SourcesOfLoss, found: Findings) -> None:
  parts = [
    f"{'the input of ' if op.is_at_input else ''}{names.place(op.place)} ({op.share:.0%})"
    for op in fact.ops[:_COSTLY_OPS]
  ]
  found.shares = "The loss is spread over many ops."
  if parts:
    found.shares = f"It loses most in {names.listed(parts)}."
  found.why.append(found.shares)


@_add.register
def _conversion_advice(fact: loss_facts.ConversionAdvice, found: Findings) -> None:
  scheme = (
    "Keep the costliest ops in float" if fact.scheme == "int8" else file_loss.SCHEMES[fact.scheme]
  )
  if fact.advised_snr_db is None:
    result = "What that gains is not known."
  else:
    error = "the lost channels' error" if fact.is_of_lost_part else "the error"
    result = f"In a trial, that took {error} {_gain(fact.advised_snr_db, fact.snr_db)}."
  found.advice.insert(0, f"{scheme}. {result}")
  found.code = fact.code


@_add.register
def _advised_file(fact: loss_facts.AdvisedFile, found: Findings) -> None:
  if path := names.pasteable(fact.path):
    found.advice.append(f"The trial's file is ready to validate: {path}")


@_add.register
def _untried_advice(fact: loss_facts.UntriedAdvice, found: Findings) -> None:
  scheme = file_loss.SCHEMES[fact.scheme]
  if fact.in_float:
    scheme = f"Keep {text.count(len(fact.in_float), 'op')} in float (--verbose says which)"
  found.advice.append(f"{scheme}, and validate the new file.")
