"""The outputs that a user gives as `expected`, as they come: arrays, lists and files of them."""

import abc
import dataclasses
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import loading, recordings, stored_rows
from pyiree_tf_support.datasets.recordings import RecordingReader
from pyiree_tf_support.datasets.stored_rows import StoredRows
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Key
from pyiree_tf_support.engine.validation.reference import BadReferenceError
from pyiree_tf_support.support import corrections, python_files
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import conversion, dtypes, structure, text

_FORMS = "Give --expected a .npy or .npz file, or file.py:function."

# Some samples of each output, along a first axis. An output goes by its name or its position.
RowsByKey = dict[Key, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Expected:
  """What `expected` turned out to be.

  Attributes:
    name: What messages call it.
    value: A `RecordingReader`, a function, or the outputs in any form that `GivenArrays` takes.
    path: Its file, if it has one.
  """

  name: str
  value: Any
  path: Path | None = None

  @property
  def is_function(self) -> bool:
    return callable(self.value) and not structure.is_array_like(self.value)


def open_expected(given: object) -> Expected:
  """Opens a file, or takes an object from one. Anything else is returned as it is."""
  if not isinstance(given, (str, os.PathLike)):
    found = Expected("the expected outputs", given)
    if found.is_function:
      return Expected(getattr(given, "__name__", type(given).__name__), given)
    return found
  path, name = loading.path_and_name(given)
  if not path.is_file():
    raise UsageError(
      f"{path} {'is a folder' if path.is_dir() else 'does not exist'}. {_FORMS}"
    ).fixed_by(corrections.for_path(path))
  if name:
    with loading.running_users_code(path, name):
      return Expected(f"{path.name}:{name}", python_files.take(path.absolute(), name), path)
  if path.suffix == ".py":
    raise UsageError(f"Say which function of {path} gives the outputs: {path}:name")
  if recordings.is_recording(path):
    return Expected(path.name, RecordingReader(path), path)
  return Expected(path.name, stored_rows.arrays_in(path), path)


class GivenOutputs(abc.ABC):
  """The expected outputs, in the user's own names, shapes and dtypes.

  Attributes:
    count: The number of samples that they are for, if that is fixed.
  """

  name: str
  kind: ReferenceKind
  count: int | None = None

  @abc.abstractmethod
  def rows(self, call: Call) -> RowsByKey:
    """Returns each output, with one row for each of a call's samples."""

  def check_use(self, samples: int, carries_state: bool) -> None:  # noqa: B027
    """Raises `BadReferenceError` if they do not go with the stream that has just ended."""


class GivenArrays(GivenOutputs):
  """Outputs that were computed beforehand, in the samples' order.

  Args:
    ranks: Those of the file's outputs, if each has a batch axis.
    ignored: The keys of arrays that are no outputs.
  """

  kind = ReferenceKind.OUTPUTS

  def __init__(
    self, expected: Expected, output_count: int, ranks: Sequence[int], ignored: Collection[Key]
  ) -> None:
    self.name = expected.name
    value = expected.value
    if isinstance(value, Iterable) and not _is_container(value):
      value = value if structure.is_array_like(value) else list(value)
    arrays: Mapping[Key, np.ndarray | StoredRows | _ListedRows]
    if isinstance(value, list) and not _has_an_array_for_each(value, output_count):
      arrays = _listed(value, ranks, self.name)
    else:
      arrays = by_key(value, self.name)
    self._arrays = {key: rows for key, rows in arrays.items() if key not in ignored}
    counts = {rows.shape[0] if rows.shape else None for rows in self._arrays.values()}
    if len(counts) != 1 or None in counts:
      shapes = {key: list(rows.shape) for key, rows in self._arrays.items()}
      raise UsageError(f"Each array of {self.name} needs a row for each sample, not {shapes}.")
    self.count = counts.pop()

  def rows(self, call: Call) -> RowsByKey:
    indices = call.samples.indices
    assert self.count is not None
    if indices.max() >= self.count:
      raise wrong_count(self.name, self.count, samples=None)
    try:
      return {key: rows[indices] for key, rows in self._arrays.items()}
    except UsageError as error:  # A damaged file is no failure of a model.
      raise BadReferenceError(str(error)) from None

  def check_use(self, samples: int, carries_state: bool) -> None:
    if self.count is not None and samples != self.count:
      raise wrong_count(self.name, self.count, samples)


class _ListedRows:
  """One output's samples, which may differ in shape."""

  def __init__(self, name: str) -> None:
    self._name = name
    self.samples: list[np.ndarray] = []

  @property
  def shape(self) -> tuple[int]:
    return (len(self.samples),)

  def __getitem__(self, indices: np.ndarray) -> np.ndarray:
    chosen = [self.samples[index] for index in indices]
    if len({sample.shape for sample in chosen}) > 1:
      raise UsageError(
        f"In {self._name}, the outputs of samples #{indices[0]} to #{indices[-1]} differ in shape, "
        "and their inputs do not. Check that they are in the samples' order, or use a batch size "
        "of 1."
      )
    return np.stack(chosen)


def wrong_count(name: str, count: int, samples: int | None) -> BadReferenceError:
  """Returns the error for outputs that are too few or too many. None is for more samples."""
  return BadReferenceError(
    f"The count of samples differs: there are outputs for {text.count(count, 'sample')} in {name}, "
    f"and the data set has {'more' if samples is None else samples}. Give the outputs of these "
    "very samples, along the first axis."
  )


def by_key(value: Any, name: str) -> dict[Key, Any]:
  """Returns the arrays in a dict, a tuple or a list by their names or positions. None is left out.

  One that is nested has the steps to it as its name, with dots between them.
  """
  found: dict[Key, Any] = {}
  _add_leaves(found, value, path=(), convert=lambda leaf: _as_array(leaf, name))
  if not found:
    raise BadReferenceError(f"There are no outputs in {name}, only {value!r:.60}. Give arrays.")
  return found


def _add_leaves(
  found: dict[Key, Any], value: Any, path: tuple[Key, ...], convert: Callable[[Any], Any]
) -> None:
  structure.check_depth(len(path))
  if structure.is_named_tuple(value):
    value = value._asdict()
  if isinstance(value, Mapping):
    items = list(value.items())
  elif isinstance(value, (list, tuple)) and any(_is_an_output(item) for item in value):
    items = list(enumerate(value))
  else:  # A list of numbers, or of lists of them, is one array.
    if value is not None:
      found[_key_of(path, len(found))] = convert(value)
    return
  for step, item in items:
    _add_leaves(found, item, (*path, step), convert)


def _key_of(path: tuple[Key, ...], position: int) -> Key:
  if all(isinstance(step, int) for step in path):
    return position
  return ".".join(str(step) for step in path)


def _is_an_output(value: Any) -> bool:
  """Whether a value is an array or holds one, as opposed to plain numbers or text."""
  if isinstance(value, (list, tuple)):
    return any(_is_an_output(item) for item in value)
  is_array = structure.is_array_like(value) and not isinstance(value, np.generic)
  return is_array or isinstance(value, Mapping)


def _is_container(value: Any) -> bool:
  return isinstance(value, (Mapping, list, tuple))


def _as_array(value: Any, name: str) -> np.ndarray | StoredRows:
  """Returns a tensor of any framework as numpy has it."""
  if isinstance(value, StoredRows):
    return value
  if hasattr(value, "detach"):  # PyTorch's may have a gradient, or be on another device.
    value = value.detach().cpu()
    if str(value.dtype) == "torch.bfloat16":  # numpy cannot read those, and their dtype matters.
      value = np.asarray(value.float()).astype(dtypes.as_dtype("bfloat16"))
  try:
    array = conversion.to_native(value)
  except (TypeError, ValueError) as error:
    raise BadReferenceError(f"An output of {name} makes no array ({error!s:.150}).") from None
  if array.dtype == object and not all(isinstance(item, bytes) for item in array.flat):
    raise BadReferenceError(
      f"An output of {name} is {value!r:.60}. Give arrays, or a tuple or a dict of them."
    )
  return array


def _has_an_array_for_each(items: list[Any], output_count: int) -> bool:
  """Whether a list has an item for each output, and not for each sample or batch."""
  return len(items) == output_count and all(structure.is_array_like(item) for item in items)


def _listed(items: Sequence[Any], ranks: Sequence[int], name: str) -> dict[Key, _ListedRows]:
  """Returns each output's samples, given the outputs of each sample or of each batch."""
  found: dict[Key, _ListedRows] = {}
  for item in items:
    arrays = by_key(item, name)
    is_batch = all(array.ndim in ranks for array in arrays.values())
    is_batch = is_batch and len({len(array) for array in arrays.values()}) == 1
    for key, array in arrays.items():
      samples = found.setdefault(key, _ListedRows(name)).samples
      samples.extend(array if is_batch else [array])
  return found
