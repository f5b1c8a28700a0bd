"""Keeping each image's detections, batch by batch."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.datasets import images
from pyiree_tf_support.datasets.box_labels import ImageBoxes
from pyiree_tf_support.engine.tasks.boxes import decoding
from pyiree_tf_support.engine.tasks.boxes.decoding import Arrays, BoxDecoder, UnsettledOutputs
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.options import DetectionOptions
from pyiree_tf_support.engine.tasks.boxes.roles import OutputRoles
from pyiree_tf_support.support.errors import UsageError

# So many boxes are kept of each side, at 28 bytes each: 33,000 images with 300 in each.
MAX_BOXES = 10_000_000
# So many bytes of outputs may wait for a batch that shows how to read them.
_MAX_WAITING_BYTES = 256 << 20
# A box that is in shares of the image never reaches this far, and one in pixels nearly always does.
_LEAST_PIXELS = 2.0

Size = tuple[float, float]


@dataclasses.dataclass(frozen=True)
class _BothSides:
  expected: Arrays | None
  actual: Arrays


class DetectionLog:
  """What both sides have found so far, with an entry for each image.

  Attributes:
    expected: It stays empty where there is no reference, as `labels` does where there are none.
    samples: How many were added, those that still wait to be read included.
  """

  def __init__(self, roles: OutputRoles, options: DetectionOptions) -> None:
    self.expected: list[Detections] = []
    self.actual: list[Detections] = []
    self.labels: list[ImageBoxes] = []
    self.samples = 0
    self.has_reference = False
    self._roles = roles
    self._options = options
    self._input_sizes: list[Size | None] = []
    self._decoder: BoxDecoder | None = None
    self._unsettled = UnsettledOutputs("There are no samples.")
    self._waiting: list[_BothSides] = []
    self._waiting_bytes = 0
    self._expected_boxes = 0
    self._actual_boxes = 0

  @property
  def is_settled(self) -> bool:
    return self._decoder is not None

  @property
  def decoder(self) -> BoxDecoder:
    """How the outputs are read. Raises `UsageError` if no batch has shown that."""
    if self._decoder is None:
      raise UsageError(str(self._unsettled))
    return self._decoder

  @property
  def trusted(self) -> Sequence[Detections]:
    """The side that shows how boxes are laid out: the reference, if there is one."""
    return self.expected or self.actual

  def add(
    self,
    expected: Arrays | None,
    actual: Arrays,
    labels: np.ndarray | None,
    inputs: Sequence[np.ndarray],
  ) -> None:
    count = len(actual[self._roles.boxes])
    self.samples += count
    self.has_reference = expected is not None
    self._input_sizes += [_image_size(inputs)] * count
    if labels is not None:
      self.labels += labels.tolist()
    self._waiting.append(_BothSides(expected and self._own(expected), self._own(actual)))
    try:
      self._decoder = self._decoder or decoding.decoder_for(
        self._roles, expected or actual, self._options
      )
    except UnsettledOutputs as error:  # As for images with nothing in them.
      self._unsettled = error
      self._waiting_bytes += sum(actual[name].nbytes for name in self._roles.names)
      if self._waiting_bytes > _MAX_WAITING_BYTES:
        raise UsageError(str(error)) from None
      return
    for batch in self._waiting:
      self._read(batch)
    self._waiting = []

  def _own(self, outputs: Arrays) -> Arrays:
    return {name: outputs[name] for name in self._roles.names}

  def _read(self, batch: _BothSides) -> None:
    for row in range(len(batch.actual[self._roles.boxes])):
      self.actual.append(self.decoder.detections(batch.actual, row))
      self._actual_boxes += len(self.actual[-1])
      if batch.expected:
        self.expected.append(self.decoder.detections(batch.expected, row))
        self._expected_boxes += len(self.expected[-1])
    if max(self._expected_boxes, self._actual_boxes) > MAX_BOXES:
      raise UsageError(
        f"mAP must keep every box, and {len(self.actual):,} images gave more than {MAX_BOXES:,}. "
        "Validate on fewer images."
      )

  def best_boxes(self) -> np.ndarray:
    """Returns the trusted side's confident boxes, or each image's best if there are none."""
    sure = np.concatenate([each.above(self._options.confidence).boxes for each in self.trusted])
    return sure if len(sure) else np.concatenate([each.boxes[:1] for each in self.trusted])

  def units(self) -> list[Size]:
    """Returns the width and height of each labelled image, in the units of the model's boxes."""
    if self._options.size:
      return [self._options.size] * len(self.labels)
    if self._are_shares():
      return [(1.0, 1.0)] * len(self.labels)
    pairs = zip(self._input_sizes, self.labels, strict=True)
    return [size or truth.size for size, truth in pairs]

  def unit_of(self, image: int) -> Size:
    """The same for an image with no labels. If its size is unknown, the boxes' reach stands in."""
    if self._options.size:
      return self._options.size
    if self._are_shares():
      return 1.0, 1.0
    reach = float(self.best_boxes().max())
    return self._input_sizes[image] or (reach, reach)

  def _are_shares(self) -> bool:
    reaches = self.best_boxes().max(axis=1)
    return not len(reaches) or bool(np.median(reaches) < _LEAST_PIXELS)


def _image_size(inputs: Sequence[np.ndarray]) -> Size | None:
  """Returns the width and height of the largest input, if it is an image."""
  try:
    shape = images.image_shape(max(inputs, key=np.size).shape) if inputs else None
  except UsageError:
    return None
  return (shape.width, shape.height) if shape and shape.width and shape.height else None
