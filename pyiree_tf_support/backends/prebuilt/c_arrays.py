"""The arrays of numbers in a C source: where each is, how it is declared, and its bytes."""

import dataclasses
import re
from collections.abc import Iterator

from pyiree_tf_support.backends.prebuilt import c_source
from pyiree_tf_support.backends.prebuilt.c_source import CSource
from pyiree_tf_support.backends.prebuilt.matching import FileError
from pyiree_tf_support.support.errors import shorten

# In characters. Far more than a declaration with its attributes, or an array's first 40 elements.
_NEARBY = 2000
# In characters. Elements are split off this much at a time, so that they take little memory.
_CHUNK = 1 << 20
# In characters. Enough of a bad element for its owner to find it.
_SHOWN = 30
_BYTE_VALUES = 256  # A negative element stands for itself plus this.

# A brace, and then a number and a comma. So `size{12}` and a block of statements are no arrays.
_OPENING = re.compile(rb"\{(?=[\s\\]*+(?:\([\w :]+\) *)?[-+]?\d\w*\s*,)")
_BARE_LIST = re.compile(rb"\s*+\d\w*\s*,")
_ATTRIBUTE = re.compile(r"\[\[.*?\]\]|\b\w+\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_DECLARATORS = (
  re.compile(r"(?P<type>.*)\b(?P<name>\w+)\s*\[(?P<size>[^\[\]]*)\][\w\s=]*"),
  re.compile(r".*<(?P<type>[^<>,]*),?(?P<size>[^<>]*)>\s*(?:const\s+)?(?P<name>\w+)[\w\s=]*"),
)
_CAST = re.compile(r"^\([\w\s:]+\)\s*(?=\S)")
_WIDE_TYPE = re.compile(r"\b(?:short|int|long|float|double|u?int(?:16|32|64)_t)\b")


@dataclasses.dataclass(frozen=True)
class CArray:
  """A list of numbers in braces, or a whole file of numbers, as `xxd -i <` writes.

  Attributes:
    start, end: Where its elements are in the source's code.
    is_closed: Its closing brace is there.
  """

  source: CSource
  start: int
  end: int
  is_closed: bool = True

  def head(self, count: int) -> bytes:
    """Returns the first elements as they were probably meant, so that a flaw hides no model."""
    text = self.source.code[self.start : min(self.end, self.start + _NEARBY)]
    words = [_word(element) for element in text.split(b",", count)[:count]]
    if any(word.isdigit() and c_source.integer(word) is None for word in words):
      words = [word.lstrip("0") for word in words]  # Decimal, with zeros in front.
    return bytes((c_source.integer(word) or 0) % _BYTE_VALUES for word in words)

  @property
  def line(self) -> int:
    return self.source.line_at(self.start)

  def declaration(self) -> "CDeclaration":
    before = self.source.code[max(0, self.start - _NEARBY) : self.start].decode(errors="replace")
    statement = re.split(r"[;{}]", before.rstrip("{ \t\n\\"))[-1]
    statement = _ATTRIBUTE.sub(" ", " ".join(statement.replace("\\", " ").split()))
    for declarator in _DECLARATORS:
      if found := declarator.fullmatch(statement):
        return CDeclaration(found["name"], found["type"], found["size"].strip())
    return CDeclaration()

  def __str__(self) -> str:
    name = self.declaration().name
    return f"the array {name} in {self.source.path}" if name else f"the array in {self.source.path}"

  def content(self) -> bytes:
    """Returns the array's bytes, or raises `FileError`."""
    if not self.is_closed:
      raise self.error("is cut off: it has no closing brace")
    declaration = self.declaration()
    if declaration.is_wide:
      raise self.error("has elements that are wider than a byte", "Declare it as unsigned char")
    values = _ByteValues(declaration.is_signed)
    parts = []
    for start, elements in self._chunks():
      try:
        parts.append(bytes(map(values.__getitem__, elements)))
      except KeyError as error:
        raise self._bad_element(start, elements, error.args[0]) from None
    return b"".join(parts)

  def error(self, problem: str, fix: str = "Export the model again") -> FileError:
    subject = str(self)
    return FileError(f"{subject[0].upper()}{subject[1:]} {problem}. {fix}.")

  def _chunks(self) -> Iterator[tuple[int, list[bytes]]]:
    """Yields the elements, some at a time, with the position of the first."""
    code, start = self.source.code, self.start
    while (comma := code.find(b",", start + _CHUNK, self.end)) != -1:
      yield start, code[start:comma].split(b",")
      start = comma + 1
    elements = code[start : self.end].split(b",")
    if not _word(elements[-1]):  # What follows a trailing comma.
      elements.pop()
    yield start, elements

  def _bad_element(self, start: int, elements: list[bytes], bad: bytes) -> FileError:
    before = sum(len(element) + 1 for element in elements[: elements.index(bad)])
    line = self.source.line_at(start + before + len(bad) - len(bad.lstrip()))
    word = _word(bad)
    if not word:
      return self.error(f"has two commas with nothing between them, on line {line}")
    if c_source.integer(word) is not None:
      why = "does not fit in one of its bytes"
    elif word.isdigit():
      why = "is no number in C, where a leading 0 means octal"
    else:
      why = "is not a number"
    return self.error(f"has {shorten(word, _SHOWN)!r} on line {line}, which {why}")


@dataclasses.dataclass(frozen=True)
class CDeclaration:
  """What precedes an array's elements. A part that it lacks is empty.

  Attributes:
    type: The elements' type, among other words such as `const`.
    size: What is between its brackets.
  """

  name: str = ""
  type: str = ""
  size: str = ""

  @property
  def is_wide(self) -> bool:
    words = self.type.split()
    return "char" not in words and ("unsigned" in words or bool(_WIDE_TYPE.search(self.type)))

  @property
  def is_signed(self) -> bool:
    return "unsigned" not in self.type and bool(re.search(r"\b(char|int8_t)\b", self.type))


class _ByteValues(dict[bytes, int]):
  """The byte that each spelling of an element stands for. An array has few, so each is read once.

  Looking up what is no byte raises `KeyError`.
  """

  def __init__(self, is_signed: bool) -> None:
    self._lowest = -_BYTE_VALUES // 2 if is_signed else 0

  def __missing__(self, element: bytes) -> int:
    value = c_source.integer(_word(element))
    if value is None or not self._lowest <= value < _BYTE_VALUES:
      raise KeyError(element)
    self[element] = value % _BYTE_VALUES
    return self[element]


def _word(element: bytes) -> str:
  """Returns an element without the space around it, and without a cast."""
  words = element.decode(errors="replace").replace("\\\n", " ").split()
  return _CAST.sub("", " ".join(words))


def find(source: CSource) -> list[CArray]:
  """Returns a source's arrays of numbers, in order."""
  code = source.code
  if _BARE_LIST.match(code):
    return [CArray(source, 0, len(code))]
  found = []
  position = 0
  while opening := _OPENING.search(code, position):
    closing = code.find(b"}", opening.end())
    position = len(code) if closing == -1 else closing
    found.append(CArray(source, opening.end(), position, is_closed=closing != -1))
  return found


def code_around(source: CSource, arrays: list[CArray]) -> str:
  """Returns a source's code without the elements of its arrays."""
  starts = [0, *(array.end for array in arrays)]
  ends = [*(array.start for array in arrays), len(source.code)]
  pieces = [source.code[start:end] for start, end in zip(starts, ends, strict=True)]
  return b"".join(pieces).decode(errors="replace")
