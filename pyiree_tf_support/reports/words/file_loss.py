"""The words for a quantised file's loss: bad calibration, ordinary loss, and advice."""

from collections.abc import Iterator

from pyiree_tf_support.backends.core.opened_file import Span
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  AdvisedFile,
  BadCalibration,
  CalibratedOnOtherScaling,
  CalibratedOnOtherSizes,
  CalibratedOnSwappedInputs,
  CalibrationSlip,
  ConversionAdvice,
  CostlyOp,
  InheritedRange,
  LikelySlip,
  NoConversionAdvice,
  OrdinaryLoss,
  QuantizedIds,
  RangeMisfit,
  SharedScale,
  SourcesOfLoss,
  StillLost,
  UntriedAdvice,
  UsualScaling,
)
from pyiree_tf_support.reports.words.file_differences import op_words
from pyiree_tf_support.reports.words.objections import first_few
from pyiree_tf_support.reports.words.table import sentence, words_for
from pyiree_tf_support.values import text

# Of a range's width. An end within this of zero, about half a step of an int8, is shown as zero.
_NEAR_ZERO = 1 / 500
# Of the values. Fewer clipped ones would be shown as 0.00%, so they count as none.
_FEWEST_CLIPPED = 1e-4
# From this share on, the clipped values are given in whole percents.
_MANY_CLIPPED = 0.1
# A share of the loss above this is most of it.
_MOST = 0.5

_SCALINGS = {
  UsualScaling.BYTES: "0 to 255",
  UsualScaling.ZERO_TO_ONE: "0 to 1",
  UsualScaling.MINUS_ONE_TO_ONE: "-1 to 1",
  UsualScaling.IMAGENET: "ImageNet's mean and deviation",
  UsualScaling.BYTES_LESS_MEAN: "0 to 255 less the mean",
}
_SLIPS = {
  CalibrationSlip.DIVIDED_TWICE: "Was the calibration data divided by 255 once too often?",
  CalibrationSlip.NOT_DIVIDED: "Was the calibration data not divided by 255, as these samples are?",
  CalibrationSlip.ALL_ZERO: "Were the calibration values all zero?",
  CalibrationSlip.OTHER_CENTRE: "Was the calibration data centred in another way?",
  CalibrationSlip.TOO_LITTLE_OR_UNLIKE: (
    "Was the calibration data too little, or unlike these samples?"
  ),
  CalibrationSlip.LACKS_THE_LOST_CLASS: (
    "Did the calibration data have samples of the lost class, scaled as these are?"
  ),
  CalibrationSlip.ONLY_ZERO_STATE: (
    "It looks like a state that is fed back. Did calibration see only a state of zeros?"
  ),
}
_OUTPUT_EACH = "Give the large and the small values an output each"
_USE_16_BITS = "use 16-bit activations"
SCHEMES = {
  "int8": "Keep these ops in float, with the ops that use them",
  "dynamic_range": "Use int8 weights, and quantise nothing else (dynamic range)",
  "float16": "Use float16 weights",
  "float32": "Do not quantise",
}
# Each goes on with "is right for its precision".
_ORDINARY = {
  HeldTo.SOURCE: (
    "Ordinary loss from quantisation, and no bug. The weights are the source's, and every op"
  ),
  HeldTo.FILE: (
    "Ordinary loss from quantisation, and no bug. The weights are the reference's, and every op"
  ),
  HeldTo.ANSWERS: (
    "Ordinary loss from quantisation. In float32 its ops give the reference's answers, as nearly "
    "as rounded weights can, and every op"
  ),
  HeldTo.NOTHING: (
    "The file loses only what quantisation must, against its own ops in float32. Every op"
  ),
}


@words_for.register
def _bad_calibration(fact: BadCalibration) -> Iterator[str]:
  if fact.misfit:
    yield f"Badly calibrated. {_misfit(fact.misfit)}"
  elif fact.is_spread:
    yield "Badly calibrated. No one range is to blame: many are somewhat off."
  else:
    yield "Badly calibrated."
  if fact.recalibrated_snr_db is not None:
    yield (
      f"  Calibrating on these samples would give about {fact.recalibrated_snr_db:z.0f} dB in "
      f"place of {fact.snr_db:z.0f} (measured on {fact.samples} of them, by converting the source "
      "again)."
    )
  if fact.has_lost_samples:
    yield "  These figures are of a draw to which the lost class's worst samples were added."
  if fact.misfit:
    yield f"  {sentence(fact.misfit.likely_cause)}"


def _misfit(misfit: RangeMisfit) -> str:
  """Returns a sentence on how a tensor's quantised range is too narrow or too wide for the data."""
  if misfit.input_name is None:
    subject = f"the result of {op_words(misfit.place)}"
  else:
    subject = repr(misfit.input_name)
  return misfit_words(misfit, subject)


def misfit_words(misfit: RangeMisfit, subject: str) -> str:
  """Returns the same sentence, given the words for the tensor."""
  stored, needed = _span(misfit.stored), _span(misfit.needed)
  ranges = f"The file expects {subject} in {stored}, and the samples lie in {needed}"
  if misfit.clipped >= _FEWEST_CLIPPED:
    decimals = 0 if misfit.clipped >= _MANY_CLIPPED else 2
    return f"{ranges}: {misfit.clipped:.{decimals}%} of the values are clipped."
  used = _width(misfit.needed) / _width(misfit.stored)
  return f"{ranges}: nothing is clipped, but they use only {100 * used:.2g}% of its steps."


def _width(span: Span) -> float:
  low, high = span
  return high - low


def _span(span: Span) -> str:
  """Returns a range such as `[0, 5.98]`. An end that is very near zero is shown as 0."""
  low, high = (end if abs(end) > _NEAR_ZERO * _width(span) else 0 for end in span)
  return f"[{low:.3g}, {high:.3g}]"


