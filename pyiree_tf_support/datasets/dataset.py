"""A data set as a stream of parts, whatever it is stored in."""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets.pixel_scaling import PixelScaling
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.corrections import Addition, Correction
from pyiree_tf_support.support.facts import Fact

# Tells the user of a choice that was made for them.
Note = Callable[[Fact], None]

# A message lists up to this many names. Of more, it shows the first and the last few.
_MAX_LISTED = 8
_NAME_OF_LABELS = re.compile(r"(?i)(y|labels?|targets?|class|classes)(_(test|val|true))?")


@dataclasses.dataclass(frozen=True)
class Wanted:
  """An input of the model. Any of `names` means it. What is not known is None."""

  names: Sequence[str]
  dtype: str | None = None
  shape: Sequence[int | None] | None = None


@dataclasses.dataclass(frozen=True)
class Part:
  """One sample, or several along a first axis.

  Attributes:
    values: Its arrays, by name or by position.
    many: Whether there is such an axis. With None, the model's signature decides.
    labels: An array, a subfolder's class number, or None.
    name: The file that it came from, if it has one to itself.
  """

  values: Mapping[Any, np.ndarray]
  many: bool | None
  labels: Any = None
  name: str | None = None


@dataclasses.dataclass(frozen=True)
class Dataset:
  """Samples that are read as they are needed.

  Attributes:
    parts: Returns the parts. If there is a `size`, each call starts from the beginning. Otherwise
      the parts may be readable only once.
    size: The number of samples, or None for a stream. A file that holds a batch counts as one.
    part_count: The number of parts, where it is known and they may each be a batch.
    classes: The names behind the labels 0, 1 and so on, if only their order has numbered them.
    holds_images: Its samples are image files, which are scaled as they are read.
    scaling: What was applied to those, if anything.
  """

  name: str
  parts: Callable[[], Iterable[Part]]
  size: int | None = None
  classes: Sequence[str] = ()
  part_count: int | None = None
  holds_images: bool = False
  scaling: PixelScaling | None = None

  @property
  def sample_count(self) -> int | None:
    """The `size`, unless a part that it counts as one sample may be a batch."""
    may_hold_batches = self.part_count is not None and not self.holds_images
    return None if may_hold_batches else self.size


def peek(dataset: Dataset) -> tuple[Part | None, Dataset]:
  """Returns the first part, or None if there is none, and a data set to use from now on.

  A stream may be readable only once, so the data set that is returned has the part put back.
  """
  rest = iter(dataset.parts())
  first = next(rest, None)
  if first is None or dataset.size is not None:
    return first, dataset
  return first, dataclasses.replace(dataset, parts=lambda: itertools.chain([first], rest))


def find_name(name: str, among: Iterable[Any]) -> str | None:
  """Returns the item of `among` that is spelt like `name`, or None.

  An exact match wins. Failing that, letter case and outer spaces are ignored, as long as only one
  item then matches: `label` finds `Label`.
  """
  keys = [key for key in among if isinstance(key, str)]
  if name in keys:
    return name
  alike = [key for key in keys if key.strip().casefold() == name.strip().casefold()]
  return alike[0] if len(alike) == 1 else None


def likely_labels(names: Iterable[object]) -> Addition | None:
  """Returns the `--labels` for the one array or column that is named as labels usually are."""
  found = [str(name) for name in names if _NAME_OF_LABELS.fullmatch(str(name))]
  return Addition("labels", found[0]) if len(found) == 1 else None


def labels_meant(given: str, names: Iterable[object]) -> Correction | None:
  """Returns the correction of a `--labels` that is neither a file nor one of these names."""
  name = corrections.misspelt(given, [str(name) for name in names])
  file = corrections.for_path(Path(given))
  if name and file:
    return None
  return corrections.respelt(given, name, "labels") or file


def some_of(names: Sequence[str]) -> str:
  """Lists names for a message, with the middle of a long list left out."""
  if len(names) > _MAX_LISTED:
    names = [*names[:4], "...", *names[-3:]]
  return ", ".join(names)
