"""Arrays as small PNG files: pictures, heat maps and masks."""

import base64
import io
from collections.abc import Callable, Mapping

import numpy as np

from pyiree_tf_support.reports.samples.panels import MaskKey, MaskPanel, Panel, PanelRole, Thumbnail

# The pixels on a thumbnail's longer side. Many image models take this size, which then stays whole.
MAX_SIDE = 224
# From the lowest value to the highest. Each is brighter, so that the order needs no colour vision.
_HEAT = np.array([(20, 16, 60), (40, 90, 160), (40, 170, 140), (250, 230, 70)])
_NOT_FINITE = (255, 0, 255)
_CLASS_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#f0e442", "#7a3bb3")
_OTHER_CLASSES = "#999999"
_DIFFERENT = "#ff2030"


def _thumbnail(pixels: np.ndarray, height: int, width: int) -> Thumbnail:
  from PIL import Image

  file = io.BytesIO()
  Image.fromarray(np.clip(np.rint(pixels), 0, 255).astype(np.uint8)).save(file, "PNG")
  return Thumbnail(base64.b64encode(file.getvalue()).decode(), width=width, height=height)


def block_starts(size: int, most: int) -> np.ndarray:
  """Returns where each of up to `most` nearly equal blocks of an axis starts."""
  count = max(1, min(size, most))
  return np.arange(count) * size // count


def _starts(array: np.ndarray) -> list[np.ndarray]:
  """Returns the starts of the rows and of the columns that make one pixel of a thumbnail."""
  longer = max(array.shape[:2])
  return [block_starts(size, size * MAX_SIDE // longer) for size in array.shape[:2]]


def picture(pixels: np.ndarray) -> Thumbnail:
  """Takes values from 0 to 255 by row, column and channel, with 1 channel or 3."""
  rows, columns = _starts(pixels)

  def summed(array: np.ndarray) -> np.ndarray:
    return np.add.reduceat(np.add.reduceat(array, rows), columns, axis=1)

  means = summed(pixels) / summed(np.ones_like(pixels[..., :1]))
  is_finite = np.isfinite(means).all(axis=-1, keepdims=True)
  return _thumbnail(np.where(is_finite, means, _NOT_FINITE), *pixels.shape[:2])


def heat_map(values: np.ndarray, low: float, high: float) -> Thumbnail:
  """Takes rows and columns. A block shows its greatest value, so that a lone peak is not lost."""
  rows, columns = (block_starts(size, MAX_SIDE) for size in values.shape)
  values_or_nan = np.where(np.isfinite(values), values, np.nan)
  peaks = np.maximum.reduceat(np.maximum.reduceat(values_or_nan, rows), columns, axis=1)
  shares = (peaks - low) / ((high - low) or 1)
  stops = np.linspace(0, 1, len(_HEAT))
  colours = np.stack([np.interp(shares, stops, channel) for channel in _HEAT.T], axis=-1)
  return _thumbnail(np.where(np.isnan(peaks)[..., None], _NOT_FINITE, colours), *values.shape)


def mask_panels(
  masks: Mapping[PanelRole, np.ndarray], name_of: Callable[[int], str]
) -> list[Panel]:
  """Shows each side's classes, and where the file's are not the reference's, or else the label's.

  A negative class is none, and stays clear.
  """
  actual = masks[PanelRole.FILE]
  if PanelRole.REFERENCE in masks:
    differs = actual != masks[PanelRole.REFERENCE]
  else:
    label = masks.get(PanelRole.LABEL, actual)
    differs = (actual != label) & (label >= 0)
  # There are few colours. They go to the classes that change, and then to the largest.
  changing = np.concatenate([mask[differs] for mask in masks.values()])
  every = np.concatenate([mask.ravel() for mask in masks.values()])
  ranked = list(dict.fromkeys([*_commonest_first(changing), *_commonest_first(every)]))
  named = sorted(ranked[: len(_CLASS_COLOURS)])
  panels: list[Panel] = []
  for role, mask in masks.items():
    areas = [
      (name_of(number), colour, mask == number)
      for number, colour in zip(named, _CLASS_COLOURS, strict=False)
    ]
    areas.append(("others", _OTHER_CLASSES, (mask >= 0) & ~np.isin(mask, named)))
    panels.append(_mask_panel(role, areas))
  return [*panels, _mask_panel(PanelRole.DIFFERENCE, [("differs", _DIFFERENT, differs)])]


def _commonest_first(classes: np.ndarray) -> list[int]:
  numbers, counts = np.unique(classes[classes >= 0], return_counts=True)
  return list(numbers[np.argsort(-counts, kind="stable")].tolist())


def _mask_panel(role: PanelRole, areas: list[tuple[str, str, np.ndarray]]) -> MaskPanel:
  """Takes each area's name, colour and pixels. Where areas share a block, the smallest shows."""
  _, _, first = areas[0]
  rows, columns = _starts(first)
  pixels = np.zeros((len(rows), len(columns), 4))
  for _, colour, area in sorted(areas, key=lambda each: -each[2].sum()):
    is_there = np.logical_or.reduceat(np.logical_or.reduceat(area, rows), columns, axis=1)
    pixels[is_there] = [*bytes.fromhex(colour[1:]), 255]
  keys = [MaskKey(name, colour, float(area.mean())) for name, colour, area in areas if area.any()]
  return MaskPanel(role, _thumbnail(pixels, *first.shape), keys)
