"""Giving classes their numbers, when subfolders or labels have only their names.

A classifier gives a score for each class by position, and does not say which position is `cat`. So
the names must be numbered as they were in training, or its accuracy comes out wrong.
"""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import file_metadata, metadata_facts, notes
from pyiree_tf_support.datasets.dataset import Dataset, Part, peek, some_of
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes

ORDERS = ("text", "number")
# Numbers in names are padded to this many digits for sorting, which any 64-bit one fits.
_PADDED_DIGITS = 20
# A note shows the numbers of this many classes, which is enough to tell the order.
_CLASSES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Numbering:
  """The class number that each class name stands for.

  Attributes:
    numbers: Such as `{"cat": 0, "dog": 1}`, or `{"3": 3, "7": 7}` for names that are digits.
    classes: The names, in the order that numbered them. It is empty if each name was read as a
      number or found in a file's metadata, and so no order was needed.
  """

  numbers: Mapping[str, int]
  classes: Sequence[str] = ()


def by_number(name: str) -> str:
  """A key for sorting that puts `class_2` before `class_10`."""
  return re.sub(r"\d+", lambda digits: digits[0].zfill(_PADDED_DIGITS), name)


def number(names: Collection[str], reading: Reading, what: str) -> Numbering:
  """Gives each class name a number, and notes for the user how that was done.

  A file's own list of classes decides, if it has all the names and the user has chosen no order.

  Args:
    what: What messages call the names, such as `subfolders`.
  """
  own = file_metadata.first_with_names(reading.metadata)
  if own is None:
    return _number_by_sorting(names, reading, what)
  listed = _places_in(own.class_names, names)
  unlisted = tuple(sorted(set(names) - set(listed)))
  if not unlisted and reading.class_order is None:
    shown = tuple(listed.items())[:_CLASSES_SHOWN]
    reading.note(metadata_facts.ClassesNumberedByFile(own.file, what, shown))
    return Numbering(listed)
  numbering = _number_by_sorting(names, reading, what)
  if unlisted and all(name.isdecimal() for name in names):
    return numbering  # They are the classes' numbers, even if a class such as `30` km/h has one.
  moved = next((name for name in listed if listed[name] != numbering.numbers[name]), None)
  if moved is not None and reading.class_order is None:
    raise UsageError(
      f"The metadata of {own.file} has no one class for these {what}: {some_of(unlisted)}. Sorting "
      f"would make {moved!r} class {numbering.numbers[moved]}, which is {listed[moved]} there. "
      f"Name them as it does ({some_of(own.class_names):.200}), or give --class_order text."
    )
  if moved is not None:
    reading.note(
      metadata_facts.OtherClassOrderStated(
        own.file, name=moved, stated_number=numbering.numbers[moved], own_number=listed[moved]
      )
    )
  elif unlisted and numbering.classes:
    reading.note(metadata_facts.NamesNotInFile(own.file, what, unlisted))
  return numbering


def are_listed(names: Collection[str], reading: Reading) -> bool:
  """Whether a file's own list of classes is to number these names."""
  own = file_metadata.first_with_names(reading.metadata)
  if own is None or reading.class_order is not None:
    return False
  return len(_places_in(own.class_names, names)) == len(names)


def _places_in(classes: Sequence[str], names: Collection[str]) -> dict[str, int]:
  """Returns the number of each name that is just one of the classes: exactly, or else loosely."""
  exact = collections.defaultdict(list)
  loose = collections.defaultdict(list)
  for place, name in enumerate(classes):
    exact[name].append(place)
    loose[_loosely(name)].append(place)
  found = {name: exact.get(name) or loose.get(_loosely(name), []) for name in sorted(names)}
  return {name: places[0] for name, places in found.items() if len(places) == 1}


def _loosely(name: str) -> str:
  """Makes `Sea lion` and `sea_lion` one name, in either encoding of an accent."""
  return unicodedata.normalize("NFKC", name).casefold().replace("_", " ").strip()


def _number_by_sorting(names: Collection[str], reading: Reading, what: str) -> Numbering:
  """Numbers the names in one of two ways. If those disagree, `--class_order` must choose.

  Text order is Python's `sorted`, as in Keras: `10` before `2`, and `Zebra` before `ant`. By
  number, `2` is class 2, and `class_2` is before `class_10`.
  """
  in_text_order = sorted(names)
  as_text = _number_from_zero(in_text_order)
  if all(name.isdecimal() for name in names):
    as_numbers = Numbering({name: int(name) for name in in_text_order})
  else:
    as_numbers = _number_from_zero(sorted(in_text_order, key=by_number))
  differing = [name for name in in_text_order if as_text.numbers[name] != as_numbers.numbers[name]]
  # No model was trained on one class, so a lone name such as `7` is class 7, and never class 0.
  order_matters = bool(differing) and len(names) > 1
  if order_matters and reading.class_order is None:
    name = differing[0]
    raise UsageError(
      f"The {what} sort in two ways: {name!r} is class {as_text.numbers[name]} in text "
      f"order, and class {as_numbers.numbers[name]} by number. Give --class_order text, as "
      "Keras's loader has it, or --class_order number."
    )
  chosen = as_text if order_matters and reading.class_order == "text" else as_numbers
  _note_numbering(chosen, reading, what)
  return chosen


