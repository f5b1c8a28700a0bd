"""Real detectors, validated from end to end."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter
from PIL import Image

from pyiree_tf_support.cli.main import main
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.file_test_utils import validate
from pyiree_tf_support.testing import written_validation
from pyiree_tf_support.testing.written_files import CodeWriter
from tests import stock_tools as stock
from tests.engine import numpy_references
from tests.tasks import scenes

IMAGES, OBJECTS = scenes.scenes(60)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
  folder = tmp_path_factory.mktemp("detectors")
  sound = stock.saved(scenes.with_suppression(), folder / "sound")
  stock.tflite(sound, folder / "float.tflite")
  stock.tflite(sound, folder / "int8.tflite", IMAGES)
  touchy = stock.saved(scenes.with_suppression(outlier=9), folder / "touchy")
  stock.tflite(touchy, folder / "dynamic.tflite", optimizations={tf.lite.Optimize.DEFAULT})
  stock.tflite(scenes.with_postprocess_op(), folder / "op.tflite", allow_custom_ops=True)
  np.save(folder / "x.npy", IMAGES)
  scenes.saved_json(scenes.coco(OBJECTS), folder / "coco.json")
  return folder


@pytest.fixture(autouse=True)
def in_the_folder(made, tmp_path, monkeypatch):
  for path in made.iterdir():
    (tmp_path / path.name).symlink_to(path)
  monkeypatch.chdir(tmp_path)


def run(capsys, line):
  code = main(["validate", *line.split(), "--verbose"])
  printed = capsys.readouterr()
  return code, " ".join((printed.out + printed.err).split())


def outputs_of(file):
  runner = Interpreter(file).get_signature_runner()
  answers = [runner(images=image[None]) for image in IMAGES]
  return {name: np.concatenate([each[name] for each in answers]) for name in answers[0]}


@pytest.mark.parametrize("reference", ["sound", "float.tflite"])
def test_an_int8_detector_whose_boxes_come_in_another_order_passes(reference, capsys):
  assert np.abs(outputs_of("int8.tflite")["boxes"] - outputs_of("float.tflite")["boxes"]).max() > 16
  code, said = run(capsys, f"{reference} int8.tflite --dataset x.npy --task detection")
  assert code == 0, said
  assert f"finds {sum(map(len, OBJECTS))} of them" in said and "fault" not in said
  code, said = run(capsys, f"{reference} int8.tflite --dataset x.npy")
  assert code == 1 and "--task detection" in said and "fault" not in said


def test_a_fall_in_map_is_shown_beside_the_sources_and_can_be_refused(capsys, tmp_path):
  before = scenes.plain_pycocotools(tmp_path / "coco.json", outputs_of("float.tflite"))[0]
  after = scenes.plain_pycocotools(tmp_path / "coco.json", outputs_of("dynamic.tflite"))[0]
  assert before - after > 0.02
  line = "touchy dynamic.tflite --dataset x.npy --labels coco.json --task detection --require"
  code, said = run(capsys, f"{line} map_drop=0.01")
  assert code == 1 and "map_drop" in said, said
  assert f"{after:.3g} (source {before:.3g})" in said, said
  code, said = run(capsys, f"{line} map_drop={before - after + 0.01}")
  assert code == 0, said


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_the_postprocess_op_is_scored_on_a_folder_of_images(form, tmp_path):
  (tmp_path / "images").mkdir()
  for number, image in enumerate(IMAGES[:25]):
    Image.fromarray(np.uint8(image * 255)).save(tmp_path / "images" / f"{number}.png")
  content = scenes.coco(OBJECTS, ids=(3, 17, 90), scale=5)
  content["images"].reverse()
  labels = scenes.saved_json(content, tmp_path / "sparse.json")
  if form == "yolo":
    labels = scenes.saved_yolo(OBJECTS[:25], tmp_path / "labels")
    (labels / "10.txt").unlink()
  options = dict(labels=labels, task="detection", pixel_range=(0, 1))
  report = validate("op.tflite", "images", require={"map50": 0.99}, **options)
  assert report and "Boxes were taken as yxyx" in str(report), str(report)
  assert ("no text file of boxes" in str(report)) == (form == "yolo")
  assert not validate("op.tflite", "images", **options)


def two_boxes(x, spoilt=None):
  places = np.float32([[0.1, 0.1, 0.4, 0.4], [0.5, 0.5, 0.9, 0.9], [0, 0, 0, 0]])
  boxes = np.tile(places, (len(x), 1, 1))
  if spoilt is not None:
    boxes[0, spoilt] = np.nan
  scores = np.tile(np.float32([0.9, 0.8, 0]), (len(x), 1))
  count = np.full(len(x), 2, np.float32)
  return {"boxes": boxes, "scores": scores, "classes": np.zeros_like(scores), "count": count}


@pytest.mark.parametrize(("place", "passes"), [(2, True), (1, False)])
def test_a_nan_counts_only_within_the_count(place, passes):
  """LiteRT's postprocessing op leaves the places past its count as it found them."""

  class Sound(numpy_references.FunctionReference):
    def answer(self, call):
      return two_boxes(*call.inputs)

  class Spoilt(numpy_references.FunctionTarget):
    def answer(self, call):
      return numpy_references.TargetAnswer(two_boxes(*call.inputs, spoilt=place))

  report = numpy_references.run(Spoilt("file", None), reference=Sound(None), task="detection")
  assert bool(report) == passes, report
  assert ("NaN or an infinity" in str(report)) != passes


