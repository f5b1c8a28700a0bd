"""The lengths that a C source states for an array: in its brackets, or as a constant.

A `sizeof` is right by itself, so it states none.
"""

import collections
import re
from collections.abc import Iterable

from pyiree_tf_support.backends.prebuilt import c_source
from pyiree_tf_support.backends.prebuilt.c_arrays import CDeclaration

_CONSTANT = re.compile(r"\b(\w++)\s*+(?:=([^;,={}]++)|=?\s*+\{([^;,{}]++)\}\s*+)[;,]")
_ARRAY_NAME = re.compile(r"\b(\w++)\s*+\[")
_LENGTH_WORDS = ("len", "length", "size", "bytes")
_PREFIXES = ("g", "k")  # For a global, and for a constant.
# Exporters put these in an array's name, and leave them out of its length's, or the reverse.
_FILLERS = ("data", "tflite", "vmfb", "array")


class StatedLengths:
  """The constants of some code, and the arrays that they may be the lengths of.

  Args:
    code: Code with no elements of arrays in it.
    macros: The name and the value of each `#define`.
  """

  def __init__(self, code: str, macros: Iterable[tuple[str, str]]) -> None:
    self._arrays = set(_ARRAY_NAME.findall(code))
    # A name has several values if each branch of an `#if` gives it one.
    self._expressions: dict[str, list[str]] = collections.defaultdict(list)
    for name, value in macros:
      self._expressions[name].append(value)
    for name, assigned, in_braces in _CONSTANT.findall(code):
      self._expressions[name].append(assigned or in_braces)

  def of(self, array: CDeclaration, is_only_model: bool) -> dict[str, set[int]]:
    """Returns the values that each of an array's lengths may have, by what states it."""
    names = self._named_after(array.name) or self._named_alike(array.name, is_only_model)
    stated = {name: self._values(name) for name in names}
    stated["its declaration"] = self._values(array.size)
    return {name: values for name, values in stated.items() if values}

  def _named_after(self, array: str) -> list[str]:
    """Returns the constants that have an array's very name, as `MODEL_LEN` has that of `model`."""
    return [name for name in self._expressions if _subject(name) == _words(array)]

  def _named_alike(self, array: str, is_only_model: bool) -> list[str]:
    """Returns the constants that are no other array's length, and seem to be this one's."""
    taken = [_words(name) for name in self._arrays]
    found = []
    for name in self._expressions:
      subject = _subject(name)
      if not subject or subject in taken:
        continue
      core = _without_fillers(subject)
      # Users rename an array, and leave its length the name that `xxd` gave it.
      is_of_a_model = core == ["model"] or subject[-1] in ("tflite", "vmfb")
      if (core and core == _without_fillers(_words(array))) or (is_only_model and is_of_a_model):
        found.append(name)
    return found

  def _values(self, expression: str) -> set[int]:
    """Returns the values of a number, or of a name that stands for one through other names."""
    values: set[int] = set()
    waiting, seen = [expression], set()
    while waiting:
      word = waiting.pop().strip("() \t\n")
      if (value := c_source.integer(word)) is not None:
        values.add(value)
      elif word not in seen:
        seen.add(word)
        waiting += self._expressions.get(word, ())
    return values


def _words(name: str) -> list[str]:
  """Returns `["model", "data"]` for `g_model_data`, `kModelData` or `MODEL_DATA`."""
  words = re.sub(r"(?<=[a-z\d])(?=[A-Z][a-z])", "_", name).lower().replace("_", " ").split()
  return words[1:] if len(words) > 1 and words[0] in _PREFIXES else words


def _subject(constant: str) -> list[str] | None:
  """Returns the words for what a constant is the length of, or None if it is no length."""
  words = _words(constant)
  if len(words) < 2 or words[-1] not in _LENGTH_WORDS:
    return None
  while len(words) > 1 and words[-1] in _LENGTH_WORDS:  # As in `model_size_bytes`.
    words.pop()
  return words


def _without_fillers(words: list[str]) -> list[str]:
  return [word for word in words if word not in _FILLERS]
