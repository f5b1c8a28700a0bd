"""What would put an error of use right, as data, and finding the name that was meant.

Whoever follows a wrong guess may check something else than they meant to, and see it pass. So only
a slip of the fingers is corrected, and only if it could be a slip for one name alone.
"""

import dataclasses
import os
import re
from collections.abc import Iterable
from pathlib import Path

# In letters. In a shorter word, as in `model_a`, another letter means another thing.
_SHORTEST_WORD = 3


@dataclasses.dataclass(frozen=True)
class Respelling:
  """A name is to be replaced, in the value of `option` if that is known."""

  wrong: str
  right: str
  option: str | None = None


@dataclasses.dataclass(frozen=True)
class OtherPath:
  """A path is to be replaced."""

  wrong: Path
  right: Path


@dataclasses.dataclass(frozen=True)
class Addition:
  """An option is to be added. A switch has no value."""

  option: str
  value: str | None = None


@dataclasses.dataclass(frozen=True)
class Misplaced:
  """A path that was given as a model or a compiled file is the value of this option."""

  path: Path
  option: str


Correction = Respelling | OtherPath | Addition | Misplaced


def misspelt(typed: str, known: Iterable[str]) -> str | None:
  """Returns the one name that is a slip away from what was typed, if there is just one."""
  return _only(typed, _slips_for(typed, known))


def nearest(typed: str, known: Iterable[str]) -> str | None:
  """Like `misspelt`, and also takes the start of a name for that name."""
  return _only(typed, candidates(typed, known))


def candidates(typed: str, known: Iterable[str]) -> list[str]:
  """Returns each name that may have been misspelt or cut short."""
  names = list(dict.fromkeys(known))
  start = "".join(_words_of(typed))
  found = _slips_for(typed, names)
  if not found:  # Two digits may be swapped too, as in `fp61`.
    found = [name for name in names if _is_swap(typed, name)]
  if not found and len(start) >= _SHORTEST_WORD:
    return [name for name in names if "".join(_words_of(name)).startswith(start)]
  return found


def hint(name: str | None) -> str:
  """Returns a sentence to go on an error's message, or nothing if no name is known."""
  return f" Did you mean {name}?" if name else ""


def respelt(wrong: str, right: str | None, option: str | None = None) -> Respelling | None:
  return Respelling(wrong, right, option) if right else None


def for_path(path: Path) -> OtherPath | None:
  """Returns the correction of a path that does not exist, for a slip or a lacking suffix."""
  try:
    found = Path()
    for part in path.parts:
      meant = part if (found / part).exists() else _entry_meant(part, os.listdir(found))
      if meant is None:
        return None
      found /= meant
  except (OSError, ValueError):  # A folder cannot be listed, or no path could have this name.
    return None
  return None if found == path else OtherPath(path, found)


def _entry_meant(typed: str, entries: list[str]) -> str | None:
  with_a_suffix = [entry for entry in entries if Path(entry).stem == typed]
  return _only(typed, list(dict.fromkeys(with_a_suffix + _slips_for(typed, entries))))


def _only(typed: str, names: list[str]) -> str | None:
  if len(names) != 1:
    return None
  (name,) = names
  if "gpu" in typed.casefold() and "gpu" not in name.casefold():
    return None  # One letter from `cpu`, and no slip for it.
  return name


def _words_of(name: str) -> list[str]:
  """Returns `["model", "int", "8"]` for `Model_int8`."""
  return re.findall(r"[^\W\d_]+|\d+", name.casefold())


def _slips_for(typed: str, known: Iterable[str]) -> list[str]:
  return [name for name in dict.fromkeys(known) if _is_slip(_words_of(typed), _words_of(name))]


def _is_slip(typed: list[str], name: list[str]) -> bool:
  """Whether two names differ only in case and punctuation, or by a slip in one word."""
  if [word for word in typed if word.isdigit()] != [word for word in name if word.isdigit()]:
    return False  # As `int8` and `int4` are, or two versions.
  if "".join(typed) == "".join(name):
    return bool(typed)
  if len(typed) != len(name):
    return False
  differing = [(ours, theirs) for ours, theirs in zip(typed, name, strict=True) if ours != theirs]
  return len(differing) == 1 and _is_one_edit(*differing[0])


def _is_one_edit(first: str, second: str) -> bool:
  """Whether one letter is added, dropped or changed, or two neighbours are swapped."""
  if max(len(first), len(second)) < _SHORTEST_WORD:
    return False
  same = len(os.path.commonprefix([first, second]))
  first, second = first[same:], second[same:]
  return _is_swap(first, second) or first[1:] in (second, second[1:]) or first == second[1:]


def _is_swap(first: str, second: str) -> bool:
  same = len(os.path.commonprefix([first, second]))
  first, second = first[same:], second[same:]
  return first[:2] == second[:2][::-1] and first[2:] == second[2:]
