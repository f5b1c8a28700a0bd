"""The words for what a compiled file's own metadata has decided, or is at odds with."""

from collections.abc import Iterator

from pyiree_tf_support.datasets import metadata_facts as facts
from pyiree_tf_support.datasets.dataset import some_of
from pyiree_tf_support.datasets.pixel_scaling import PixelScaling
from pyiree_tf_support.reports.words.table import words_for


def _as_options(scaling: PixelScaling) -> str:
  mean = ",".join(f"{number:g}" for number in scaling.mean)
  std = ",".join(f"{number:g}" for number in scaling.std)
  return f"--pixel_range {scaling.low:g},{scaling.high:g} --mean {mean} --std {std}"


def _quoted(name: str | None) -> str:
  return "missing" if name is None else f"{name!r:.60}"


@words_for.register
def _classes_named_by_file(fact: facts.ClassesNamedByFile) -> Iterator[str]:
  names = ", ".join(_quoted(name) for name in fact.first_classes)
  yield f"The classes have their names from the metadata of {fact.file}, starting with {names}."


@words_for.register
def _classes_numbered_by_file(fact: facts.ClassesNumberedByFile) -> Iterator[str]:
  examples = ", ".join(f"{name} is {number}" for name, number in fact.first_numbers)
  yield (
    f"The {fact.what} were numbered by the metadata of {fact.file}: {examples}. To sort them "
    "instead, give --class_order text."
  )


@words_for.register
def _pixels_scaled_by_file(fact: facts.PixelsScaledByFile) -> Iterator[str]:
  yield (
    f"Pixels were normalised as the metadata of {fact.file} says, which is "
    f"{_as_options(fact.scaling)}. Every side got those, so check that the model was trained so."
  )


@words_for.register
def _metadata_left_out(fact: facts.MetadataLeftOut) -> Iterator[str]:
  yield f"Some metadata of {fact.file} was not used: {fact.cause}."


@words_for.register
def _bytes_left_unscaled(fact: facts.BytesLeftUnscaled) -> Iterator[str]:
  yield (
    f"The uint8 samples went in unchanged, though the metadata of {fact.file} normalises pixels. "
    f"To test what an app that follows it would give, add {_as_options(fact.scaling)}."
  )


@words_for.register
def _other_scaling_stated(fact: facts.OtherScalingStated) -> Iterator[str]:
  yield (
    f"Your scaling of pixels was used, and contradicts the metadata of {fact.file}, which says "
    f"{_as_options(fact.scaling)}. An app that follows the metadata gives the file other inputs."
  )


@words_for.register
def _other_class_order_stated(fact: facts.OtherClassOrderStated) -> Iterator[str]:
  yield (
    f"--class_order was followed, and contradicts the metadata of {fact.file}: it makes "
    f"{_quoted(fact.name)} class {fact.stated_number}, which is {fact.own_number} there."
  )


@words_for.register
def _names_not_in_file(fact: facts.NamesNotInFile) -> Iterator[str]:
  yield (
    f"The {fact.what} were not numbered by the metadata of {fact.file}, which has no one class "
    f"for {some_of(fact.names)}."
  )


@words_for.register
def _other_sample_rate(fact: facts.OtherSampleRate) -> Iterator[str]:
  yield (
    f"The clips have a sample rate of {fact.clips_rate:,} Hz, and the metadata of {fact.file} says "
    f"{fact.own_rate:,} Hz. They were not resampled, so an app gives the model other inputs."
  )


@words_for.register
def _class_names_differ(fact: facts.ClassNamesDiffer) -> Iterator[str]:
  yield (
    f"The metadata of two files differ: class {fact.number} is {_quoted(fact.name)} in "
    f"{fact.file}, and {_quoted(fact.first_name)} in {fact.first_file}. Outputs were compared by "
    "position, and not by name."
  )


@words_for.register
def _scalings_differ(fact: facts.ScalingsDiffer) -> Iterator[str]:
  yield (
    f"The metadata of two files differ: {fact.file} says {_as_options(fact.scaling)}, and "
    f"{fact.first_file} says {_as_options(fact.first_scaling)}. Both got the same inputs, which "
    "they would not from an app that follows the metadata."
  )