@pytest.mark.parametrize(
  ("labels", "task", "message"),
  [
    (scenes.coco(OBJECTS[:-1]), "detection", "more samples than the 59 labels"),
    (scenes.coco(OBJECTS[1:] + OBJECTS[:1]), "detection", "shifted by one sample"),
    (scenes.coco(OBJECTS), None, "labels are boxes. Add --task detection"),
    (np.zeros(60, int), "detection", "needs boxes. Give a COCO"),
  ],
)
def test_wrong_labels_are_refused(labels, task, message, tmp_path):
  if isinstance(labels, dict):
    labels = scenes.saved_json(labels, tmp_path / "wrong.json")
  with pytest.raises(ValueError, match=message):
    validate("float.tflite", IMAGES, reference="float.tflite", labels=labels, task=task)


@pytest.mark.parametrize(("stretch", "passes"), [(0.01, True), (0.1, False)])
def test_a_float32_detector_is_held_to_a_higher_floor(stretch, passes):
  expected = outputs_of("float.tflite")
  boxes = expected["boxes"]
  boxes[..., 2] += stretch * (boxes[..., 2] - boxes[..., 0])
  report = validate("float.tflite", IMAGES, expected=expected, task="detection")
  assert bool(report) == passes, report
  assert ("below the floor of 0.98" in str(report)) != passes


@pytest.mark.parametrize("labels", [None, "coco.json"])
def test_a_file_that_lacks_the_boxes_of_a_class_fails_whatever_its_map(labels):
  def with_more(images):
    rows = [np.flatnonzero((images[0] == IMAGES).all(axis=(1, 2, 3)))[0]]
    return {name: output[rows] for name, output in right.items()}

  right = outputs_of("float.tflite")
  right["classes"] = np.where(right["boxes"][..., 0] < 16, 7, right["classes"]).astype(np.int32)
  options = dict(labels=labels, task="detection", require={"map": 0.01}, batch_size=1)
  report = validate("float.tflite", IMAGES, expected=with_more, **options)
  assert not report and "misses the reference's boxes of class 7" in str(report)


@pytest.mark.parametrize("kind", ["boxes", "masks", "column"])
def test_a_written_test_finds_its_folder_of_labels_from_anywhere(kind, tmp_path):
  (tmp_path / "truth").mkdir()
  if kind == "boxes":
    (tmp_path / "truth" / "0.txt").write_text("0 0.5 0.5 0.2 0.2")
  if kind == "masks":
    Image.new("L", (4, 4)).save(tmp_path / "truth" / "0.png")
  code = CodeWriter(tmp_path.resolve() / "tests")
  keywords = written_validation._keywords_of(Request(dataset="x.npy", labels="truth"), code)
  assert keywords["labels"] == ("'truth'" if kind == "column" else "HERE / '../truth'")
