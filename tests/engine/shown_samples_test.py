"""Which samples `show_samples` keeps, and that what it stores is truly theirs."""

import json

import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.datasets import box_labels
from pyiree_tf_support.engine.validation import shown_samples
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.samples import arrays, listings, thumbnails
from pyiree_tf_support.reports.samples.arrays import ArrayHints
from pyiree_tf_support.reports.samples.panels import PanelRole
from tests import shown_samples as made
from tests.shown_samples import SPOILT, given, panels, pixels, text_of, validated, worst

ROWS = np.float32(np.random.default_rng(0).uniform(1, 2, (100, 3)))


def off(x):
  return 2 * x + x[:, :1] / 8


def in_one_buffer(rows):
  buffer = np.zeros(3, np.float32)
  for row in rows:
    buffer[:] = row
    yield buffer


@pytest.mark.parametrize("batch_size", [1, 7, None])
@pytest.mark.parametrize("feed", [np.array, iter, in_one_buffer])
def test_the_worst_rows_come_with_their_own_answers(batch_size, feed):
  shown = worst(validated(lambda x: 2 * x, off, ROWS, feed(ROWS), batch_size=batch_size))
  places = np.argsort(-ROWS[:, 0])[:5]
  assert [sample["name"] for sample in shown] == [f"#{place}" for place in places]
  for sample, row in zip(shown, ROWS[places], strict=True):
    assert np.float32(text_of(given(sample)).split()) == pytest.approx(row, 1e-4)
    for role, right in (("reference", 2 * row), ("file", off(row[None])[0])):
      values = [float(value) for _, value, _ in panels(sample)[role]["rows"]]
      assert values == pytest.approx(right, 1e-4)


def test_nothing_is_kept_unless_asked_for_and_nothing_of_an_exact_file():
  report = made.of_texts(show_samples=None)
  assert report["file"].samples is None and "onerror" not in json.dumps(results.to_json(report))
  assert worst(validated(np.sqrt, np.sqrt, ROWS)) == []


def test_a_class_that_became_wrong_is_first_then_one_that_changed_then_a_large_error():
  right = np.tile(np.float32([[0.98, 0.02], [0.02, 0.98]]), (25, 1))
  answers, labels = right.copy(), right.argmax(axis=1)
  answers[2] = 0.6, 0.4
  right[[4, 40]], answers[4], answers[40] = (0.51, 0.49), (0.4, 0.6), (0.49, 0.51)
  labels[4] = 1
  x = np.arange(50, dtype=np.int32)[:, None]
  shown = worst(validated(lambda x: right[x[:, 0]], lambda x: answers[x[:, 0]], x, labels=labels))
  assert [sample["name"] for sample in shown] == ["#40", "#4", "#2"]
  assert {role: panel["rows"][0] for role, panel in panels(shown[0]).items()} == {
    "reference": ["class 0", "0.51", False],
    "file": ["class 1", "0.51", True],
    "label": ["class 0", "", False],
  }


def test_image_files_are_shown_as_they_were_before_scaling_with_their_classes_names(tmp_path):
  for number, image in enumerate(made.IMAGES[:12]):
    folder = tmp_path / f"{number % 3} {made.COLOURS[number % 3]}"
    folder.mkdir(exist_ok=True)
    Image.fromarray(image).save(folder / f"{number}.png")

  def source(x):
    return made.colour_scores(x.transpose(0, 2, 3, 1) / 4)

  first = made.PICTURES.transpose(0, 3, 1, 2)
  scaling = dict(pixel_range=(0, 1), mean=(0.4, 0.41, 0.42), std=(0.2, 0.21, 0.22))
  shown = worst(validated(source, lambda x: source(x)[:, ::-1], first, tmp_path, **scaling))
  assert len(shown) == 5
  for sample in shown:
    assert np.array_equal(pixels(given(sample)), Image.open(tmp_path / sample["name"]))
    assert panels(sample)["label"]["rows"][0][0] == sample["name"].partition("/")[0]


