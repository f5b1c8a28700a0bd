"""Fitting whole sentences onto one screen, by leaving out those that matter least."""

import dataclasses
import enum
from collections.abc import Sequence

from pyiree_tf_support.support import terminal
from pyiree_tf_support.support.terminal import Style

COLUMNS = 100  # As wide as a line of code, which most terminals and logs show unbroken.


class Need(enum.IntEnum):
  """How much a reader needs a passage. The earlier here gets its lines first."""

  ALWAYS = enum.auto()
  FIRST = enum.auto()
  SECOND = enum.auto()
  THIRD = enum.auto()
  LAST = enum.auto()


@dataclasses.dataclass(frozen=True, eq=False)
class Passage:
  """Lines that are shown together or not at all.

  Attributes:
    under: What must be shown for this to make sense, such as its heading.
  """

  lines: Sequence[str]
  need: Need
  style: Style | None = None
  under: "Passage | None" = None


def prose(text: str, first: str = "", indent: str = "  ") -> list[str]:
  return terminal.wrapped(text, COLUMNS, first, indent)


def fitted(passages: Sequence[Passage], most_lines: int) -> list[Passage]:
  """Returns the passages that fit, each after what it is under, in their own order."""
  chosen: set[Passage] = set()
  used = 0
  for passage in sorted(passages, key=lambda each: each.need):
    added = [each for each in _with_those_above(passage) if each not in chosen]
    lines = sum(len(each.lines) for each in added)
    if passage.need == Need.ALWAYS or used + lines <= most_lines:
      chosen.update(added)
      used += lines
  in_order = [
    each for passage in passages if passage in chosen for each in _with_those_above(passage)
  ]
  return list(dict.fromkeys(in_order))


def _with_those_above(passage: Passage) -> list[Passage]:
  return [*_with_those_above(passage.under), passage] if passage.under else [passage]


def as_text(passages: Sequence[Passage], colour: bool) -> str:
  lines = [terminal.styled(line, each.style, colour) for each in passages for line in each.lines]
  return "\n".join(lines)
