"""The tables of a flatbuffer, read with a check that each lies within the file.

The `flatbuffers` package for Python makes no such checks, so it reads on in a file that is cut off
or has a gap. A table starts with the distance back to its *vtable*, which says where in the table
each field is. A field that is a table, a vector or a string holds the distance forward to that.
"""

import mmap
import struct

# In bytes. A distance, and a vector's count, is an unsigned integer of this size and alignment.
_WORD = 4
# In bytes. A vtable starts with its own size and its table's.
_VTABLE_HEADER = 4

Content = bytes | mmap.mmap


class DamagedFlatbuffer(ValueError):
  """A flatbuffer is cut off, has a gap, or is none at all."""


class FlatTable:
  """One table. A `field` is a position in the schema's list of that table's fields, from 0.

  A `code` is a number's format for `struct`, such as `i`. A missing field reads as zero or empty.
  """

  def __init__(self, content: Content, position: int) -> None:
    self._content = content
    self._position = position
    self._require_aligned(position)
    vtable = position - self._read("i", position)[0]
    vtable_size, size = self._read("2H", vtable)
    if vtable_size < _VTABLE_HEADER or vtable_size % 2 or size < _WORD:
      raise DamagedFlatbuffer(f"there is no table at byte {position}")
    self.require_within(position, size)
    count = (vtable_size - _VTABLE_HEADER) // 2
    self._offsets = self._read(f"{count}H", vtable + _VTABLE_HEADER)

  @classmethod
  def root(cls, content: Content) -> "FlatTable":
    return cls(content, int.from_bytes(content[:_WORD], "little"))

  def number(self, field: int, code: str) -> int:
    position = self._find(field)
    return self._read(code, position)[0] if position else 0

  def numbers(self, field: int, code: str) -> tuple:
    start, count = self._vector(field, struct.calcsize(code))
    return self._read(f"{count}{code}", start)

  def count(self, field: int, code: str) -> int:
    """Returns the length of a vector of numbers, without reading them."""
    return self._vector(field, struct.calcsize(code))[1]

  def span(self, field: int) -> tuple[int, int]:
    """Returns where a vector of bytes starts, and its length, without reading it."""
    return self._vector(field, item_size=1)

  def text(self, field: int) -> str:
    start, count = self._vector(field, item_size=1)
    if start and self._read("B", start + count)[0]:
      raise DamagedFlatbuffer(f"the text at byte {start} has no end")
    return self._content[start : start + count].decode(errors="replace")

  def table(self, field: int) -> "FlatTable | None":
    position = self._find(field)
    return FlatTable(self._content, self._follow(position)) if position else None

  def tables(self, field: int) -> list["FlatTable"]:
    start, count = self._vector(field, _WORD)
    positions = range(start, start + count * _WORD, _WORD)
    return [FlatTable(self._content, self._follow(position)) for position in positions]

  def require_within(self, start: int, size: int) -> None:
    if start < 0 or start + size > len(self._content):
      raise DamagedFlatbuffer(f"it refers to a place outside its {len(self._content):,} bytes")

  def _find(self, field: int) -> int | None:
    if field >= len(self._offsets) or not self._offsets[field]:
      return None
    return self._position + self._offsets[field]

  def _follow(self, position: int) -> int:
    distance = self._read("I", position)[0]
    if not distance:
      raise DamagedFlatbuffer(f"byte {position} refers to itself")
    return position + distance

  def _vector(self, field: int, item_size: int) -> tuple[int, int]:
    """Returns where a vector's items start, and how many there are."""
    position = self._find(field)
    if not position:
      return 0, 0
    vector = self._follow(position)
    self._require_aligned(vector)
    count = self._read("I", vector)[0]
    self.require_within(vector + _WORD, count * item_size)
    return vector + _WORD, count

  def _require_aligned(self, position: int) -> None:
    if position % _WORD:
      raise DamagedFlatbuffer(f"it refers to byte {position}, where nothing can start")

  def _read(self, code: str, position: int) -> tuple:
    little_endian = f"<{code}"
    self.require_within(position, struct.calcsize(little_endian))
    return struct.unpack_from(little_endian, self._content, position)