def panel_of(array, **hints):
  (panel,) = arrays.panels_of({PanelRole.INPUT: array[None]}, ArrayHints(**hints))
  return panel


IMAGE = made.IMAGES[0]


@pytest.mark.parametrize(
  "stored",
  [
    IMAGE,
    np.int8(IMAGE - 128.0),
    IMAGE / 255,
    IMAGE / 127.5 - 1,
    IMAGE * 1.0,
    IMAGE.T.swapaxes(1, 2),
  ],
)
def test_a_picture_is_known_in_any_usual_range_or_order(stored):
  assert np.array_equal(pixels({"image": vars(panel_of(stored).image)}), IMAGE)


@pytest.mark.parametrize(
  ("shape", "dtype", "kind"),
  [
    ((), "float32", "text"),
    ((0, 3), "float32", "text"),
    ((255,), "float32", "text"),
    ((256,), "float32", "wave"),
    ((16000, 1), "int16", "wave"),
    ((2, 1000), "complex64", "wave"),
    ((512,), "int32", "text"),
    ((28, 28, 1), "float16", "picture"),
    ((49, 10, 1), "float32", "heat"),
    ((5, 6, 7, 8), "bool", "heat"),
    ((1, 5000, 40, 3), "uint8", "picture"),
  ],
)
def test_each_kind_of_array_has_a_form(shape, dtype, kind):
  array = np.ones(shape, dtype)
  assert panel_of(array).kind == kind
  spoilt = np.full(shape, np.nan if array.dtype.kind in "fc" else 0, dtype)
  sides = {PanelRole.REFERENCE: array[None], PanelRole.FILE: spoilt[None]}
  drawn = arrays.panels_of(sides, ArrayHints())
  assert [panel.role for panel in drawn[:2]] == list(sides)
  json.dumps([vars(panel) for panel in drawn], default=vars, allow_nan=False)


def test_a_lost_box_is_marked_where_it_was():
  (sample,) = worst(made.of_boxes())
  assert sample["name"] == f"#{SPOILT}" and len(sample["outputs"]) == 1
  left, top, _, _ = made.CORNERS[SPOILT]
  for role, shift in (("reference", 0), ("file", 12)):
    ((place, *rest),) = panels(sample)[role]["boxes"]
    assert place == pytest.approx([(left + shift) / 48, top / 32, 14 / 48, 8 / 32], abs=1e-3)
    assert rest == ["class 1", "0.90", True]


def test_a_box_that_moved_is_worse_than_a_larger_error_where_there_is_none():
  def file(x):
    outputs = made.detect(x)
    outputs["boxes"][:, 1] = 30
    outputs["boxes"][made.places_of(x, made.PICTURES) == SPOILT, 0] += 1
    return outputs

  first, *_ = worst(validated(made.detect, file, made.PICTURES, task="detection"))
  assert first["name"] == f"#{SPOILT}" and not panels(first)["file"]["boxes"][0][-1]


@pytest.mark.parametrize("has_labels", [False, True])
def test_tensorflows_boxes_lie_on_their_objects(has_labels):
  def source(x):
    outputs = made.detect(x)
    return {**outputs, "boxes": outputs["boxes"][..., [1, 0, 3, 2]] / np.float32([32, 48] * 2)}

  names = box_labels.Categories(dict(enumerate(made.COLOURS)), are_class_numbers=True)
  labels = [
    box_labels.ImageBoxes(
      10.0 * np.array([[x, y, 14, 8]]), np.array([kind]), np.array([False]), (480, 320), names
    )
    for (x, y, _, _), kind in zip(made.CORNERS, made.CLASSES, strict=True)
  ]
  labelled = [*zip(made.PICTURES, box_labels.as_labels(labels)[:, None], strict=True)]
  (sample,) = worst(made.of_boxes(0.3, source, dataset=labelled if has_labels else None))
  left, top, _, _ = made.CORNERS[SPOILT]
  for role in ["reference", "label"] if has_labels else ["reference"]:
    ((place, name, *_),) = panels(sample)[role]["boxes"]
    assert place == pytest.approx([left / 48, top / 32, 14 / 48, 8 / 32], abs=1e-3)
    assert name == ("green" if has_labels else "class 1")
  assert panels(sample)["file"]["guessed_layout"] == (None if has_labels else "yxyx")


