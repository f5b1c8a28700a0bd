"""What a reference takes and gives, in plain terms."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from pyiree_tf_support.datasets.dataset import Wanted

# The size of each axis, with None for one that is open. It is None itself if the rank is open too.
Sizes = Sequence[int | None] | None
# What a file may call a method and its values, as plain data. `models/interfaces.py` has its keys.
# Here it also has `others`, the names of the model's other methods.
Interface = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class OutputSpec:
  """One output of a call. `dtype` is a name, such as `float32` or `string`."""

  dtype: str
  shape: Sizes = None


@dataclasses.dataclass(frozen=True)
class MethodSpecs:
  """The inputs and outputs of the method that is validated. A batch axis is part of each shape.

  Attributes:
    name: What the user called the method.
    inputs: Empty if they are not known. The samples' arrays then go in as they are.
    outputs: Empty if they are not known until a call is made.
    own_name: What the method calls itself, if it has several names.
    has_order: Its inputs are in an order that a user can know, so arrays may go by position.
    goes_by_shape: Its inputs' names may be unknown to a user, so an array that has none of them
      goes to the only input that it fits.
  """

  name: str
  inputs: Sequence[Wanted] = ()
  outputs: Sequence[OutputSpec] = ()
  own_name: str | None = None
  has_order: bool = True
  goes_by_shape: bool = False

  @property
  def shown_name(self) -> str:
    return self.own_name or self.name

  @property
  def may_give_text(self) -> bool:
    return not self.outputs or any(output.dtype == "string" for output in self.outputs)


def is_float(dtype: str | None) -> bool:
  """Takes the name of a dtype."""
  return dtype is not None and dtype.startswith(("float", "bfloat"))


def fits(shape: Sequence[int], sizes: Sizes) -> bool:
  """Whether an array's shape is one that these sizes allow."""
  if sizes is None:
    return True
  if len(shape) != len(sizes):
    return False
  return all(size in (None, actual) for size, actual in zip(sizes, shape, strict=True))


def describe_type(wanted: Wanted) -> str:
  """Returns an input's dtype and shape for an error's message, such as `float32[?,4]`."""
  dtype = wanted.dtype or "an array"
  if wanted.shape is None:
    return f"{dtype} of any shape"
  sizes = ["?" if size is None else str(size) for size in wanted.shape]
  return f"{dtype}[{','.join(sizes)}]"


def describe_inputs(inputs: Sequence[Wanted]) -> str:
  return ", ".join(f"{wanted.names[0]} ({describe_type(wanted)})" for wanted in inputs)
