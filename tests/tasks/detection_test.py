"""The detection task on outputs of each form, and its labels."""

import json
import sys

import numpy as np
import pytest

from pyiree_tf_support.datasets import loading
from pyiree_tf_support.engine.tasks.boxes import collecting
from pyiree_tf_support.engine.tasks.detection import DetectionTask
from pyiree_tf_support.engine.tasks.task import TaskBatch, TaskSetup
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.errors import UsageError
from tests.tasks import scenes

IMAGES, OBJECTS = scenes.scenes(50, seed=1)
SIZE = np.float32([scenes.WIDTH, scenes.HEIGHT] * 2)


def detected(seed=0, noise=0.3):
  """Outputs that find each object, and two that are not there, in a random order."""
  random = np.random.default_rng(seed)
  count = len(OBJECTS)
  boxes, scores, classes = np.zeros((count, 10, 4)), np.zeros((count, 10)), np.zeros((count, 10))
  for image, rows in enumerate(OBJECTS):
    rows = np.vstack([rows, [[3, 50, 9, 9, 1], [70, 3, 9, 9, 2]]])
    slots = random.permutation(len(rows))
    boxes[image, slots] = np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:4]])
    scores[image, slots] = [*random.uniform(0.6, 1, len(rows) - 2), 0.1, 0.05]
    classes[image, slots] = rows[:, 4]
  boxes += random.normal(0, noise, boxes.shape)
  counts = [len(rows) + 2 for rows in OBJECTS]
  outputs = dict(boxes=boxes, scores=scores, classes=classes, count=counts)
  return {name: np.float32(values) for name, values in outputs.items()}


RIGHT = detected()


def read(labels):
  return loading.open_dataset(IMAGES, labels, [], lambda note: None)[1]


@pytest.fixture
def labels(tmp_path):
  return read(scenes.saved_json(scenes.coco(OBJECTS), tmp_path / "coco.json"))


def scored(expected, actual, labels=None, step=7, **options):
  def rows(outputs, start):
    return outputs and {name: values[start : start + step] for name, values in outputs.items()}

  task = DetectionTask(TaskSetup(rows(expected or actual, 0), {}, options))
  for start in range(0, len(IMAGES), step):
    own = None if labels is None else labels[start : start + step]
    inputs = [IMAGES[start : start + step]]
    task.add(TaskBatch(rows(expected, start), rows(actual, start), own, inputs, str))
  task.require_sound_labels()
  task.results()
  return task


def said(facts):
  return " ".join(map(sentences.sentence, facts))


def centred(boxes):
  return np.concatenate(
    [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]], -1
  )


def candidates(outputs):
  """Each box three times, with lower scores, among empty places: what suppression is given."""
  by_class = np.eye(3, dtype=np.float32)[outputs["classes"].astype(int)]
  weights = np.repeat(np.float32([1, 0.9, 0.8, 0, 0, 0, 0]), 10)
  scores = np.tile(outputs["scores"], 7) * weights
  return np.tile(outputs["boxes"], (1, 7, 1)), scores[..., None], np.tile(by_class, (1, 7, 1))


def in_form(form, outputs):
  boxes, scores, by_class = candidates(outputs)
  v5 = np.concatenate([centred(boxes), scores, by_class], -1)
  v8 = np.concatenate([centred(boxes / SIZE), scores * by_class], -1)
  rows = [outputs["boxes"], outputs["scores"][..., None], outputs["classes"][..., None]]
  return {
    "nameless": dict(a=outputs["classes"], b=outputs["count"], c=rows[0], d=outputs["scores"]),
    "yxyx": dict(outputs, boxes=(outputs["boxes"] / SIZE)[..., [1, 0, 3, 2]]),
    "from 1": dict(outputs, classes=outputs["classes"] + 1),
    "class scores": dict(a=boxes, b=scores * by_class),
    "background": dict(a=boxes, b=np.concatenate([1 - scores, scores * by_class], -1)),
    "rows": dict(out=np.concatenate(rows, -1)),
    "v5": dict(out=v5),
    "v5 turned": dict(out=v5.swapaxes(1, 2)),
    "v8": dict(out=v8.swapaxes(1, 2)),
    "v8 turned": dict(out=v8),
  }[form]


