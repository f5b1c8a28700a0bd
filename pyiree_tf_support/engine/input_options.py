"""`--shape` and `--range`: reading them, and finding which input each is meant for.

They say how `pyiree-tf check` generates a method's inputs.
"""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import Generic, TypeVar

from pyiree_tf_support.models import inputs
from pyiree_tf_support.models.inputs import Input
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

Shape = list[int]
Bounds = tuple[float, ...]  # The low end and the high end, or nothing for the usual range.
_Value = TypeVar("_Value")


@dataclasses.dataclass(frozen=True)
class _InputOption(Generic[_Value]):
  """One `[NAME=]VALUE`. `name` is empty if none was given."""

  name: str
  value: _Value


class ShapesAndRanges:
  """What the user has asked of generated inputs."""

  def __init__(self, shapes: Sequence[str], ranges: Sequence[str]) -> None:
    self.shapes = [_read_shape(option) for option in shapes]
    self.ranges = [_read_range(option) for option in ranges]

  def require_known_names(self, all_inputs: Sequence[Input]) -> None:
    names = [option.name for option in self.shapes] + [option.name for option in self.ranges]
    for name in names:
      if name and not inputs.named(name, all_inputs):
        meant = corrections.misspelt(name, [item.names[0] for item in all_inputs])
        raise UsageError(
          f"No input is named {name!r}. There are: {inputs.listed(all_inputs)}."
        ).fixed_by(corrections.respelt(name, meant))

  def bounds_of(self, method_inputs: Sequence[Input]) -> list[Bounds]:
    """Returns the range of each input. Of several for one input, the last counts."""
    found = []
    for item in method_inputs:
      given = _values_for(item, method_inputs, self.ranges, may_repeat=False)
      found.append(given[-1] if given else ())
    return found

  def shapes_by_call(self, method_inputs: Sequence[Input]) -> list[list[Shape | None]]:
    """Returns, for each call, the shape of each input, or None where none was asked for."""
    by_input: list[Sequence[Shape | None]] = []
    for item in method_inputs:
      options = _values_for(item, method_inputs, self.shapes, may_repeat=True)
      shapes = [shape for option in options for shape in option]
      by_input.append(shapes or [None])
    by_call = _in_step(by_input)
    if by_call is None:
      raise UsageError("Give each input one --shape, or as many as the others have.")
    return by_call


def _values_for(
  item: Input,
  method_inputs: Sequence[Input],
  options: Sequence[_InputOption[_Value]],
  may_repeat: bool,
) -> list[_Value]:
  """Returns the values of the options that are meant for one input, `item`.

  If any options name it, as `--shape ids=1,8` does, only those count. Otherwise a single unnamed
  option is for every input, and several unnamed ones go to the inputs in order.

  Args:
    may_repeat: An input can use several values. That is so for shapes, each of which makes a call
      of its own, and not for ranges. So for a method with one input, `--shape 1,8 --shape 1,16`
      means two calls, while two unnamed `--range` options are an error.
  """
  by_name = [option.value for option in options if _is_named(item, option.name, method_inputs)]
  if by_name:
    return by_name
  unnamed = [option.value for option in options if not option.name]
  if len(unnamed) <= 1 or (may_repeat and len(method_inputs) == 1):
    return unnamed
  if len(unnamed) != len(method_inputs):
    listed = inputs.listed(method_inputs)
    raise UsageError(f"Start each --shape and --range with NAME=, for {listed}.")
  return [value for value, other in zip(unnamed, method_inputs, strict=True) if other is item]


def _is_named(item: Input, name: str, method_inputs: Sequence[Input]) -> bool:
  return any(each is item for each in inputs.named(name, method_inputs))


def _in_step(choices: Sequence[Sequence[_Value]]) -> list[list[_Value]] | None:
  """Goes through several lists together. A list of one item gives that item at every step.

  `[[1], [8, 16]]` becomes `[[1, 8], [1, 16]]`. Returns None if the longer lists differ in length.
  """
  lengths = {len(each) for each in choices if len(each) > 1}
  if len(lengths) > 1:
    return None
  steps = []
  for step in range(max(lengths, default=1)):
    steps.append([each[step] if len(each) > 1 else each[0] for each in choices])
  return steps


def _read_shape(option: str) -> _InputOption[list[Shape]]:
  """The value is a list of shapes, since `1,8/16` stands for `[1, 8]` and `[1, 16]`."""
  name, _, value = option.rpartition("=")
  sizes_by_axis = [word.split("/") for word in _words(value)]
  shapes = _in_step(sizes_by_axis)
  are_numbers = all(size.isdecimal() for sizes in sizes_by_axis for size in sizes)
  if shapes is None or not are_numbers:
    raise UsageError(f"Cannot read --shape {option}. Give sizes, as in --shape images=1,28,28,3")
  return _InputOption(name, [[int(size) for size in shape] for shape in shapes])


def _read_range(option: str) -> _InputOption[Bounds]:
  name, _, value = option.rpartition("=")
  unreadable = f"Cannot read --range {option}. Give low and high, as in --range ids=0,1000"
  try:
    low, high = [float(word) for word in _words(value)]
  except ValueError:
    raise UsageError(unreadable) from None
  if not 0 < high - low < math.inf:
    raise UsageError(unreadable)
  return _InputOption(name, (low, high))


def _words(value: str) -> list[str]:
  """Splits `1,28`, `1x28`, `(1, 28)` and `[1 28]` alike. `8 / 16` stays one word."""
  value = re.sub(r"\s*/\s*", "/", value)
  return re.findall(r"[^,x×\s()\[\]]+", value)
