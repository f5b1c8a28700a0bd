"""Findings as data. The layer that finds something states it, and `reports/` puts it into words."""

import dataclasses
import threading
from typing import Self, dataclass_transform

_COMPLETING = threading.Lock()


@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
class Fact:
  """One thing that was found. A subclass is a frozen dataclass: the kind, with its figures.

  It needs no decorator, and becomes a dataclass when it is first used. There are hundreds of kinds,
  a run meets only a few, and making them all would be much of a short command's time.
  """

  def __init_subclass__(cls) -> None:
    for base in cls.__bases__:  # Their fields are inherited, so they cannot wait.
      if issubclass(base, Fact):
        _complete(base)

  def __new__(cls, *args: object, **kwargs: object) -> Self:
    _complete(cls)
    return super().__new__(cls)

  def without_input_values(self) -> Self:
    """Returns the fact less any values that an op was given, which may be a user's sample."""
    return self


def _complete(kind: type[Fact]) -> None:
  """Makes a kind a frozen dataclass, unless it is a dataclass already."""
  with _COMPLETING:
    if kind is not Fact and "__dataclass_fields__" not in vars(kind):
      dataclasses.dataclass(kind, frozen=True)


# Text stands for what others have worded: an error's message, or a note from a user's backend.
Statement = Fact | str
