"""Text for a terminal: its colours, its width, and control characters made harmless."""

import enum
import os
import re
import unicodedata
from typing import IO

# Control characters, surrogates and line separators, by their category in Unicode.
_HARMFUL_CATEGORIES = ("Cc", "Cs", "Zl", "Zp")
# These turn the direction of the text after them, and so can make it read as something else.
_DIRECTION_CLASSES = ("LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI")
_UNBROKEN = re.compile(r"--require \S+=\S+|\S+ (?:dB|kB|MB|ms)\b\S*|'[^']*'\S*|\S+")


class Style(enum.StrEnum):
  """How text looks. Each value is the terminal's code for it."""

  BOLD = "1"
  DIM = "2"
  RED = "1;31"
  GREEN = "1;32"
  YELLOW = "1;33"


def has_colour(stream: IO[str]) -> bool:
  """Whether a stream is a terminal that shows colours, and the user has not turned them off."""
  if os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb":
    return False
  return stream.isatty()


def styled(text: str, style: Style | None, colour: bool) -> str:
  """Returns the text in a style, or as it is without `colour`."""
  if not colour or style is None or not text:
    return text
  return f"\x1b[{style}m{text}\x1b[0m"


def harmless(text: str, keep: str = "") -> str:
  """Returns the text with each control character as an escape, but for those in `keep`."""
  return "".join(each if each in keep else _escaped(each) for each in text)


def _escaped(character: str) -> str:
  is_control = unicodedata.category(character) in _HARMFUL_CATEGORIES
  if is_control or unicodedata.bidirectional(character) in _DIRECTION_CLASSES:
    return character.encode("unicode_escape").decode()
  return character


def width(text: str) -> int:
  """Returns the columns that a line takes. A Chinese character, for one, takes two."""
  return len(text) + sum(unicodedata.east_asian_width(each) in ("W", "F") for each in text)


def shortened(name: str, columns: int) -> str:
  """Returns a name in at most so many columns, with dots for its middle if it is longer."""
  if width(name) <= columns:
    return name
  kept = columns - len("...")
  while True:
    start = kept // 3  # The end tells names apart more often.
    short = f"{name[:start]}...{name[len(name) - kept + start :]}"
    if width(short) <= columns:
      return short
    kept -= 1


def wrapped(text: str, columns: int, first: str = "", indent: str = "") -> list[str]:
  """Returns harmless lines of at most so many columns, which start with `first` and then `indent`.

  A requirement, a figure with its unit, and whatever is in single quotes each stay on one line.
  """
  room = columns - max(len(first), len(indent))
  words: list[str] = []
  for word in _UNBROKEN.findall(harmless(text)):
    words += [word] if width(word) <= room else word.split()
  lines: list[str] = []
  for word in (shortened(each, room) for each in words):
    if lines and width(f"{lines[-1]} {word}") <= columns:
      lines[-1] += f" {word}"
    else:
      lines.append(f"{indent if lines else first}{word}")
  return lines