def _note_numbering(numbering: Numbering, reading: Reading, what: str) -> None:
  if not numbering.classes:
    reading.note(notes.ClassesNumberedByName(what))
    return
  order = reading.class_order or "text"
  shown = numbering.classes[:_CLASSES_SHOWN]
  reading.note(notes.ClassesNumberedInOrder(what, order, tuple(shown)))


def _number_from_zero(names: Sequence[str]) -> Numbering:
  return Numbering({name: place for place, name in enumerate(names)}, names)


def texts_of(values: Any) -> list[str]:
  """Returns each element of an array as text, whether it is stored as text, bytes or a number."""
  items = np.ravel(values).tolist()
  return [item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in items]


def for_names(
  dataset: Dataset, apart: np.ndarray | None, reading: Reading
) -> tuple[Dataset, np.ndarray | None]:
  """Returns the data set and `apart`, with class numbers in place of labels that are names.

  The classes are all the names that occur. A stream that holds its own labels cannot be read ahead
  to collect them, and is returned as it is.

  Args:
    apart: The labels that were given separately from the data set, or None if there are none.
  """
  if not reading.numbers_names or reading.labels_are_numbers:
    return dataset, apart
  if apart is None:
    return _number_labels_in_dataset(dataset, reading), None
  if not _are_names(apart):
    return dataset, apart
  numbering = _number_names(_distinct_names([apart]), reading)
  return dataclasses.replace(dataset, classes=numbering.classes), _replace_names(apart, numbering)


def _number_labels_in_dataset(dataset: Dataset, reading: Reading) -> Dataset:
  """Returns a data set with numbers in place of the class names that it holds as its labels."""
  if dataset.size is None:
    return dataset  # It may be readable only once, so its names cannot be collected first.
  first, _ = peek(dataset)
  if first is None or not _are_names(first.labels):
    return dataset
  names = _distinct_names(part.labels for part in dataset.parts())
  are_classes = _count_fits_model(names, reading) or are_listed(names, reading)
  if reading.label_key is None and not are_classes:
    # Nobody said that the `y` of a pair `(x, y)` holds classes, and it may be a caption.
    return dataset
  numbering = _number_names(names, reading)

  def parts() -> Iterator[Part]:
    for part in dataset.parts():
      yield dataclasses.replace(part, labels=_replace_names(part.labels, numbering))

  return dataclasses.replace(dataset, parts=parts, classes=numbering.classes)


def _are_names(labels: Any) -> bool:
  return isinstance(labels, np.ndarray) and dtypes.is_string(labels.dtype) and labels.size > 0


def _distinct_names(batches: Iterable[np.ndarray]) -> set[str]:
  names: set[str] = set()
  for labels in batches:
    names.update(name.strip() for name in texts_of(labels))
  return names


def _count_fits_model(names: Collection[str], reading: Reading) -> bool:
  """Whether there are as many names as the model has classes. True if the model does not say."""
  return not reading.class_counts or len(names) in reading.class_counts


def _number_names(names: Collection[str], reading: Reading) -> Numbering:
  """Numbers the names that occur as labels, and refuses them if one seems misspelt or missing.

  One name too many or too few would shift the number of each name that is sorted after it.
  """
  if "" in names:
    raise UsageError("One of the labels is empty. Give each sample the name of its class.")
  # If the model's number of classes is known, that shows below whether `A` and `a` are two.
  if not reading.class_counts and not are_listed(names, reading):
    _refuse_lookalikes(names)
  numbering = number(names, reading, "class names")
  is_numbered_by_order = bool(numbering.classes)
  if is_numbered_by_order and not _count_fits_model(names, reading):
    _refuse_two_encodings(names)
    counts = " or ".join(str(count) for count in sorted(set(reading.class_counts)))
    raise UsageError(
      f"The labels have {len(names)} names ({some_of(numbering.classes)}), and the model {counts} "
      "classes, so their order cannot number them. Mend any that is misspelt, head a file of them "
      "`label`, or give each sample the number of its class."
    )
  return numbering


def _refuse_two_encodings(names: Collection[str]) -> None:
  """Refuses a name that occurs in two encodings, which would look alike in a list of the names.

  An accent may be a character of its own, as in macOS's file names.
  """
  for name in sorted(names):
    composed = unicodedata.normalize("NFC", name)
    if composed != name and composed in names:
      _refuse_lookalikes([name, composed])


def _refuse_lookalikes(names: Collection[str]) -> None:
  """Refuses names that differ only in letter case, in their encoding or by a full stop."""
  spellings: dict[str, str] = {}
  for name in sorted(names):
    folded = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
    if folded in spellings:
      raise UsageError(
        f"The labels {spellings[folded]!a} and {name!a} may be one class or two. Spell them alike, "
        "or give each sample the number of its class."
      )
    spellings[folded] = name


def _replace_names(labels: np.ndarray, numbering: Numbering) -> np.ndarray:
  numbers = [numbering.numbers[name.strip()] for name in texts_of(labels)]
  return np.array(numbers, np.int64).reshape(np.shape(labels))
