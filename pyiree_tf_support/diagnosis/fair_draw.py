"""Samples that stand for a validation's data, where its trace has only the worst ones."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any


@dataclasses.dataclass(frozen=True)
class FairDraw:
  """Each of the `calls` is a method, its arguments and its keyword arguments.

  Attributes:
    too_lossy: The ids of the backends that fail even if quantisation explains their error.
  """

  calls: Sequence[tuple[str, Sequence[Any], Mapping[str, Any]]]
  too_lossy: Collection[str]
