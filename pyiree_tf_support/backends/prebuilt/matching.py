"""Which of a file's functions and tensors stand for the source's.

Names, types and the stock tools' rules decide. The values never do, since choosing the order that
makes them agree would pass a file that an app gets mixed up.

Throughout, `ours` are the source's tensors and `theirs` the file's. A `position` is an index
among ours, and a `place` an index among theirs. A `naming` has one name for each tensor: there
are several, since the tools name the same tensors in different ways.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS
from pyiree_tf_support.backends.runtimes.file_reader import Tensor
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status, UsageError
from pyiree_tf_support.values import dtypes, text

# A value's name, or its position from 0. A mapping's keys may mix the two, which needs `Any`.
NameOrPosition = Any
# For each of the source's values, its position in the file, or None where that is not known.
Guess = Sequence[int | None]
# An interface's key for the order of a file that no importer has reordered.
OWN_ORDER = "own"


class FileError(BackendError, UsageError):
  """The file cannot be read, or not as the source is called. That is no finding about a backend."""

  def __init__(self, message: str) -> None:
    super().__init__(Status.ERROR, Stage.COMPILE, message)
    self.failure = Failure(Status.ERROR, Stage.COMPILE, message, setup_error=True)

  def __str__(self) -> str:
    return self.failure.summary


class NoSuchFunction(FileError):
  """The file has nothing that could stand for a method."""


@dataclasses.dataclass(frozen=True)
class NameMap:
  """What the user has said: for a name or position in the source, the one in the file."""

  functions: Mapping[str, str] = dataclasses.field(default_factory=dict)
  inputs: Mapping[NameOrPosition, NameOrPosition] = dataclasses.field(default_factory=dict)
  outputs: Mapping[NameOrPosition, NameOrPosition] = dataclasses.field(default_factory=dict)

  def function_for(self, names: Sequence[str]) -> str | None:
    """Returns the function that was given for any of a method's names."""
    for name in names:
      if name in self.functions:
        return self.functions[name]
    return None


def how_to_map(side: str, source: str, file: str) -> str:
  """Returns the option and the argument that say which of the file's is one of the source's."""
  option = f"--map_{side.removesuffix('s')} {source}={file}"
  return f"{option}, or PrebuiltBackend(..., {side}={{{source!r}: {file!r}}})"


def users_functions(functions: Iterable[str]) -> list[str]:
  """Returns a file's functions, less those that this library adds to move its state."""
  return [name for name in functions if not name.startswith("method_0_")]


def function_for(
  names: Sequence[str], functions: Sequence[str], given: NameMap, others: Sequence[str] = ()
) -> str | None:
  """Returns the file's function for a method with these names, or None if there is none.

  The user's mapping comes first, then a function of the same name, then the file's only
  function.

  Args:
    others: The names of the source's other methods, whose functions it cannot be.
  """
  if mapped := given.function_for(names):
    return mapped if mapped in functions else None
  for name in names:
    if name in functions:
      return name
  candidates = users_functions(functions)
  if set(candidates) == set(KERAS_EXPORTS):
    candidates = ["serving_default"]
  return candidates[0] if len(candidates) == 1 and candidates[0] not in others else None


def pair(
  side: str,
  namings: Sequence[Sequence[str]],
  ours: Sequence[Tensor],
  theirs: Sequence[Tensor],
  order: Sequence[int] | None,
  given: Mapping[NameOrPosition, NameOrPosition],
  has_names: bool = True,
  owner: str = "the source",
) -> list[int]:
  """Returns the position in the file of each of the source's tensors, or raises `ValueError`.

  What the user has given comes first, then names and the tools' order, and last types and shapes.

  Args:
    side: `inputs` or `outputs`.
    namings: The ways of naming the source's tensors.
    ours, theirs: The source's tensors, and the file's.
    order: The source's positions, in the order that a file with no names should have them, or
      None if that is not known.
    has_names: False if the `namings` only count the source's tensors, as for those of a `.vmfb`.
    owner: What a message calls that which has our tensors.
  """
  both_sides = f"{owner} has {_listed(ours, has_names)}, and the file has {_listed(theirs)}"
  # The file may have more outputs than the source, but it must have the very same inputs.
  if len(theirs) < len(ours) or side == "inputs" and len(theirs) > len(ours):
    counted = text.count(len(ours), side.removesuffix("s"))
    raise ValueError(f"{owner} has {counted} where the file has {len(theirs)}: {both_sides}")
  chosen = _users_pairs(side, namings, theirs, given, both_sides)
  guesses = _guesses(namings, ours, theirs, order)
  if not has_names:  # A count says nothing in an unknown order, and less than the types in any.
    guesses = [each for each in guesses if order is not None and _all_fit(ours, theirs, each)]
  for guess in guesses:
    for position, place in enumerate(guess):
      if place is not None and position not in chosen and place not in chosen.values():
        chosen[position] = place
  while len(chosen) < len(ours):
    chosen.update(_forced_by_type(side, ours, theirs, chosen, both_sides))
  return [chosen[position] for position in range(len(ours))]


