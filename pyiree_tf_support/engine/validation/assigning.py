"""Telling which of a data set's arrays is which input."""

from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets.dataset import Part, Wanted, find_name
from pyiree_tf_support.diagnosis.validation_facts import ArraysNotUsed
from pyiree_tf_support.engine.validation import shaping
from pyiree_tf_support.engine.validation.calls import Key
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.engine.validation.specs import MethodSpecs, describe_inputs, is_float
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes, text

ArraysByKey = Mapping[Key, np.ndarray]


class Assigner:
  """Assigns each part's arrays to a method's inputs: by name, and the rest in order.

  Attributes:
    keys: The key of each input's array, in the latest part.
    keys_as_given: All the keys of that part, in its own order.
  """

  def __init__(self, specs: MethodSpecs, notes: NoteList) -> None:
    self._specs = specs
    self._notes = notes
    self.keys: list[Key] = []
    self.keys_as_given: list[Key] = []
    self._chosen_among: set[Key] | None = None

  def arrays_of(self, part: Part, dataset_name: str) -> list[np.ndarray]:
    """Returns the part's array for each input, and updates `keys`.

    A part is what a data set yields: one sample, or several along a first axis.
    """
    if not self._specs.inputs:
      # With no signature, all the arrays of the first part are inputs, in their order.
      self.keys = self.keys or list(part.values)
    elif part.values.keys() != self._chosen_among:
      # The choice is made again only when a part has other keys than the last one.
      self.keys = self._choose_keys(part.values, dataset_name)
      self._chosen_among = set(part.values)
      self.keys_as_given = list(part.values)
    missing = set(self.keys) - set(part.values)
    if missing:
      raise UsageError(
        f"A sample of {dataset_name} lacks {missing.pop()}, which the first one has."
      )
    return [part.values[key] for key in self.keys]

  def _choose_keys(self, arrays: ArraysByKey, dataset_name: str) -> list[Key]:
    """Returns the key of each input's array, or raises if that is unclear."""
    inputs = self._specs.inputs
    chosen = _keys_by_name(inputs, arrays)
    unnamed = [position for position in range(len(inputs)) if position not in chosen]
    if unnamed:
      free = {key: array for key, array in arrays.items() if key not in chosen.values()}
      keys = None
      if self._specs.goes_by_shape:
        keys = _keys_by_shape([inputs[position] for position in unnamed], free)
      if keys is None and self._specs.has_order:
        keys = _keys_in_order(inputs, free, len(unnamed))
      if keys is None:
        message = (
          f"Cannot tell which array is {describe_inputs([inputs[unnamed[0]]])}: {dataset_name} has "
          f"{text.describe(arrays)}, and {self._specs.shown_name} takes {describe_inputs(inputs)}. "
          "Name the arrays after the inputs, and any labels with --labels."
        )
        if len(arrays) < len(inputs):
          message += f" If the other inputs are state that is fed back, {shaping.GIVE_A_LOOP}."
        raise UsageError(message)
      chosen.update(zip(unnamed, keys, strict=True))
    unused = tuple(str(key) for key in arrays if key not in chosen.values())
    if unused:
      self._notes.add(ArraysNotUsed(dataset_name, unused))
    return [chosen[position] for position in range(len(inputs))]


def _keys_by_name(inputs: Sequence[Wanted], arrays: ArraysByKey) -> dict[int, Key]:
  """Returns keys by input position. Every input's first name is tried before any second name."""
  chosen: dict[int, Key] = {}
  for choice in range(max(len(wanted.names) for wanted in inputs)):
    for position, wanted in enumerate(inputs):
      if position in chosen or choice >= len(wanted.names):
        continue
      key = find_name(wanted.names[choice], arrays)
      if key is not None and key not in chosen.values():
        chosen[position] = key
  return chosen


def _keys_by_shape(inputs: Sequence[Wanted], free: ArraysByKey) -> list[Key] | None:
  """Returns the key of the only array that fits each input, or None if there is no such array."""
  keys = []
  for wanted in inputs:
    fitting = [key for key, array in free.items() if shaping.could_fit(array, wanted)]
    if len(fitting) > 1:  # Ids and a float mask may have one shape.
      takes_floats = is_float(wanted.dtype)
      fitting = [key for key in fitting if dtypes.is_float(free[key].dtype) == takes_floats]
    if len(fitting) != 1 or fitting[0] in keys:
      return None
    keys += fitting
  return keys


def _keys_in_order(inputs: Sequence[Wanted], free: ArraysByKey, count: int) -> list[Key] | None:
  """Returns keys for the `count` inputs that no name has matched, or None if that is unclear.

  `free` are the arrays that no name has claimed. An only input takes the only one that could fit
  it. Otherwise the arrays that go by position are taken in order.
  """
  if len(inputs) == 1:
    candidates = list(free)
    if len(candidates) > 1:  # Labels have another shape.
      candidates = [key for key in free if shaping.could_fit(free[key], inputs[0])]
    if len(candidates) == 1:
      return candidates
  numbered = sorted(key for key in free if isinstance(key, int))
  return [*numbered] if len(numbered) == count else None
