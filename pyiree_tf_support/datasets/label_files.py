"""Labels that come in a file of their own, perhaps with the id of each one's sample."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import input_files, notes
from pyiree_tf_support.datasets.dataset import Note
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

# Probabilities that were rounded when they were saved still sum to 1 within this.
_SUM_SLACK = 1e-3


@dataclasses.dataclass(frozen=True)
class LabelFile:
  """The labels of a file, in its order.

  Attributes:
    ids: The sample that each is for, if the file says so.
    id_names: What a data set may call those ids.
    first_may_be_header: The first line is a name that no other line has.
    may_be_series: The first line is a bare `0`, which is a label or else pandas's header.
  """

  path: Path
  labels: np.ndarray
  ids: Sequence[str] | None = None
  id_names: Sequence[str] = ()
  first_may_be_header: bool = False
  may_be_series: bool = False

  def without_header(self, sample_count: int | None, note: Note) -> "LabelFile":
    """Returns the file less its first line, if that may be a header and is one line too many.

    Only the count can tell a header such as `species` from a class that occurs once.
    """
    if not self.first_may_be_header or len(self.labels) - 1 != sample_count:
      return self
    note(notes.FirstLabelTakenAsHeader(self.path.name, self.labels[0]))
    ids = None if self.ids is None else self.ids[1:]
    return dataclasses.replace(self, labels=self.labels[1:], ids=ids, first_may_be_header=False)

  def refuse_series_header(self, sample_count: int | None) -> None:
    """Names the likely cause if the file has one line too many and starts with `0`.

    The line is not dropped. A sample may be missing instead, and each label would then be shifted.
    """
    if self.may_be_series and sample_count and len(self.labels) == sample_count + 1:
      raise UsageError(
        f"{self.path} has {len(self.labels)} labels for {text.count(sample_count, 'sample')}. Its "
        "first line, 0, may be the header that pandas writes for a Series. If so, remove it, or "
        "save the file with header=False."
      )


def read(path: Path) -> LabelFile:
  """Reads labels from a file with one array."""
  arrays = list(input_files.arrays_in(path).values())
  if len(arrays) != 1:
    raise UsageError(f"{path} holds {len(arrays)} arrays. Give a file with the labels alone.")
  return LabelFile(path, np.atleast_1d(arrays[0]))


def are_one_hot(rows: np.ndarray) -> bool:
  """Whether each row is probabilities that sum to 1, so that smoothed labels count too."""
  return bool(np.all(rows >= 0) and np.allclose(rows.sum(axis=1), 1, atol=_SUM_SLACK))
