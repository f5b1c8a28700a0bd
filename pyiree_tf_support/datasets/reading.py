"""How a data set is to be read: for which inputs, and with which of the user's options."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.datasets.dataset import Note, Wanted, find_name
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.pixel_scaling import PixelScaling

# Takes an image file's bytes and a number of channels. Returns None for what it cannot decode.
Decoder = Callable[[bytes, int], np.ndarray | None]


@dataclasses.dataclass(frozen=True)
class Reading:
  """What the reader of each form of data set needs to know.

  One data set may hold the inputs of several methods of a model. A reading is for one method.

  Attributes:
    wanted: The method's inputs.
    note: Called with a fact for each choice that is made for the user, such as a guessed header.
    columns: The columns of a CSV file that are inputs, or None if the user listed none.
    class_order: How class names are sorted to number them: `text` or `number`. None accepts only
      names on which the two orders agree.
    scaling: How pixels become floats, or None if the user stated no scaling.
    decoder: The first choice for image files. Pillow reads those that it cannot.
    wants_labels: Whether a folder's subfolders are taken as the labels of their files.
    has_labels_in_order: The labels come apart from the samples with no ids, so the first label is
      for the first sample, and so on.
    numbers_names: Whether to replace labels such as `cat` by class numbers. It is false for a model
      that may give text, whose answers are compared with the names themselves.
    labels_are_numbers: They are quantities to predict, so a table's are read as floats.
    class_counts: Each number of classes that the model may have. It is empty if that is unknown.
    label_key: The name of the array or the columns of the data set that hold the labels.
    id_names: What the samples' ids may be called, if labels are to be matched by those.
    aliases: Each input's name, by the longer name that includes the method, as in `{"encode.x":
      "x"}`. A data set may use either.
    foreign: The names of arrays that are only for other methods, such as `decode.x`.
    metadata: What the compiled files say of themselves, with the one to follow first.
    default_scaling: That of the metadata, for images that need one where the user stated none.
    is_for_a_loop: The samples go to the user's own loop, so a clip need not fit the inputs.
  """

  wanted: Sequence[Wanted]
  note: Note
  columns: str | Sequence[str | int] | None = None
  class_order: str | None = None
  scaling: PixelScaling | None = None
  decoder: Decoder | None = None
  wants_labels: bool = True
  has_labels_in_order: bool = False
  numbers_names: bool = True
  labels_are_numbers: bool = False
  class_counts: Sequence[int] = ()
  label_key: str | None = None
  id_names: Sequence[str] = ()
  aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
  foreign: Sequence[str] = ()
  metadata: Sequence[FileMetadata] = ()
  default_scaling: PixelScaling | None = None
  is_for_a_loop: bool = False

  def select_for_method(self, values: Mapping[Any, Any]) -> Mapping[Any, Any]:
    """Leaves out the arrays that are for other methods, and renames aliases to the inputs' names.

    For the method `encode`, arrays named `encode.x` and `decode.x` become one array named `x`.
    """
    if not any(isinstance(key, str) for key in values):
      return values  # Arrays that go by position do not say which method they are for.
    for_other_methods = {find_name(name, values) for name in self.foreign}
    selected = {key: value for key, value in values.items() if key not in for_other_methods}
    if not selected:
      # Every array is named for another method, which may only have another name for our input.
      return values
    for alias, name in self.aliases.items():
      key = find_name(alias, selected)
      if key is not None:
        selected[name] = selected.pop(key)
    return selected

  def id_key(self, keys: Sequence[Any]) -> str | None:
    """Returns which of a data set's column or array names holds the samples' ids, or None.

    A name that is also the name of an input is taken for that input, and never for the ids.
    """
    inputs = [name for item in self.wanted for name in item.names]
    for name in self.id_names:
      key = find_name(name, keys)
      if key is not None and find_name(name, inputs) is None:
        return key
    return None