def _users_pairs(
  side: str,
  namings: Sequence[Sequence[str]],
  theirs: Sequence[Tensor],
  given: Mapping[NameOrPosition, NameOrPosition],
  both_sides: str,
) -> dict[int, int]:
  """Returns the user's mapping as `{position: place}`, or raises `ValueError`."""
  chosen: dict[int, int] = {}
  their_namings = [[t.name for t in theirs], [undecorated(t.name) for t in theirs]]
  for key, value in given.items():
    position, place = position_of(key, namings), position_of(value, their_namings)
    if position is None or place is None or place in chosen.values():
      what = side.removesuffix("s")
      raise ValueError(f"cannot map the {what} {key} to {value}: {both_sides}")
    chosen[position] = place
  return chosen


def _guesses(
  namings: Sequence[Sequence[str]],
  ours: Sequence[Tensor],
  theirs: Sequence[Tensor],
  order: Sequence[int] | None,
) -> list[Guess]:
  """Returns the pairings that names and order suggest, the surest first.

  First come the namings that place every tensor, then the tools' order and numbering, and last
  the namings that place only some.
  """
  their_names = [undecorated(tensor.name) for tensor in theirs]
  by_name = [_by_name(naming, their_names) for naming in namings]
  guesses = [guess for guess in by_name if None not in guess]
  if len(ours) == len(theirs):
    if order is not None and not any(their_names):
      guesses.append(_by_order(ours, theirs, order))
    guesses.append(_by_numbering([undecorated(name) for name in namings[0]], their_names))
  for naming, guess in zip(namings, by_name, strict=True):
    guesses.append(_without_numbered(naming, guess))
  return guesses


def _by_name(naming: Sequence[str], their_names: Sequence[str | None]) -> Guess:
  """Returns the place of each of our names in the file, or None if it is not there just once."""
  return [their_names.index(name) if their_names.count(name) == 1 else None for name in naming]


def _by_order(ours: Sequence[Tensor], theirs: Sequence[Tensor], order: Sequence[int]) -> Guess:
  """Returns the order that the stock tools give, or nothing if a type does not fit it."""
  places = [list(order).index(position) for position in range(len(ours))]
  return places if _all_fit(ours, theirs, places) else []


def _all_fit(ours: Sequence[Tensor], theirs: Sequence[Tensor], guess: Guess) -> bool:
  pairs = zip(ours, guess, strict=False)
  return all(place is None or fits(tensor, theirs[place]) for tensor, place in pairs)


def _by_numbering(our_names: Sequence[str | None], their_names: Sequence[str | None]) -> Guess:
  """Pairs the lowest number of one side with that of the other, and so on, if both are numbered."""
  our_order, their_order = in_order_of_number(our_names), in_order_of_number(their_names)
  if not our_order or not their_order:
    return []
  return [their_order[our_order.index(position)] for position in range(len(our_names))]


def in_order_of_number(names: Sequence[str | None]) -> list[int] | None:
  """Returns the positions in order of number, if the names are `x`, `x_1`, `x_7` or the like."""
  stems, numbers = set(), []
  for name in names:
    found = re.fullmatch(r"(.+?)(?:_(\d+))?", name or "")
    if not found:
      return None
    stems.add(found[1])
    numbers.append(int(found[2] or -1))
  if len(names) < 2 or len(stems) > 1:
    return None
  return sorted(range(len(names)), key=lambda position: numbers[position])


