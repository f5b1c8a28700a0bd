"""C or C++ source, as far as finding an array and its length needs. This is no compiler.

The code stays bytes, and every step is one pass in C, since a model's source may be very large.
"""

import codecs
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from pyiree_tf_support.backends.prebuilt.matching import FileError

# In bytes. `xxd -i` makes this much of an 80 MB model, and reading it takes a few times its size.
MAX_BYTES = 500_000_000

_COMMENT_OR_LITERAL = re.compile(
  rb"//(?:[^\n\\]++|\\.)*+"
  rb"|/\*.*?(?:\*/|\Z)"
  rb'|R"(\w*)\(.*?(?:\)\1"|\Z)'
  rb'|"(?:[^"\\\n]++|\\.)*+"'
  rb"|'(?:[^'\\\n]|\\.\w{0,2})'",
  re.DOTALL,
)
_PUNCTUATION = re.compile(rb"[{}\[\];=#,]")
_DIRECTIVE = re.compile(rb"#[ \t]*(\w*)((?:[^\n\\]++|\\.)*+)", re.DOTALL)
_INTEGER = re.compile(r"(?P<sign>[-+]?)\s*(?P<digits>0x[\da-f]+|0b[01]+|\d+)[ul]*", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class CSource:
  """A source file, whose lines keep their numbers.

  Attributes:
    code: Its text without comments, directives, and whatever `#if 0` leaves out.
    macros: The name and the value of each `#define`.
    includes: The files that it includes in quotes.
  """

  path: Path
  code: bytes
  macros: list[tuple[str, str]]
  includes: list[str]

  def line_at(self, position: int) -> int:
    return self.code.count(b"\n", 0, position) + 1


def read(path: Path) -> CSource:
  """Returns a file's source, or raises `FileError`."""
  text = _COMMENT_OR_LITERAL.sub(_harmless, _text_of(path))
  pieces, macros, includes = [], [], []
  for code, directive, words in _active_parts(text):
    pieces.append(code)
    if directive == "define" and (macro := re.fullmatch(r"(\w+)\s+(.+)", words, re.DOTALL)):
      macros.append((macro[1], macro[2]))
    elif directive == "include" and words.startswith('"'):
      includes.append(words.strip('"'))
  return CSource(path, b"".join(pieces), macros, includes)


def integer(word: str) -> int | None:
  """Returns the value of an integer literal, or None for anything else. `010` is 8, as in C."""
  literal = _INTEGER.fullmatch(word.replace("'", ""))
  if not literal or word.startswith("'"):
    return None
  is_octal = literal["digits"].isdigit() and literal["digits"].startswith("0")
  try:
    return int(literal["sign"] + literal["digits"], 8 if is_octal else 0)
  except ValueError:
    return None


def _text_of(path: Path) -> bytes:
  """Returns a file's text in an encoding that extends ASCII, with plain line ends."""
  size = path.stat().st_size
  if size > MAX_BYTES:
    raise FileError(
      f"{path} has {size:,} bytes, and a C source may have {MAX_BYTES:,}. Give the file that its "
      "array was made of."
    )
  text = path.read_bytes().removeprefix(codecs.BOM_UTF8)
  if text.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):  # As PowerShell's `>` writes.
    text = text.decode("utf-16", errors="replace").encode()
  if b"\0" in text:
    raise FileError(
      f"{path} is not plain text. If it is C source, save it as UTF-8. If it is a compiled file, "
      "give it the suffix .tflite or .vmfb."
    )
  return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _harmless(found: re.Match[bytes]) -> bytes:
  """Returns a comment as a blank, and a literal with nothing in it that could pass for code."""
  if found[0].startswith((b"/", b"R")):
    return b" " + _only_line_ends(found[0])
  return _PUNCTUATION.sub(b" ", found[0])


def _only_line_ends(text: bytes) -> bytes:
  return b"\n" * text.count(b"\n")


def _active_parts(text: bytes) -> Iterator[tuple[bytes, str, str]]:
  """Yields each stretch of code, with the directive that follows it and that one's words.

  What a compiler is sure to leave out is blank. Both branches of any other condition are kept.
  """
  conditions = _Conditions()
  position = 0
  for found in _DIRECTIVE.finditer(text):
    directive = found[1].decode()
    words = found[2].decode(errors="replace").replace("\\\n", " ").strip()
    if conditions.leave_out:
      yield _only_line_ends(text[position : found.end()]), "", ""
    else:
      yield text[position : found.start()] + _only_line_ends(found[0]), directive, words
    conditions.follow(directive, words)
    position = found.end()
  if not conditions.leave_out:
    yield text[position:], "", ""


@dataclasses.dataclass
class _Branch:
  """The current branch of one `#if`. It `is_settled` once a branch was sure to be taken."""

  is_left_out: bool = False
  is_settled: bool = False


class _Conditions:
  """The `#if`s that enclose a place. Only `0` and `1` are known to be false and true."""

  def __init__(self) -> None:
    self._branches: list[_Branch] = []

  @property
  def leave_out(self) -> bool:
    return any(branch.is_left_out for branch in self._branches)

  def follow(self, directive: str, condition: str) -> None:
    if directive.startswith("if"):
      self._branches.append(_Branch())
    if not self._branches:
      return
    if directive == "endif":
      self._branches.pop()
    elif directive.startswith(("if", "el")):
      branch = self._branches[-1]
      branch.is_left_out = branch.is_settled or condition == "0"
      branch.is_settled = branch.is_settled or condition == "1"
