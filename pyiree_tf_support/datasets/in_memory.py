"""Data sets from arrays, iterables and `tf.data`."""

import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.datasets.dataset import Dataset, Part, Wanted, find_name, labels_meant
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import structure, text

_ENDLESS = -1  # The cardinality of a `tf.data.Dataset` that repeats for ever.


def dataset_of(data: Any, reading: Reading, name: str) -> Dataset:
  """Returns arrays, with samples along the first axis, or an iterable of samples or batches."""
  if _is_an_array_for_each_input(data, reading.wanted):
    data = tuple(data)
  if isinstance(data, (Mapping, tuple)) or structure.is_array_like(data):
    return _from_arrays(data, reading, name)
  if isinstance(data, Iterable):
    return _from_iterable(data, reading, name)
  raise UsageError(
    f"Cannot take samples from {data!r:.80}. Give an array, a dict of arrays, an iterable of "
    "samples, a tf.data.Dataset or a path."
  )


def _is_an_array_for_each_input(data: Any, wanted: Sequence[Wanted]) -> bool:
  """Whether `data` is a list such as `[all_x, all_y]`, with an array for each of several inputs.

  Such a list cannot be a list of samples, since a sample for several inputs is never one array.
  """
  if not isinstance(data, list) or len(wanted) < 2 or len(data) != len(wanted):
    return False
  return all(structure.is_array_like(item) for item in data)


def _from_arrays(data: Any, reading: Reading, name: str) -> Dataset:
  """Returns a data set of one part, from arrays that each have a row for each sample."""
  part = part_of(data, reading, many=True)
  arrays = dict(part.values)
  if part.labels is not None:
    arrays["the labels"] = part.labels
  # A scalar has no length, which None stands for.
  lengths = {len(array) if array.ndim else None for array in arrays.values()}
  if len(lengths) != 1 or None in lengths:
    raise UsageError(
      f"The arrays of {name} must have one row for each sample, but are {text.describe(arrays)}."
    )
  return Dataset(name, lambda: [part], size=lengths.pop())


def _from_iterable(data: Iterable[Any], reading: Reading, name: str) -> Dataset:
  """Returns a data set with a part for each element, which may be a sample or a batch."""
  # A `tf.data.Dataset` has a cardinality. The count is 0 or less if the length is not known.
  count = int(data.cardinality()) if hasattr(data, "cardinality") else operator.length_hint(data)
  if count == _ENDLESS:
    raise UsageError("The data set repeats for ever. Leave out repeat(), or add take(n).")

  def parts() -> Iterator[Part]:
    return (part_of(element, reading, many=None) for element in data)

  # A size promises that the parts can be read again, which only a list is sure to allow.
  size = count if isinstance(data, list) else None
  return Dataset(name, parts, size=size, part_count=count if count > 0 else None)


def part_of(data: Any, reading: Reading, many: bool | None) -> Part:
  """Returns a sample or a batch as arrays, with its labels set apart from its inputs.

  The labels are the array that `reading.label_key` names, or else the last item of a tuple such as
  Keras's `(inputs, labels)`.

  Args:
    many: Whether `data` has a first axis of samples, or None if that is not known.
  """
  inputs, labels = _split_off_labels(data, reading.wanted)
  values = _by_name_or_position(inputs, reading.wanted)
  if reading.label_key is not None:
    labels = values.pop(_key_of_labels(reading.label_key, values))
  copy = not many  # A generator may fill one buffer again for each sample.
  selected = reading.select_for_method(values)
  arrays = {key: _array(value, copy) for key, value in selected.items()}
  return Part(arrays, many, labels=None if labels is None else _array(labels, copy))


def _split_off_labels(data: Any, wanted: Sequence[Wanted]) -> tuple[Any, Any]:
  """Returns `(inputs, labels)`. The labels are None unless `data` is a tuple that ends in them.

  For a model with two inputs, `((a, b), y)` and `(a, b, y)` have labels, and `(a, b)` has none.
  """
  if not isinstance(data, tuple) or structure.is_named_tuple(data) or len(data) < 2:
    return data, None
  if len(data) == 2 and (len(wanted) <= 1 or _is_container(data[0], wanted)):
    return data[0], data[1]
  if len(data) == len(wanted) + 1:
    return data[:-1], data[-1]
  return data, None


def _by_name_or_position(inputs: Any, wanted: Sequence[Wanted]) -> dict[Any, Any]:
  """Returns the inputs in a dict, by their names if they have any, or else by 0, 1 and so on."""
  if structure.is_named_tuple(inputs):
    return dict(inputs._asdict())
  if isinstance(inputs, Mapping):
    return dict(inputs)
  if _is_container(inputs, wanted):
    return dict(enumerate(inputs))
  return {0: inputs}


def _key_of_labels(given: str, values: Mapping[Any, Any]) -> str | int:
  """Returns the name or the position that `--labels` means."""
  name = find_name(given, values)
  if name:
    return name
  position = given.removeprefix("arr_")  # The name that `numpy.savez` gives by position.
  if position.isdecimal() and int(position) in values:
    return int(position)
  raise UsageError(
    f"The labels {given!r} are neither a file nor in the data set, which has: "
    f"{', '.join(map(str, values))}."
  ).fixed_by(labels_meant(given, values))


def _is_container(value: Any, wanted: Sequence[Wanted]) -> bool:
  """Whether a value holds several inputs. A list is one tensor, unless the model takes several."""
  if isinstance(value, list):
    return len(wanted) > 1
  return isinstance(value, (Mapping, tuple))


def _array(value: Any, copy: bool) -> np.ndarray:
  """Returns a value as an array, copied if `copy` is set. Rows of uneven length are refused."""
  try:
    array = structure.as_array(value)
  except ValueError:
    raise UsageError(
      "The samples differ in length, so they make no array. Give a list with one for each sample."
    ) from None
  return np.array(array) if copy else array
