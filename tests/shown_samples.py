"""Validations of numpy functions with their samples shown, one for each kind of sample."""

import base64
import io

import numpy as np
from PIL import Image

from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.specs import MethodSpecs
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from tests.engine.numpy_references import run

HEIGHT, WIDTH = 32, 48
COLOURS = ["red", "green", "blue"]
# The sample that each file below gets wrong. It is in the second batch.
SPOILT = 37


def named(outputs):
  return outputs if isinstance(outputs, dict) else {"y": outputs}


class AnyReference(Reference):
  id = name = "source"

  def __init__(self, function, specs):
    self._function = function
    self.specs = specs

  def answer(self, call):
    return named(self._function(*call.inputs))


class AnyTarget(ValidationTarget):
  id = "file"

  def __init__(self, function):
    self._function = function

  def answer(self, call):
    return TargetAnswer(named(self._function(*call.inputs)))


def validated(source, file, x, dataset=None, dtype=None, **options):
  wanted = Wanted(["x"], dtype or x.dtype.name, [None, *x.shape[1:]])
  reference = AnyReference(source, MethodSpecs("f", [wanted]))
  options.setdefault("show_samples", True)
  dataset = x if dataset is None else dataset
  return run(AnyTarget(file), reference=reference, dataset=dataset, **options)


def worst(report):
  return next(iter(report.values())).samples["worst"]


def panels(sample, output=0):
  return {panel["role"]: panel for panel in sample["outputs"][output]["panels"]}


def given(sample):
  return sample["inputs"][0]["panels"][0]


def pixels(panel):
  return np.asarray(Image.open(io.BytesIO(base64.b64decode(panel["image"]["png"]))))


def text_of(panel, only_marked=False):
  return "".join(text for text, is_marked in panel["runs"] if is_marked or not only_marked)


def bars(count=40):
  """Returns pictures of one bar each, and the bars' corners as x, y, x, y, and their colours."""
  random = np.random.default_rng(0)
  images = random.integers(0, 40, (count, HEIGHT, WIDTH, 3), np.uint8)
  starts = random.integers(2, (30, 20), (count, 2))
  corners, colours = np.hstack([starts, starts + (14, 8)]), np.arange(count) % 3
  for image, (left, top, right, bottom), colour in zip(images, corners, colours, strict=True):
    image[top:bottom, left:right, colour] = 255
  return images, corners, colours


IMAGES, CORNERS, CLASSES = bars()
PICTURES = np.float32(IMAGES / 255)


def places_of(x, among):
  return np.array([np.abs(among - row).reshape(len(among), -1).sum(1).argmin() for row in x])


def spoiling(source, among, spoil):
  """Returns a file that is `source`, but for what `spoil` does to one sample's row."""

  def file(x):
    outputs = named(source(x))
    for row in np.flatnonzero(places_of(x, among) == SPOILT):
      spoil(outputs, row)
    return outputs

  return file


def colour_scores(x):
  powers = np.exp(30 * x.mean(axis=(1, 2)))
  return np.float32(powers / powers.sum(axis=1, keepdims=True))


def of_pictures(**options):
  def spoil(outputs, row):
    outputs["y"][row] = np.roll(outputs["y"][row], 1)

  file = spoiling(colour_scores, PICTURES, spoil)
  return validated(colour_scores, file, PICTURES, labels=CLASSES, **options)


def detect(x):
  places = places_of(x, PICTURES)
  boxes = np.zeros((len(x), 2, 4), np.float32)
  boxes[:, 0] = CORNERS[places]
  return {
    "boxes": boxes,
    "scores": np.tile(np.float32([0.9, 0]), (len(x), 1)),
    "classes": np.int32(np.stack([CLASSES[places]] * 2, axis=1)),
  }


def of_boxes(shift=12, source=detect, **options):
  def spoil(outputs, row):
    outputs["boxes"][row, 0, ::2] += shift

  return validated(source, spoiling(source, PICTURES, spoil), PICTURES, task="detection", **options)


def segment(x):
  return np.float32(np.concatenate([np.full_like(x[..., :1], 0.5), x], axis=-1))


def of_masks(**options):
  def spoil(outputs, row):
    outputs["y"][row, :, : CORNERS[SPOILT, 0] + 5, 0] = 2

  file = spoiling(segment, PICTURES, spoil)
  return validated(segment, file, PICTURES, task="segmentation", **options)


def of_output_pictures():
  def spoil(outputs, row):
    outputs["y"][row, :8, :8] = 0

  return validated(lambda x: 1 - x, spoiling(lambda x: 1 - x, PICTURES, spoil), PICTURES)


TIMES = np.linspace(0, 1, 4000)
SOUNDS = np.float32([np.sin((20 + pitch) * TIMES) * (1 - TIMES) for pitch in range(40)])


def of_waves():
  def spoil(outputs, row):
    outputs["y"][row, 3000] = 1

  return validated(lambda x: x / 2, spoiling(lambda x: x / 2, SOUNDS, spoil), SOUNDS)


MARKUP = "<img src=x onerror=alert(1)></script> é"
TEXTS = np.array([f"text {number} {MARKUP}".encode() for number in range(40)], object)


def of_texts(**options):
  def file(x):
    return np.array([each.replace(b"37 <img", b"37 <IMG") for each in x], object)

  return validated(lambda x: x, file, TEXTS, dtype="string", **options)
