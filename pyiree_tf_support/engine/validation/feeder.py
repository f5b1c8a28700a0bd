"""From a data set to samples, and from samples to calls.

A data set yields *parts*, each of which is one sample or several, such as one file's. `Samples`
are those, fitted to the method's inputs. A `Call` is one batch, as the reference takes it.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets.dataset import Dataset, Part, Wanted
from pyiree_tf_support.datasets.file_metadata import FileMetadata
from pyiree_tf_support.datasets.pixel_scaling import PixelScaling
from pyiree_tf_support.datasets.reading import Decoder
from pyiree_tf_support.diagnosis.reference_facts import TakenAsOwnIntegers
from pyiree_tf_support.engine.validation import casting, integer_samples
from pyiree_tf_support.engine.validation.assigning import Assigner
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.calls import Call, Key
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.label_reading import LabelReader
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.sample_source import OpenedData, SampleSource
from pyiree_tf_support.engine.validation.shaping import Shaper
from pyiree_tf_support.engine.validation.specs import MethodSpecs, is_float
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes


@dataclasses.dataclass(frozen=True)
class Feed:
  """A data set whose reading has begun.

  Attributes:
    first: Its first sample.
    samples: Those to score. They can be read only once.
    expected_count: How many there seem to be, for a progress bar.
  """

  data: OpenedData
  first: Samples
  samples: Iterator[Samples]
  expected_count: int | None


class Feeder:
  """Fits samples to one method.

  Args:
    decoder: The first choice for reading image files.
    other_methods: The inputs of the other methods that share the data set, by method.
    metadata: What the files say of themselves, the reference first.
    is_recorded: The right answers are a recording, for which no metadata has scaled the inputs.

  Attributes:
    source: What opens the request's data sets.
    notes: What there is to tell of how the samples were read.
    labels: What reads the labels, and knows which tasks they are for.
    fixed_size: The one batch size that the method takes, if it has one.
  """

  def __init__(
    self,
    specs: MethodSpecs,
    request: Request,
    decoder: Decoder | None = None,
    other_methods: Mapping[str, Sequence[Wanted]] | None = None,
    metadata: Sequence[FileMetadata] = (),
    is_recorded: bool = False,
  ) -> None:
    self.notes = NoteList()
    self.source = SampleSource(
      specs, request, self.notes, decoder, other_methods or {}, metadata, is_recorded
    )
    self._specs = specs
    self._assigner = Assigner(specs, self.notes)
    self._shaper = Shaper(specs, as_stored=request.run is not None)
    self.fixed_size = self._shaper.fixed_size
    self._scales: dict[int, set[InputScale]] = {}
    self._own_scales: dict[int, InputScale] = {}
    self.labels = LabelReader(request, specs.may_give_text, self.notes)

  def add_scales(self, scales: Mapping[int, InputScale]) -> None:
    """Notes the scale of each input that one target takes quantised, by the input's position."""
    for position, scale in scales.items():
      self._scales.setdefault(position, set()).add(scale)

  def allow_own_integers(self, sides: Sequence[Mapping[int, InputScale]]) -> None:
    """Lets integer samples go unchanged to an input that all these sides quantise in one way.

    No side then takes floats, so the samples can only be what an app gives the files.
    """
    for position, scale in sides[0].items():
      if all(side.get(position) == scale for side in sides):
        self._own_scales[position] = scale
        if scale.dtype == "uint8" and integer_samples.has_plain_meaning(np.dtype(np.uint8), scale):
          self.source.metadata.require_whole_levels()

  @property
  def keys_as_given(self) -> Sequence[Key]:
    """What the data set calls its arrays, in its own order."""
    return self._assigner.keys_as_given

  def begin(self, data: OpenedData) -> Feed:
    """Starts to read a data set, and raises if it is empty. The feed still has every sample."""
    dataset = data.dataset
    samples = self.samples(data)
    first_part = next(samples, None)
    if first_part is None:
      raise UsageError(f"There are no samples in {dataset.name}. Give at least one.")
    if dataset.part_count:
      # Each part may be a batch. Counting would mean reading them all, so the progress bar assumes
      # that each is as large as the first.
      count: int | None = dataset.part_count * len(first_part)
    else:
      count = dataset.size  # None for a stream.
    return Feed(
      data=data,
      first=first_part[:1],
      samples=itertools.chain([first_part], samples),
      expected_count=count,
    )

  def samples(self, data: OpenedData) -> Iterator[Samples]:
    """Yields each part of a data set as `Samples`, with their indices, labels and file names."""
    start = 0
    for part in data.dataset.parts():
      arrays = self._assigner.arrays_of(part, data.dataset.name)
      arrays, each_is_a_whole_call = self._shaper.shaped(part, arrays, start)
      if data.must_be_pixels:
        self._require_pixels(arrays, data.dataset)
      count = len(arrays[0])
      given_labels = part.labels
      # Labels that were given apart from the data set replace its own.
      if data.labels is not None:
        given_labels = _labels_from(data.labels, start, count, self.labels.may_be_classes)
      if count:
        yield Samples(
          arrays,
          indices=np.arange(start, start + count),
          whole=each_is_a_whole_call,
          labels=self.labels.rows(given_labels, count),
          files=_file_names(part, count),
        )
      start += count
    if data.labels is not None and start < len(data.labels):
      raise UsageError(
        f"There are {len(data.labels)} labels for {start} samples. Give one for each."
      )

  def call_of(self, samples: Samples) -> Call:
    """Returns the one call for a batch. Its last sample is repeated to fill a fixed size."""
    arrays = self._scale_pixels(samples.arrays)
    if samples.whole:
      # The only sample holds the call's arguments as they are, so the axis that counts samples
      # goes.
      arrays = [array[0, ...] for array in arrays]
    elif self.fixed_size:
      rows = np.minimum(np.arange(self.fixed_size), len(samples) - 1)
      arrays = [array[rows] for array in arrays]
    if self._specs.inputs:
      pairs = zip(arrays, self._specs.inputs, strict=True)
      arrays = [casting.fitted(array, wanted, samples) for array, wanted in pairs]
    else:
      arrays = [_in_single_precision(array) for array in arrays]
    size = self.fixed_size or len(samples)
    return Call(samples, inputs=arrays, keys=self._assigner.keys, size=size)

  def _takes_floats(self, arrays: Sequence[np.ndarray]) -> list[bool]:
    """Says for each array whether its input may take floats."""
    if not self._specs.inputs:
      return [True] * len(arrays)
    return [wanted.dtype is None or is_float(wanted.dtype) for wanted in self._specs.inputs]

  def _require_pixels(self, arrays: Sequence[np.ndarray], dataset: Dataset) -> None:
    """Raises if the pixel options were given, and none of these arrays can hold pixels."""
    if not integer_samples.pixel_positions(arrays, self._takes_floats(arrays)):
      kinds = ", ".join(dtypes.dtype_name(array.dtype) for array in arrays)
      raise UsageError(
        f"{dataset.name} holds {kinds}, which is never scaled for {self._specs.shown_name}. "
        "--pixel_range is for images, and for uint8, int8 or int16 samples where the source takes "
        "floats. Leave it out."
      )

  def _scale_pixels(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns the arrays with integer pixels scaled to floats, if the user or a file says how.

    Other integers for a float input stay as they are. They are refused if a file quantises that
    input with a scale, so that they could be either real values or the file's own integers.
    """
    inputs = self._specs.inputs
    scaling = self.source.scaling
    takes_floats = self._takes_floats(arrays)
    pixels = integer_samples.pixel_positions(arrays, takes_floats) if scaling else []
    scaled_arrays = []
    for position, array in enumerate(arrays):
      name = inputs[position].names[0] if inputs else f"input {position}"
      if scaling and position in pixels:
        array = integer_samples.scaled(name, array, scaling, self.notes)
        self.source.metadata.hold_against(scaling)
      elif takes_floats[position] and (own := self._scaling_by_metadata(position, array)):
        array = integer_samples.scaled(name, array, own, NoteList())  # It has a note of its own.
      elif takes_floats[position]:
        array = self._as_real_values(name, position, array)
      scaled_arrays.append(array)
    return scaled_arrays

  def _scaling_by_metadata(self, position: int, array: np.ndarray) -> PixelScaling | None:
    """Returns a file's own scaling for uint8 samples whose meaning is otherwise unclear.

    Those that can go in unchanged do, since a uint8 array may be just what the model takes.
    """
    metadata = self.source.metadata
    own = self._own_scales.get(position)
    is_as_an_app_gives_it = own is not None and own.dtype == "uint8"
    if not metadata.scaling or array.dtype != np.uint8 or is_as_an_app_gives_it:
      return None
    scales = self._scales.get(position, ())
    if all(integer_samples.has_plain_meaning(array.dtype, scale) for scale in scales):
      metadata.tell_of_unscaled_bytes()
      return None
    metadata.tell_of_own_scaling()
    return metadata.scaling

  def _as_real_values(self, name: str, position: int, array: np.ndarray) -> np.ndarray:
    """Returns what an array with no stated scaling stands for, or raises if that is unclear."""
    own = self._own_scales.get(position)
    if own and array.dtype == own.dtype and not integer_samples.has_plain_meaning(array.dtype, own):
      self.notes.add(TakenAsOwnIntegers(name, own.dtype))
      return dtypes.dequantize(array, own.scale, own.zero_point)
    for file_scale in sorted(self._scales.get(position, ())):
      integer_samples.require_plain_meaning(name, array.dtype, file_scale)
    return array


def _labels_from(
  all_labels: np.ndarray, start: int, count: int, may_be_classes: bool
) -> np.ndarray:
  """Returns the labels of `count` samples from index `start` on, or raises if there are too few."""
  found = all_labels[start : start + count]
  if len(found) < count:
    slip = ", and not one for each class" if may_be_classes else ""
    raise UsageError(
      f"There are more samples than the {len(all_labels)} labels. Give one for each sample{slip}."
    )
  return found


def _file_names(part: Part, count: int) -> np.ndarray | None:
  """Returns a name for each of a part's `count` samples, or None if it has no file of its own.

  A file with one sample gives `cat.png`, and one with several `batch.npy[0]`, `batch.npy[1]`.
  """
  if not part.name:
    return None
  if count == 1:
    return np.array([part.name])
  return np.array([f"{part.name}[{row}]" for row in range(count)])


def _in_single_precision(array: np.ndarray) -> np.ndarray:
  """Returns a float64 array as float32, and any other as it is.

  With no signature to go by, float64 is taken for numpy's default and not for the user's choice.
  """
  return array.astype(np.float32) if array.dtype == np.float64 else array