@words_for.register
def _other_scaling(fact: CalibratedOnOtherScaling) -> Iterator[str]:
  calibration, samples = _SCALINGS[fact.calibration], _SCALINGS[fact.samples]
  yield f"Was it calibrated on inputs of {calibration}, where these are {samples}?"


@words_for.register
def _other_sizes(fact: CalibratedOnOtherSizes) -> Iterator[str]:
  ratio = fact.ratio
  if ratio > 1:
    yield f"The calibration values were {ratio:.3g} times larger. Were they unscaled, or outliers?"
  else:
    yield f"The calibration values were {1 / ratio:.3g} times smaller. Were they scaled otherwise?"


@words_for.register
def _swapped_inputs(fact: CalibratedOnSwappedInputs) -> Iterator[str]:
  yield (
    f"The inputs {fact.first!r} and {fact.second!r} look swapped: each has the range that the "
    "other needs. Have representative_dataset yield a dict by the inputs' names, and not a list."
  )


@words_for.register
def _likely_slip(fact: LikelySlip) -> Iterator[str]:
  yield _SLIPS[fact.slip]


@words_for.register
def _inherited_range(fact: InheritedRange) -> Iterator[str]:
  yield (
    f"The converter gives a {fact.op_type} the range of its input, so calibrating again will not "
    "help. Keep it in float, or quantise in another way."
  )


@words_for.register
def _quantized_ids(fact: QuantizedIds) -> Iterator[str]:
  yield (
    f"  The ids that {op_words(fact.place)} looks up are themselves quantised, in steps of "
    f"{fact.step:.3g}, so it reads other rows. Give the model an integer input, as in "
    "keras.Input(..., dtype='int32')."
  )


@words_for.register
def _still_lost(fact: StillLost) -> Iterator[str]:
  outputs = first_few([repr(name) for name in fact.outputs])
  yield f"  Calibrating is not enough: in a trial, channels of {outputs} were still lost."
  if fact.is_drowned:
    yield f"  Values of unlike sizes share one scale there. {_OUTPUT_EACH}, or {_USE_16_BITS}."


@words_for.register
def _shared_scale(fact: SharedScale) -> Iterator[str]:
  yield shared_scale_words(fact, repr(fact.output))
  yield f"  {own_scale_advice(fact)}"


def shared_scale_words(fact: SharedScale, output: str) -> str:
  """Returns a sentence on the cause, given the words for the output."""
  noun = "element" if fact.are_elements else "channel"
  which = first_few([str(channel) for channel in fact.channels])
  subject = f"{noun} {which} varies" if len(fact.channels) == 1 else f"{noun}s {which} vary"
  return (
    f"Values of unlike sizes share one scale in {output}: its steps are {fact.step:.2g} apart, "
    f"and {subject} by about {fact.size:.2g}."
  )


def own_scale_advice(fact: SharedScale) -> str:
  other_way = "scale them alike in the model" if fact.has_16_bits else _USE_16_BITS
  return f"{_OUTPUT_EACH}, or {other_way}."


@words_for.register
def _ordinary_loss(fact: OrdinaryLoss) -> Iterator[str]:
  ranges = ""
  if fact.were_ranges_checked:
    ranges = ", and calibrating on these samples would gain little"
  yield (
    f"{_ORDINARY[fact.held_to]} is right for its precision{ranges} "
    f"(examined on {text.count(fact.calls, 'call')})."
  )


@words_for.register
def _sources_of_loss(fact: SourcesOfLoss) -> Iterator[str]:
  if not fact.ops:
    yield "The loss is spread over many ops."
  elif fact.ranges_only:
    yield "The ranges that cost most are those of:"
  elif sum(op.share for op in fact.ops) > _MOST:
    yield "Most of it comes from:"
  else:
    yield "The largest parts of it come from:"
  for op in fact.ops:
    yield from _costly_op(op)


def _costly_op(op: CostlyOp) -> Iterator[str]:
  place = op_words(op.place)
  if op.is_at_input:
    place = f"the input of {place}"
  width = f", whose range is {_width(op.span):.3g} wide" if op.span else ""
  yield f"  {op.share:.0%}  {place}{width}"
  if op.inherited:
    yield f"        {sentence(op.inherited)}"


@words_for.register
def _advice(fact: ConversionAdvice) -> Iterator[str]:
  yield f"{SCHEMES[fact.scheme]}:"
  for line in fact.code.splitlines():
    yield f"  {line}"
  if fact.advised_snr_db is None:
    yield f"What that gains is not known, as it could not be tried: {fact.error}"
  else:
    where = " in the lost channels" if fact.is_of_lost_part else ""
    yield (
      f"Converted that way, it gave {fact.advised_snr_db:.1f} dB in place of {fact.snr_db:z.1f}"
      f"{where}. That is on a few of the samples, so validate the new file on all of them."
    )


@words_for.register
def _advised_file(fact: AdvisedFile) -> Iterator[str]:
  yield f"That file has {fact.size_bytes:,} bytes, and was kept: {fact.path}"


@words_for.register
def _untried_advice(fact: UntriedAdvice) -> Iterator[str]:
  yield f"{SCHEMES[fact.scheme]}{':' if fact.in_float else '.'}"
  for name in fact.in_float:
    yield f"  {name!r}"
  why = "For a file with variables" if fact.has_variables else "With no source to convert"
  yield f"{why}, what that gains is not known. Validate the new file."


@words_for.register
def _no_advice(fact: NoConversionAdvice) -> Iterator[str]:
  if fact.error is None:
    yield "No setting of the converter was seen to do better."
  else:
    yield f"There is no advice: {fact.error}"
