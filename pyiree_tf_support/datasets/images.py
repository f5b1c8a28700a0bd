"""Image files as a model's input, with the pixels that Keras's directory loader gives.

A model was most likely trained on those, and another way of resizing would change its accuracy.
"""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pyiree_tf_support.datasets import notes, pixel_scaling
from pyiree_tf_support.datasets.reading import Reading
from pyiree_tf_support.support.errors import UsageError

SUFFIXES = (".bmp", ".gif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp")
_MODES = {1: "L", 3: "RGB", 4: "RGBA"}  # Pillow's, by the number of channels.


@dataclasses.dataclass(frozen=True)
class _ImageShape:
  """The image that an input takes. A size of None is any. `axes` is their order, as in `chw`."""

  height: int | None
  width: int | None
  channels: int
  axes: str


class ImageReader:
  """Reads images for one input. Like Keras, it does not turn a photograph by its EXIF tag."""

  def __init__(self, reading: Reading) -> None:
    self._reading = reading
    wanted = reading.wanted
    if len(wanted) > 1:
      raise UsageError(
        f"An image is one input, but the model takes {len(wanted)}. Give a .npz file."
      )
    self._shape = image_shape(wanted[0].shape if wanted else None)
    takes_bytes = bool(wanted) and wanted[0].dtype == "uint8"
    self.scaling = reading.scaling
    if self.scaling is None and not takes_bytes:
      self.scaling = reading.default_scaling
      if self.scaling is None:
        raise UsageError(pixel_scaling.ASK_FOR_RANGE)

  def read(self, path: Path) -> np.ndarray:
    """Returns an image at the input's size, with its scaling and its order of axes."""
    pixels = self._decode(path)
    height = self._shape.height or pixels.shape[0]
    width = self._shape.width or pixels.shape[1]
    if (height, width) != pixels.shape[:2]:
      self._reading.note(notes.ImagesResized())
      pixels = resized(pixels, height, width)
    pixels = self.scaling.apply(pixels) if self.scaling else pixels.round().astype(np.uint8)
    return np.einsum(f"hwc->{self._shape.axes}", pixels)

  def _decode(self, path: Path) -> np.ndarray:
    """Returns a file's 8-bit pixels, by row, column and channel."""
    from PIL import Image

    decoder = self._reading.decoder
    channels = self._shape.channels
    try:
      with Image.open(path) as image:  # This reads only the header, and refuses an absurd size.
        if decoder is not None:
          pixels = decoder(path.read_bytes(), channels)
          if pixels is not None:
            return pixels
        if image.format == "PNG" and image.mode.startswith("I"):  # Grey, in 16 bits.
          high_bytes = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
          return np.atleast_3d(np.asarray(high_bytes.convert(_MODES[channels])))
        if image.mode.startswith(("I", "F")):  # Pillow's modes for wide integers and for floats.
          raise ValueError("it has more than 8 bits to a pixel")
        return np.atleast_3d(np.asarray(image.convert(_MODES[channels])))
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
      raise UsageError(f"Cannot read {path} ({error}). Save it again, or remove it.") from None


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
  """Returns what `tf.image.resize` does: a float32 blend of the four pixels around each centre."""
  above, below, share_below = _neighbours(pixels.shape[0], height)
  left, right, share_right = _neighbours(pixels.shape[1], width)

  def blended_across(rows: np.ndarray) -> np.ndarray:
    start = rows[:, left].astype(np.float32)
    return start + (rows[:, right] - start) * share_right[:, None]

  top = blended_across(pixels[above])
  bottom = blended_across(pixels[below])
  return top + (bottom - top) * share_below[:, None, None]


def _neighbours(old_size: int, new_size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
  """Returns, for each pixel along a resized axis, the two old pixels that are blended into it.

  The three arrays are the index of the old pixel before, that of the one after, and the weight of
  the one after.
  """
  scale = np.float32(old_size) / np.float32(new_size)
  centres = (np.arange(new_size, dtype=np.float32) + 0.5) * scale - 0.5
  before = np.maximum(np.floor(centres), 0).astype(int)
  after = np.minimum(np.ceil(centres), old_size - 1).astype(int)
  return before, after, centres - np.floor(centres)


def image_shape(shape: Sequence[int | None] | None) -> _ImageShape:
  """Tells from an input's last three sizes where its channels are."""
  shape = shape or (None, None, 3)
  if len(shape) >= 3:
    first, second, last = shape[-3:]
    if last is not None and last in _MODES:
      return _ImageShape(height=first, width=second, channels=last, axes="hwc")
    if len(shape) == 3:  # A batch of grey images.
      return _ImageShape(height=second, width=last, channels=1, axes="hw")
    if first is not None and first in _MODES:
      return _ImageShape(height=second, width=last, channels=first, axes="chw")
  raise UsageError(f"The model takes {shape}, which has no 1, 3 or 4 channels. Give arrays.")
