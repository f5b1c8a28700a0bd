"""Which of the files' own metadata a validation goes by, and where it is contradicted."""

import itertools
from collections.abc import Iterator, Sequence

from pyiree_tf_support.datasets import file_metadata, metadata_facts
from pyiree_tf_support.datasets.dataset import Dataset
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.pixel_scaling import ASK_FOR_RANGE, UNCHANGED, PixelScaling
from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis.validation_facts import Doubt
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.support.errors import UsageError

# A note shows this many names, which is enough to know the list by.
_NAMES_SHOWN = 3


class MetadataUse:
  """The metadata of a validation's files. The first file that states a thing is followed.

  Args:
    files: The reference's comes first.
    may_scale: False where the inputs must not depend on the files, as for a recording or a loop.

  Attributes:
    files: Those that describe this method.
    scaling: What pixels become unless the user says otherwise, or None.
  """

  def __init__(
    self, files: Sequence[FileMetadata], method: str, notes: NoteList, may_scale: bool
  ) -> None:
    self.files = [each for each in files if each.describes(method)]
    self._notes = notes
    self._was_used = False
    self._scalings = [(each.file, each.scaling) for each in self.files if each.scaling]
    self.scaling = self._scalings[0][1] if self._scalings and may_scale else None
    self._named = file_metadata.first_with_names(self.files)
    for each in self.files:
      for flaw in each.flaws:
        notes.add(metadata_facts.MetadataLeftOut(each.file, flaw))
    if self._named:
      self._compare_names(self._named)
    self._compare_scalings()

  def class_names(self, dataset: Dataset) -> Sequence[str]:
    """Returns each class's name: the data set's, if sorting numbered those, or else a file's."""
    if dataset.classes or not self._named:
      return dataset.classes
    names = self._named.class_names
    self._notes.add(metadata_facts.ClassesNamedByFile(self._named.file, names[:_NAMES_SHOWN]))
    return names

  def require_whole_levels(self) -> None:
    """Raises if `scaling` has changed images, where every side takes 0 to 255 in steps of 1.

    Rounding would leave a few levels of each image, on which any two files may agree.
    """
    if self._was_used and self.scaling and not self.scaling.is_like(UNCHANGED):
      raise UsageError(
        f"{self._scalings[0][0]} takes whole numbers from 0 to 255, and its metadata normalises "
        f"them to others. {ASK_FOR_RANGE}"
      )

  def settle(self) -> None:
    """Drops a `scaling` that the first sample did not get, once that sample's answer is kept."""
    if not self._was_used:
      self.scaling = None

  def tell_of_own_scaling(self) -> None:
    """Notes that `scaling` was used."""
    file, scaling = self._scalings[0]
    self._was_used = True
    self._notes.add(metadata_facts.PixelsScaledByFile(file, scaling))
    # A first sample may have been looked at before all the files' scales were known.
    self._notes.withdraw(metadata_facts.BytesLeftUnscaled(file, scaling))

  def tell_of_unscaled_bytes(self) -> None:
    """Warns that uint8 samples went in unchanged, if `scaling` would have changed them."""
    file, scaling = self._scalings[0]
    if not scaling.is_like(UNCHANGED):
      self._notes.add(metadata_facts.BytesLeftUnscaled(file, scaling))

  def hold_against(self, stated: PixelScaling) -> None:
    """Warns of each file that would scale pixels otherwise than the user has."""
    for file, scaling in self._scalings:
      if not scaling.is_like(stated):
        self._notes.add(metadata_facts.OtherScalingStated(file, scaling))

  def _compare_names(self, first: FileMetadata) -> None:
    for other in self.files:
      pairs = itertools.zip_longest(other.class_names, first.class_names)
      for number, (name, first_name) in enumerate(pairs):
        if other.class_names and name != first_name:
          self._notes.add(
            metadata_facts.ClassNamesDiffer(
              other.file, first_file=first.file, number=number, name=name, first_name=first_name
            )
          )
          break

  def _compare_scalings(self) -> None:
    for file, scaling in self._scalings[1:]:
      first_file, first = self._scalings[0]
      if not scaling.is_like(first):
        self._notes.add(
          metadata_facts.ScalingsDiffer(
            file, first_file=first_file, scaling=scaling, first_scaling=first
          )
        )


def contradictions(
  reference: FileMetadata, target: FileMetadata, *, of_names: bool, of_scaling: bool
) -> Iterator[Doubt]:
  """Yields each way in which an app that follows the metadata would treat one model as two.

  Names that are only spelt otherwise, or translated, are none. Nothing says which file is right.
  """
  if of_names and sorted(target.class_names) == sorted(reference.class_names):
    for number, name in enumerate(target.class_names):
      if name != reference.class_names[number]:
        yield reference_facts.ClassesInOtherOrder(name, number, reference.class_names.index(name))
        break
  own, theirs = target.scaling, reference.scaling
  if of_scaling and own and theirs and not own.is_like(theirs):
    yield reference_facts.PixelsScaledOtherwise()
