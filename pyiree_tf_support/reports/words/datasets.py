"""The words for the choices that are made while a data set is read."""

from collections.abc import Iterator

from pyiree_tf_support.datasets import notes
from pyiree_tf_support.datasets.dataset import some_of
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.values import text


@words_for.register
def _classes_numbered_by_name(fact: notes.ClassesNumberedByName) -> Iterator[str]:
  yield f"Each of the {fact.what} is the number of its class."


@words_for.register
def _classes_numbered_in_order(fact: notes.ClassesNumberedInOrder) -> Iterator[str]:
  examples = ", ".join(f"{name} is {place}" for place, name in enumerate(fact.first_classes))
  yield f"The {fact.what} were numbered in {fact.order} order: {examples}."


@words_for.register
def _columns_not_used(fact: notes.ColumnsNotUsed) -> Iterator[str]:
  yield f"These columns were not used: {some_of(fact.names)}."


@words_for.register
def _line_taken_as_header(fact: notes.LineTakenAsHeader) -> Iterator[str]:
  yield f"Line {fact.line} of {fact.file} was taken as the header."


@words_for.register
def _preamble_passed_over(fact: notes.PreamblePassedOver) -> Iterator[str]:
  yield f"The text above line {fact.line} of {fact.file} was passed over."


@words_for.register
def _first_label_taken_as_header(fact: notes.FirstLabelTakenAsHeader) -> Iterator[str]:
  yield f"The first line of {fact.file}, {fact.label!r}, was taken as the header."


@words_for.register
def _files_not_in_text_order(fact: notes.FilesNotInTextOrder) -> Iterator[str]:
  yield (
    f"The labels go in the files' order, with {fact.first} before {fact.second}. Keras's loader "
    "has those the other way round. If the labels do too, give them as an id,label file."
  )


@words_for.register
def _files_held_no_sample(fact: notes.FilesHeldNoSample) -> Iterator[str]:
  files = text.count(fact.count, "file")
  yield f"{files} in {fact.folder}, such as {fact.example}, held no sample."


@words_for.register
def _images_resized(fact: notes.ImagesResized) -> Iterator[str]:
  yield "Images were resized as Keras does it: bilinearly, with no antialiasing."


@words_for.register
def _sounds_read(fact: notes.SoundsRead) -> Iterator[str]:
  values = "16-bit integers" if fact.as_int16 else "floats from -1 to 1"
  yield f"The clips were read as {values}, at their own sample rate of {fact.rate:,} Hz."


@words_for.register
def _labels_matched_in_order(fact: notes.LabelsMatchedInOrder) -> Iterator[str]:
  yield f"The samples have no ids, so the labels of {fact.file} go in their order."


@words_for.register
def _images_had_no_box_file(fact: notes.ImagesHadNoBoxFile) -> Iterator[str]:
  yield (
    f"Images with no text file of boxes were taken to have no objects: {fact.count:,}, such as "
    f"{fact.example}."
  )


@words_for.register
def _labels_matched_by_id(fact: notes.LabelsMatchedById) -> Iterator[str]:
  by = "file name" if fact.key is None else fact.key
  yield f"The labels of {fact.file} were matched to the samples by {by}."
