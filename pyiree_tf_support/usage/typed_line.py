"""A command line as it was typed, and the same with a correction made."""

import argparse
import dataclasses
import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from pyiree_tf_support.support.corrections import (
  Addition,
  Correction,
  Misplaced,
  OtherPath,
  Respelling,
)
from pyiree_tf_support.usage.commands import PROGRAM

# A command's options, under each of their names.
Options = Mapping[str, argparse.Action]

_END_OF_OPTIONS = "--"
_OPTION = re.compile(r"--?[^\W\d].*|--", re.DOTALL)
# What may stand around a path in a value, as in `x=inputs.npy` and `model.py:Name`.
_AROUND_A_PATH = re.compile("([=:])")


class Term(NamedTuple):
  """An option with its value, a switch, which has no value, or an argument, which has no option.

  Attributes:
    is_joined: It was typed as `--option=value`.
  """

  option: str | None
  value: str | None = None
  is_joined: bool = False

  def words(self) -> list[str]:
    given = [word for word in (self.option, self.value) if word is not None]
    return ["=".join(given)] if self.is_joined else given


@dataclasses.dataclass(frozen=True)
class TypedLine:
  """The terms that follow the program's name."""

  terms: tuple[Term, ...]

  @classmethod
  def of(cls, words: Sequence[str], options: Options) -> "TypedLine":
    """Reads the words. A value may begin with a dash, as `-1,1` does, unless it is an option."""
    terms: list[Term] = []
    remaining = list(words)
    while remaining:
      term = _term_of(remaining.pop(0))
      if term.option == _END_OF_OPTIONS:
        return cls((*terms, term, *(Term(None, word) for word in remaining)))
      action = options.get(term.option or "")
      lacks_value = action is not None and action.nargs is None and term.value is None
      if lacks_value and remaining and _term_of(remaining[0]).option not in options:
        term = term._replace(value=remaining.pop(0))
      terms.append(term)
    return cls(tuple(terms))

  def for_argparse(self) -> list[str]:
    """Returns words with each value joined to its option, which argparse cannot misread."""
    return [word for term in self.terms for word in term._replace(is_joined=True).words()]

  def arguments(self) -> dict[int, str]:
    """Returns the words that belong to no option, by their place. The command is the first."""
    return {place: term.value or "" for place, term in enumerate(self.terms) if not term.option}

  def has(self, option: str) -> bool:
    return any(term.option == option for term in self.terms)

  def replaced(self, place: int, *terms: Term, count: int = 1) -> "TypedLine":
    """Returns the line with these terms in place of the `count` that begin at `place`."""
    return TypedLine((*self.terms[:place], *terms, *self.terms[place + count :]))

  def to_paste(self) -> str | None:
    """Returns the line for a shell, or None if it is not fit to print."""
    # The command of `--python`, however that is spelt, may hold a password.
    if any((term.option or "").lstrip("-").startswith("py") for term in self.terms):
      return None
    line = shlex.join([PROGRAM, *(word for term in self.terms for word in term.words())])
    return line if line.isprintable() else None

  def corrected(self, corrections: Iterable[Correction]) -> "TypedLine | None":
    """Returns the line with each correction made, or None unless each has one clear place in it."""
    line = self
    for correction in corrections:
      changed = line._with(correction)
      if changed is None:
        return None
      line = changed
    return None if line == self else line

  def _with(self, correction: Correction) -> "TypedLine | None":
    if isinstance(correction, Respelling):
      return self._respelt(correction)
    if isinstance(correction, OtherPath):
      return self._with_path(correction)
    option = f"--{correction.option}"
    if self.has(option) or self.has(_END_OF_OPTIONS):
      return None
    if isinstance(correction, Addition):
      return TypedLine((*self.terms, Term(option, correction.value)))
    return self._moved(correction)

  def _respelt(self, correction: Respelling) -> "TypedLine | None":
    name = re.compile(rf"(?<![\w-]){re.escape(correction.wrong)}(?![\w-])", re.IGNORECASE)
    found = []
    for place, term in enumerate(self.terms):
      if correction.option is None or term.option == f"--{correction.option}":
        found += [(place, match) for match in name.finditer(term.value or "")]
    if len(found) != 1:
      return None
    place, match = found[0]
    value = match.string[: match.start()] + correction.right + match.string[match.end() :]
    return self.replaced(place, self.terms[place]._replace(value=value))

  def _with_path(self, correction: OtherPath) -> "TypedLine | None":
    """A path that the line has already is no correction: a file would be held to itself."""
    terms = []
    for term in self.terms:
      pieces = _pieces_of(term.value or "", correction.wrong)
      if any(_is_path(piece, correction.right) for piece in [*pieces, term.value or ""]):
        return None
      pieces = [
        _written_like(piece, correction.right) if _is_path(piece, correction.wrong) else piece
        for piece in pieces
      ]
      terms.append(term._replace(value="".join(pieces)) if term.value else term)
    return TypedLine(tuple(terms))

  def _moved(self, correction: Misplaced) -> "TypedLine | None":
    for place, word in list(self.arguments().items())[1:]:
      if _is_path(word, correction.path):
        rest = self.replaced(place).terms
        return TypedLine((*rest, Term(f"--{correction.option}", word)))
    return None


def _term_of(word: str) -> Term:
  """Reads one word. `--target-backends` is `--target_backends`."""
  if not _OPTION.fullmatch(word):
    return Term(None, word)
  name, equals, value = word.partition("=")
  if name.startswith("--"):
    name = "--" + name[2:].replace("-", "_")
  return Term(name, value, is_joined=True) if equals else Term(name)


def _pieces_of(value: str, path: Path) -> list[str]:
  """Splits a value into what could be paths, and the signs between them."""
  return [value] if _is_path(value, path) else _AROUND_A_PATH.split(value)


def _written_like(word: str, path: Path) -> str:
  """Returns a path from the working folder, if the word that it replaces was written so."""
  return str(path) if word.startswith(("/", "~")) else os.path.relpath(path)


def _is_path(word: str, path: Path) -> bool:
  return bool(word) and os.path.abspath(os.path.expanduser(word)) == os.path.abspath(path)