FORMS = ["nameless", "yxyx", "from 1", "class scores", "background", "rows"]
FORMS += ["v5", "v5 turned", "v8", "v8 turned"]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_outputs_gets_the_figures_of_pycocotools(form, tmp_path):
  content = scenes.coco(OBJECTS)
  content["annotations"][3].update(iscrowd=1, bbox=[0, 0, 96, 64])
  path = scenes.saved_json(content, tmp_path / "coco.json")
  other = detected(seed=1, noise=0.7)
  expected, actual = in_form(form, RIGHT), in_form(form, other)
  figures = scored(expected, actual, read(path), step=1).results()
  for prefix, outputs in (("reference_", RIGHT), ("", other)):
    ours = [figures[prefix + name] for name in ("map", "map50", "map75")]
    assert ours == pytest.approx(scenes.plain_pycocotools(path, outputs), abs=1e-9)
  sound = scored(expected, in_form(form, detected(seed=2)))
  assert sound.results()["map50"] > 0.99 and not [*sound.lost_parts(), *sound.missed_floors()]
  later = {name: values[1:5] for name, values in expected.items()}
  assert DetectionTask.looks_like(TaskSetup(later, {}, {}))


@pytest.mark.parametrize("shape", [(10,), (4,), (100, 12), (8, 8, 5)])
def test_class_scores_do_not_look_like_detections(shape):
  scores = np.random.default_rng(0).dirichlet(np.full(shape[-1], 0.05), (3, *shape[:-1]))
  assert not DetectionTask.looks_like(TaskSetup({"out": scores}, {}, {}))


RUINED = {
  "misses the reference's boxes of classes": dict(scores=RIGHT["scores"] * 0),
  "of the reference's 1": dict(scores=RIGHT["scores"] * 0.2),
  "below the floor of 0.6": dict(boxes=RIGHT["boxes"] + np.float32([2, 0, 2, 0])),
  "are not the reference's": dict(scores=np.where(RIGHT["scores"] < 0.2, 0.5, RIGHT["scores"])),
  "boxes of class ": dict(scores=np.where(RIGHT["classes"] == 2, 0, RIGHT["scores"])),
}


@pytest.mark.parametrize("message", RUINED)
def test_a_ruined_detector_is_objected_to_with_labels_and_without(message, labels):
  for given in (None, labels):
    task = scored(RIGHT, RIGHT | RUINED[message], given)
    assert message in said([*task.lost_parts(), *task.missed_floors()])


def test_a_large_drop_is_objected_to_and_has_an_interval(labels):
  task = scored(RIGHT, detected(noise=0.7), labels)
  interval = task.intervals()["map_drop"]
  assert 0 < interval.low < task.results()["map_drop"] < interval.high
  assert "the mAP of boxes falls from" in said(task.missed_floors())
  assert not scored(RIGHT, detected(noise=0.33), labels).missed_floors()


def test_images_that_show_no_change_do_not_rule_one_out(labels):
  interval = scored(RIGHT, RIGHT, labels).intervals()["map50_drop"]
  reach = 3.84 / sum(map(len, OBJECTS))
  assert (interval.low, interval.high) == pytest.approx((-reach, reach), rel=0.05)
  assert interval.with_samples(10 * len(OBJECTS), 0).high == pytest.approx(interval.high / 10)


def test_the_table_has_the_worst_class_first_and_what_it_is_taken_for(labels):
  confused = RIGHT | dict(classes=np.minimum(RIGHT["classes"], 1))
  table = scored(RIGHT, confused, labels).class_table()
  blue = sum(np.sum(rows[:, 4] == 2) for rows in OBJECTS)
  assert (table.rows[0].name, table.rows[0].count, table.rows[0].score) == ("blue", blue, 0)
  assert [(c.truth, c.taken_for, c.count) for c in table.confusions] == [("blue", "green", blue)]
  assert "labelled boxes of class blue" in said(scored(None, confused, labels).lost_parts())
  assert not scored(None, RIGHT, labels).lost_parts()


def test_finding_nothing_proves_nothing(labels):
  blind = RIGHT | dict(scores=RIGHT["scores"] * 0)
  assert "has no box with a score of 0.25" in said(scored(blind, blind).lost_parts())
  assert "no better than chance" in said(scored(None, blind, labels).lost_parts())


