"""Which of a file's functions and tensors stand for the source's.

Names, types and the stock tools' rules decide. The values never do, since choosing the order that
makes them agree would pass a file that an app gets mixed up.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status, UsageError
from pyiree_tf_support.values import dtypes, text


class FileError(BackendError, UsageError):
  """The file cannot be read, or not as the source is called. That is no finding about a backend."""

  def __init__(self, message: str) -> None:
    super().__init__(Status.ERROR, Stage.COMPILE, message)
    self.failure = Failure(Status.ERROR, Stage.COMPILE, message, setup_error=True)

  def __str__(self) -> str:
    return self.failure.summary


class NoSuchFunction(FileError):
  """The file has nothing that could stand for a method."""


class Tensor(NamedTuple):
  """A name, dtype, shape or size that is not known is None. `scale` comes with its zero point."""

  name: str | None
  dtype: str | None
  shape: Sequence[int | None] | None
  scale: tuple[float, int] | None = None

  @property
  def type(self) -> str:
    sizes = ",".join("?" if size is None else str(size) for size in self.shape or ())
    return f"{self.dtype or 'any'}[{'...' if self.shape is None else sizes}]"


@dataclasses.dataclass(frozen=True)
class NameMap:
  """What the user has said: for a name or position in the source, the one in the file."""

  functions: Mapping[str, str] = dataclasses.field(default_factory=dict)
  inputs: Mapping[Any, Any] = dataclasses.field(default_factory=dict)
  outputs: Mapping[Any, Any] = dataclasses.field(default_factory=dict)

  def function_for(self, names: Sequence[str]) -> str | None:
    return next((self.functions[name] for name in names if name in self.functions), None)


def how_to_map(side: str, source: str, file: str) -> str:
  option = f"--map_{side.removesuffix('s')} {source}={file}"
  return f"{option}, or PrebuiltBackend(..., {side}={{{source!r}: {file!r}}})"


def function_for(
  names: Sequence[str], functions: Sequence[str], given: NameMap, others: Sequence[str] = ()
) -> str | None:
  """Returns the function that has one of the method's names, or else the file's main one.

  Args:
    others: The names of the source's other methods, whose functions it cannot be.
  """
  if mapped := given.function_for(names):
    return mapped if mapped in functions else None
  if found := next((name for name in names if name in functions), None):
    return found
  own = [name for name in functions if not name.startswith("method_0_")]
  # Keras exports one function under both of these names.
  own = ["serving_default"] if set(own) == {"serve", "serving_default"} else own
  return own[0] if len(own) == 1 and own[0] not in others else None


def pair(
  side: str,
  names: Sequence[Sequence[str]],
  ours: Sequence[Tensor],
  theirs: Sequence[Tensor],
  order: Sequence[int],
  given: Mapping[Any, Any],
) -> list[int]:
  """Returns the position in the file of each of the source's tensors, or raises `ValueError`.

  Args:
    names: The ways of naming the source's tensors.
    order: The source's positions, in the order that a file with no names should have them.
  """
  both = f"the source has {_listed(ours)}, and the file has {_listed(theirs)}"
  if len(theirs) < len(ours) or side == "inputs" and len(theirs) > len(ours):
    raise ValueError(
      f"the source has {text.count(len(ours), side[:-1])} where the file has {len(theirs)}: {both}"
    )
  chosen = _given(side, names, theirs, given, both)
  plain = [_plain(tensor.name) for tensor in theirs]
  by_order = [list(order).index(position) for position in range(len(ours))]
  guesses = [
    [plain.index(name) if plain.count(name) == 1 else None for name in way] for way in names
  ]
  if not any(plain) and len(ours) == len(theirs):
    guesses.append([*by_order] if all(map(fits, ours, (theirs[i] for i in by_order))) else [None])
  if (counted := _counted(names[0])) and (their_count := _counted(plain)):
    guesses.append(
      [their_count[counted.index(i)] for i in range(len(ours))]
      if len(ours) == len(theirs)
      else [None]
    )
  # A part of a numbering is no evidence: `input_1` is the first input to some, and not to others.
  partial = [
    [None if re.fullmatch(r"(input|output|args)_\d+", name) else place for name, place in pairs]
    for pairs in map(zip, names, guesses)
  ]
  for guess in [*(guess for guess in guesses if None not in guess), *partial]:
    for position, place in enumerate(guess):
      if place is not None and position not in chosen and place not in chosen.values():
        chosen[position] = place
  while rest := [position for position in range(len(ours)) if position not in chosen]:
    free = [place for place in range(len(theirs)) if place not in chosen.values()]
    fitting = {i: [j for j in free if len(free) == 1 or fits(ours[i], theirs[j])] for i in rest}
    forced = [i for i in rest if len(fitting[i]) == 1]
    if not forced or len({fitting[i][0] for i in forced}) < len(forced):
      place = (fitting[rest[0]] or free)[0]
      example = how_to_map(side, str(ours[rest[0]].name), theirs[place].name or str(place))
      raise ValueError(f"nothing says which value is which: {both}. Say so, as in {example}")
    chosen.update((position, fitting[position][0]) for position in forced)
  return [chosen[position] for position in range(len(ours))]


def position_of(key: Any, names: Sequence[Sequence[str | None]]) -> int | None:
  """Finds a tensor by any of its names, or by its position from 0."""
  found = next((way.index(key) for way in names if key in way), None)
  is_position = str(key).isdecimal() and int(key) < len(names[0])
  return int(key) if found is None and is_position else found


def fits(ours: Tensor, theirs: Tensor) -> bool:
  """Whether two could be the same tensor. Their batch sizes may differ."""
  if ours.shape is not None and theirs.shape is not None:
    sizes = zip(ours.shape[1:], theirs.shape[1:], strict=False)
    if len(ours.shape) != len(theirs.shape) or any(None not in s and s[0] != s[1] for s in sizes):
      return False
  kinds = {_kind(ours.dtype), _kind(theirs.dtype)} - {None}
  return len(kinds) < 2 or bool(theirs.scale) and _kind(ours.dtype) == "f"


def _given(
  side: str, names: Sequence[Sequence[str]], theirs: Sequence[Tensor], given: Any, both: str
) -> dict[int, int]:
  chosen: dict[int, int] = {}
  their_names = [[t.name for t in theirs], [_plain(t.name) for t in theirs]]
  for key, value in given.items():
    position, place = position_of(key, names), position_of(value, their_names)
    if position is None or place is None or place in chosen.values():
      raise ValueError(f"cannot map the {side[:-1]} {key} to {value}: {both}")
    chosen[position] = place
  return chosen


def _counted(names: Sequence[str | None]) -> list[int] | None:
  """Returns the positions in order of number, if the names are `x`, `x_1`, `x_7` or the like."""
  found = [re.fullmatch(r"(.+?)(?:_(\d+))?", name or "") for name in names]
  if len(names) < 2 or not all(found) or len({each[1] for each in found if each}) > 1:
    return None
  numbers = [int(each[2] or -1) for each in found if each]
  return sorted(range(len(names)), key=numbers.__getitem__)


def _plain(name: str | None) -> str | None:
  """A file with no signatures has the names of graph nodes, such as `serving_default_x:0`."""
  if name and (result := re.fullmatch(r"(?:Stateful)?PartitionedCall(?:_\d+)?:(\d)", name)):
    return f"Identity_{result[1]}".removesuffix("_0")
  return name and re.sub(r"^serving_default_(?=.*:0$)|:0$", "", name)


def _kind(dtype: str | None) -> str | None:
  if dtype in (None, "string"):
    return dtype
  found = dtypes.as_dtype(dtype)
  return "f" if dtypes.is_float(found) else found.kind.replace("u", "i")


def _listed(tensors: Sequence[Tensor]) -> str:
  return ", ".join(f"{t.name or i} ({t.type})" for i, t in enumerate(tensors)) or "none"