def _without_numbered(naming: Sequence[str], guess: Guess) -> Guess:
  """Returns a guess less the places that come from a name such as `input_1`.

  Some tools count from 0 and others from 1, so two such names need not mean the same tensor.
  """
  return [
    None if re.fullmatch(r"(input|output|args)_\d+", name) else place
    for name, place in zip(naming, guess, strict=True)
  ]


def _forced_by_type(
  side: str,
  ours: Sequence[Tensor],
  theirs: Sequence[Tensor],
  chosen: Mapping[int, int],
  both_sides: str,
) -> dict[int, int]:
  """Returns the places of the tensors that fit only one of those left, or raises `ValueError`."""
  rest = [position for position in range(len(ours)) if position not in chosen]
  free = [place for place in range(len(theirs)) if place not in chosen.values()]
  candidates = {position: _candidates(ours[position], theirs, free) for position in rest}
  forced = {position: places[0] for position, places in candidates.items() if len(places) == 1}
  if forced and len(set(forced.values())) == len(forced):
    return forced
  # Nothing more can be paired. The error suggests a mapping for the first tensor that is left.
  place = (candidates[rest[0]] or free)[0]
  example = how_to_map(side, str(ours[rest[0]].name), theirs[place].name or str(place))
  raise ValueError(f"nothing says which value is which: {both_sides}. Say so, as in {example}")


def _candidates(tensor: Tensor, theirs: Sequence[Tensor], free: list[int]) -> list[int]:
  """Returns those of the file's `free` places whose dtype and shape fit one of our tensors."""
  if len(free) == 1:  # If the last one does not fit, the call says how.
    return free
  return [place for place in free if fits(tensor, theirs[place])]


def position_of(key: NameOrPosition, namings: Sequence[Sequence[str | None]]) -> int | None:
  """Finds a tensor by any of its names, or by its position from 0."""
  for naming in namings:
    if key in naming:
      return naming.index(key)
  if str(key).isdecimal() and int(key) < len(namings[0]):
    return int(key)
  return None


def fits(ours: Tensor, theirs: Tensor) -> bool:
  """Whether two could be the same tensor. Their batch sizes may differ."""
  if not _shapes_fit(ours.shape, theirs.shape):
    return False
  our_kind, their_kind = _kind(ours.dtype), _kind(theirs.dtype)
  if our_kind is None or their_kind is None or our_kind == their_kind:
    return True
  # A quantised tensor of the file can stand for a float of the source.
  return our_kind == "f" and bool(theirs.scale)


def _shapes_fit(ours: Sequence[int | None] | None, theirs: Sequence[int | None] | None) -> bool:
  """Whether two shapes agree on every axis but the first. An unknown rank or size fits any."""
  if ours is None or theirs is None:
    return True
  if len(ours) != len(theirs):
    return False
  return all(a is None or b is None or a == b for a, b in zip(ours[1:], theirs[1:], strict=True))


def undecorated(name: str | None) -> str | None:
  """Returns a file's tensor name without what the converter has added to it.

  In a `.tflite` with no signatures, the input `x` is called `serving_default_x:0`, and the
  output `Identity_1` is called `StatefulPartitionedCall:1`.
  """
  if not name:
    return name
  if result := re.fullmatch(r"(?:Stateful)?PartitionedCall(?:_\d+)?:(\d)", name):
    return f"Identity_{result[1]}".removesuffix("_0")
  return re.sub(r"^serving_default_(?=.*:0$)|:0$", "", name)


def _kind(dtype: str | None) -> str | None:
  """Returns numpy's letter for a dtype, with `f` for any float and `i` for any integer."""
  if dtype in (None, "string"):
    return dtype
  found = dtypes.as_dtype(dtype)
  return "f" if dtypes.is_float(found) else found.kind.replace("u", "i")


def _listed(tensors: Sequence[Tensor], has_names: bool = True) -> str:
  if not has_names:
    tensors = [tensor._replace(name=None) for tensor in tensors]
  return ", ".join(f"{t.name or i} ({t.type})" for i, t in enumerate(tensors)) or "none"
