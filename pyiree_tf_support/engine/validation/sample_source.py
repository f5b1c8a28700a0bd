"""Opening a request's data sets for one method, with the options that say how to read them."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets import class_numbers, loading, pixel_scaling
from pyiree_tf_support.datasets.dataset import Dataset, Wanted
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.reading import Decoder
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.engine.validation.metadata_use import MetadataUse
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.specs import MethodSpecs, OutputSpec, is_float
from pyiree_tf_support.support.errors import UsageError


@dataclasses.dataclass(frozen=True)
class OpenedData:
  """A data set that is ready to be read.

  Attributes:
    labels: In the samples' order, if they come apart. They replace any that the data set has.
    must_be_pixels: The pixel options were given for its arrays, so some must hold pixels.
  """

  dataset: Dataset
  labels: np.ndarray | None = None
  must_be_pixels: bool = False


class SampleSource:
  """What the readers in `datasets` need to know of a method and a request.

  Attributes:
    scaling: What pixels become, if the request says so.
    metadata: What the files say of themselves.
  """

  def __init__(
    self,
    specs: MethodSpecs,
    request: Request,
    notes: NoteList,
    decoder: Decoder | None,
    other_methods: Mapping[str, Sequence[Wanted]],
    metadata: Sequence[FileMetadata],
    is_recorded: bool,
  ) -> None:
    _check_options(request)
    self.scaling = pixel_scaling.stated(request.pixel_range, request.mean, request.std)
    may_scale = not is_recorded and request.save_expected is None and not request.is_made_up
    self.metadata = MetadataUse(metadata, specs.name, notes, may_scale)
    self._specs = specs
    self._request = request
    self._notes = notes
    self._decoder = decoder
    self._other_methods = other_methods

  def open_dataset(self) -> OpenedData:
    """Opens the samples to score."""
    return self._open(self._request.dataset, self._request.labels, is_scored=True)

  def open_calibration(self) -> OpenedData:
    """Opens the samples that were given to calibrate on."""
    data = self._request.calibration
    return self._open(data, None, is_scored=data is self._request.dataset)

  def _open(self, data: object, labels: object, is_scored: bool) -> OpenedData:
    """Opens one data set. `is_scored` is false if it is only to be calibrated on."""
    specs = self._specs
    own_names = _names_of(specs.inputs)
    only_classifies = all(task.name == kinds.CLASSIFICATION for task in self._request.tasks())
    takers = {task.name for task in self._request.tasks() if task.wants_labels}
    dataset, labels_apart = loading.open_dataset(
      data,
      labels,
      specs.inputs,
      self._notes.add,
      columns=self._request.columns,
      class_order=self._request.class_order,
      scaling=self.scaling,
      decoder=self._decoder,
      wants_labels=is_scored,
      numbers_names=not specs.may_give_text,  # Text is compared with the names as they are.
      labels_are_numbers=takers == {"regression"},
      class_counts=_class_counts(specs.outputs) if only_classifies else [],
      # An array may also be named `method.input`, for a data set that several methods share.
      aliases={f"{specs.name}.{name}": name for name in own_names},
      foreign=self._foreign_names(own_names),
      metadata=self.metadata.files,
      default_scaling=self.metadata.scaling,
    )
    if dataset.scaling and dataset.scaling is self.metadata.scaling:
      self.metadata.tell_of_own_scaling()
    elif dataset.scaling:
      self.metadata.hold_against(dataset.scaling)
    must_be_pixels = is_scored and self.scaling is not None and not dataset.holds_images
    return OpenedData(dataset, labels_apart, must_be_pixels)

  def _foreign_names(self, own_names: Sequence[str]) -> list[str]:
    """Returns the names of arrays that are for another method."""
    found = []
    for method, inputs in self._other_methods.items():
      names = _names_of(inputs)
      found += [name for name in names if name not in own_names]
      found += [f"{method}.{name}" for name in names]
    return found


def _names_of(inputs: Sequence[Wanted]) -> list[str]:
  return [name for wanted in inputs for name in wanted.names]


def _check_options(request: Request) -> None:
  """Refuses an option that would do nothing."""
  if request.class_order not in (None, *class_numbers.ORDERS):
    raise UsageError(f"class_order must be 'text' or 'number', not {request.class_order!r:.40}.")
  has_table = loading.is_table(request.dataset) or loading.is_table(request.calibration)
  if request.columns is not None and not has_table:
    raise UsageError("--columns chooses among a CSV file's columns, and --dataset is no CSV file.")
  if request.dataset is None and request.calibration is None and request.pixel_range is not None:
    raise UsageError("Generated inputs are never scaled. Give --dataset, or no --pixel_range.")


def _class_counts(outputs: Sequence[OutputSpec]) -> list[int]:
  """Returns how many classes each output may choose from, or nothing if one does not show that."""
  counts = []
  for output in outputs:
    sizes = output.shape
    if not is_float(output.dtype) or sizes is None or None in sizes[1:]:
      return []
    width = math.prod(size or 0 for size in sizes[1:])
    counts.append(max(width, 2))  # One score decides between two classes.
    if len(sizes) == 1 and sizes[0] is not None:  # A vector of scores, with no batch axis.
      counts.append(sizes[0])
  return counts
