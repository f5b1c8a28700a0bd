"""The words for what half precision does to a file."""

from collections.abc import Iterator

from pyiree_tf_support.backends.litert_runtimes.half import NothingInHalfPrecision, OpsInFloat32
from pyiree_tf_support.diagnosis.quantization.half_facts import (
  BeyondHalfRounding,
  FarOffInHalfPrecision,
  Holder,
  OnlyHalfRounding,
  OutOfRange,
  SpoiledByRange,
)
from pyiree_tf_support.reports.words.files import placed_words
from pyiree_tf_support.reports.words.table import words_for

_IN_FLOAT32 = "run the file in float32, as GpuOptions(enforce_f32=True) does"
_HOLDERS = {
  Holder.INPUT: "It is given",
  Holder.CONSTANT: "It has the constant",
  Holder.RESULT: "In float32 its result reaches",
  Holder.INSIDE: "In float32 a sum or a power inside it can reach",
}
_FOR_AN_OVERFLOW = {
  Holder.INPUT: "Scale the values down before they get here, in the app if they are its inputs",
  Holder.CONSTANT: "Use a smaller constant, such as -1e4 for a mask",
  Holder.RESULT: (
    "Scale down what goes into it, as by normalising the model's inputs or dividing before a "
    "square or a sum"
  ),
  Holder.INSIDE: "Divide its input by a constant first, or reduce it in several smaller steps",
}


@words_for.register
def _spoiled(fact: SpoiledByRange) -> Iterator[str]:
  what = fact.what
  kind = "An overflow" if what.is_too_large else "An underflow"
  yield f"{kind} in half precision, first at {placed_words(fact.op)}"
  yield f"  {value_words(what)}"
  if fact.is_simulated:
    yield "  That is from simulating float16: this runtime hides the op, or keeps it in float32."
  yield f"  {remedies(what)}"


def remedies(what: OutOfRange) -> str:
  return f"{_remedy(what)}. Or {_IN_FLOAT32}."


def value_words(what: OutOfRange) -> str:
  if what.value is None and what.holder == Holder.INPUT:
    return "It is given too large a value, and float16 holds no more than 65504."
  if what.value is None:
    return "It gives NaN or an infinity, so a value inside it seems to pass float16's 65504."
  if what.is_too_large:
    return f"{_HOLDERS[what.holder]} {what.value:.6g}, and float16 holds no more than 65504."
  start = {Holder.RESULT: "In float32 it gives", Holder.INSIDE: "A sum inside it is"}
  return (
    f"{(_HOLDERS | start)[what.holder]} {what.value:.3g}. Float16 loses digits below 6.1e-05, and "
    "has only zero below 3e-08."
  )


def _remedy(what: OutOfRange) -> str:
  if what.is_too_large:
    return _FOR_AN_OVERFLOW[what.holder]
  if what.holder == Holder.CONSTANT:
    return "Use a larger constant, such as 1e-4 for an epsilon"
  return "Scale up what goes into it"


@words_for.register
def _only_rounding(fact: OnlyHalfRounding) -> Iterator[str]:
  checked = "each op is" if fact.ops_checked else "the answers are"
  yield f"Explained by rounding: {checked} as near float32's as half precision allows."


@words_for.register
def _beyond_rounding(_: BeyondHalfRounding) -> Iterator[str]:
  yield (
    "A fault of the runtime. Its answers are further from the file's own in float32 than half "
    "precision goes, and no value that is out of range explains that."
  )


@words_for.register
def _far_off(fact: FarOffInHalfPrecision) -> Iterator[str]:
  yield f"some answers are off by over a tenth of their size, as after an overflow, and {fact.why}"


@words_for.register
def _ops_in_float32(fact: OpsInFloat32) -> Iterator[str]:
  yield (
    f"XNNPACK lacks {', '.join(fact.types)} as this file uses them, so those ran in float32. A "
    "phone's GPU may run them in half precision."
  )


@words_for.register
def _nothing_in_half(fact: NothingInHalfPrecision) -> Iterator[str]:
  if fact.has_float_ops:
    yield "nothing ran in half precision, since XNNPACK has none of the file's float ops"
  else:
    yield "Nothing ran in half precision, since no op of the file computes with floats."