def test_what_is_ambiguous_names_the_option_that_settles_it(labels):
  sized = RIGHT | dict(boxes=centred(RIGHT["boxes"]))
  with pytest.raises(UsageError, match="detection:boxes=cxcywh"):
    scored(sized, sized)
  assert scored(sized, sized, boxes="cxcywh").results()["map"] == pytest.approx(1)
  assert "taken as cxcywh" in said(scored(sized, sized, labels).notes())
  with pytest.raises(UsageError, match="read as yxyx.*detection:boxes=xyxy"):
    scored(RIGHT, RIGHT, labels, boxes="yxyx")
  twice = dict(a=RIGHT["boxes"], b=RIGHT["boxes"], scores=RIGHT["scores"])
  with pytest.raises(UsageError, match="detection:box_output=a"):
    scored(twice, twice)
  assert scored(twice, twice, box_output="b").outputs == ["b", "scores"]
  dense = dict(out=np.random.default_rng(0).uniform(size=(50, 20, 8)))
  with pytest.raises(UsageError, match="detection:head=yolov5"):
    scored(dense, dense)
  assert scored(dense, dense, head="yolov8").results()["map"] == pytest.approx(1)
  logits = RIGHT | dict(scores=RIGHT["scores"] * 10 - 4)
  with pytest.raises(UsageError, match="scores=logits"):
    scored(logits, logits)
  assert scored(logits, logits, labels, scores="logits").results()["map50"] > 0.99


@pytest.mark.parametrize("options", [{"box": "xyxy"}, {"nms": "2"}, {"size": "9"}, {"head": "x"}])
def test_a_bad_option_is_refused(options):
  with pytest.raises(UsageError, match=next(iter(options))):
    scored(RIGHT, RIGHT, **options)


def test_labels_of_other_images_or_from_1_are_refused(labels, tmp_path):
  with pytest.raises(UsageError, match="no better than chance"):
    scored(RIGHT, RIGHT, np.random.default_rng(0).permutation(labels))
  from_1 = read(scenes.saved_yolo(OBJECTS, tmp_path / "yolo", first_class=1))
  with pytest.raises(UsageError, match="count from 1.*classes=id-1"):
    scored(RIGHT, RIGHT, from_1)
  wanted = scored(RIGHT, RIGHT, labels).results()
  assert scored(RIGHT, RIGHT, from_1, classes="id-1").results() == pytest.approx(wanted)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_labels_may_be_saved_as_windows_does(encoding, tmp_path):
  (tmp_path / "coco.json").write_text(json.dumps(scenes.coco(OBJECTS)), encoding)
  np.testing.assert_array_equal(read(tmp_path / "coco.json")[1].boxes, OBJECTS[1][:, :4])
  (tmp_path / "0.txt").write_text("\r\n1\t0.5 0.5 0.5 1 \r\n", encoding)
  assert read(tmp_path)[0].boxes.tolist() == [[0.25, 0, 0.5, 1]]


@pytest.mark.parametrize(
  ("name", "content", "message"),
  [
    ("a.json", "{", "is not JSON"),
    ("a.json", "[]", "holds no COCO labels"),
    ("a.json", '{"images": [{"id": 1}], "annotations": []}', "lacks 'width'"),
    ("a.txt", "0 10 20 30 40", "line 1 .* not in shares"),
    ("a.txt", "\n0 0.5 0.5 0.1", "line 2 .* has 4 values"),
  ],
)
def test_a_broken_file_of_labels_is_refused(name, content, message, tmp_path):
  (tmp_path / name).write_text(content)
  with pytest.raises(UsageError, match=message):
    read(tmp_path / name if name == "a.json" else tmp_path)


def test_too_many_boxes_are_refused(monkeypatch):
  monkeypatch.setattr(collecting, "MAX_BOXES", RIGHT["count"].sum())
  scored(RIGHT, RIGHT)
  monkeypatch.setattr(collecting, "MAX_BOXES", int(RIGHT["count"].sum()) - 1)
  with pytest.raises(UsageError, match="must keep every box"):
    scored(RIGHT, RIGHT)


def test_a_missing_pycocotools_says_what_to_install(monkeypatch):
  monkeypatch.setitem(sys.modules, "pycocotools", None)
  assert DetectionTask.looks_like(TaskSetup(RIGHT, {}, {}))
  with pytest.raises(ModuleNotFoundError, match="pip install pycocotools"):
    scored(RIGHT, RIGHT)