def test_masks_show_where_they_differ():
  (sample,) = worst(made.of_masks(labels=made.segment(made.PICTURES).argmax(axis=-1)))
  left, top, _, bottom = made.CORNERS[SPOILT]
  lost = np.zeros((32, 48), bool)
  lost[top:bottom, left : left + 5] = True
  shown = {role: pixels(panel) for role, panel in panels(sample).items()}
  assert np.array_equal(shown["difference"][..., 3] > 0, lost)
  assert np.array_equal((shown["file"] != shown["reference"]).any(axis=-1), lost)
  assert np.array_equal(shown["label"], shown["reference"])


def test_one_wrong_pixel_survives_in_a_thumbnail():
  right = np.zeros((1000, 500), int)
  wrong = right.copy()
  wrong[333, 77] = 1
  *_, difference = thumbnails.mask_panels({PanelRole.REFERENCE: right, PanelRole.FILE: wrong}, str)
  drawn = pixels({"image": vars(difference.image)})
  assert drawn.shape[:2] == (thumbnails.MAX_SIDE, 112) and np.count_nonzero(drawn[..., 3]) == 1


def test_output_pictures_and_waves_come_with_their_errors():
  shown = panels(worst(made.of_output_pictures())[0])
  assert np.array_equal(pixels(shown["reference"]), 255 - made.IMAGES[SPOILT])
  assert not pixels(shown["file"])[:8, :8].any() and shown["difference"]["kind"] == "heat"
  (line,) = panels(worst(made.of_waves())[0])["difference"]["lines"]
  assert np.flatnonzero(line).tolist() == [301] and len(line) == 400


def test_a_long_generation_is_shown_from_before_it_parts():
  ids = np.arange(40 * 500, dtype=np.int32).reshape(40, 500)

  def spoil(outputs, row):
    outputs["y"][row, 300:302] = 7

  source = np.positive
  (sample,) = worst(validated(source, made.spoiling(source, ids, spoil), ids, task="tokens"))
  shown = panels(sample)["file"]
  assert shown["kind"] == "text" and text_of(shown, only_marked=True) == "7 7 "
  assert shown["before"] + listings.MAX_ITEMS + shown["after"] == 500


def test_scores_over_a_vocabulary_are_shown_as_the_likeliest_tokens():
  ids = np.int32(np.random.default_rng(0).integers(0, 20, (40, 6)))

  def source(x):
    return 9 * np.eye(21, dtype=np.float32)[x + 1]

  def spoil(outputs, row):
    outputs["y"][row, 2, 0] = 20

  (sample,) = worst(validated(source, made.spoiling(source, ids, spoil), ids, task="tokens"))
  assert text_of(panels(sample)["reference"]).split() == [str(each + 1) for each in ids[SPOILT]]
  assert text_of(panels(sample)["file"], only_marked=True) == "0 "


def test_many_outputs_and_large_samples_are_cut_to_the_limits(monkeypatch):
  def outputs(x, error=0):
    return {f"y{number}": x + np.float32(error * number) for number in range(6)}

  def shown():
    return worst(validated(outputs, lambda x: outputs(x, 0.1), ROWS))

  first, second, *_ = shown()
  assert [each["name"] for each in first["outputs"]] == ["y5", "y4", "y3", "y2"]
  assert first["left_out"] == 2
  monkeypatch.setattr(shown_samples, "MAX_BYTES", len(json.dumps(first) + json.dumps(second)))
  assert shown() == [first, second]


def test_samples_survive_being_stored(tmp_path):
  report = made.of_texts()
  results.save(report, tmp_path / "a.result.json")
  (sample,) = worst(results.load(tmp_path / "a.result.json"))
  assert [sample] == worst(report) and text_of(given(sample)) == f"text 37 {made.MARKUP}"
  assert text_of(panels(sample)["file"], only_marked=True).startswith("IMG src")
