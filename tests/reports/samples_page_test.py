"""The worst samples on the page, in real Chromium."""

import shutil
from pathlib import Path

import pytest

from pyiree_tf_support.cli.main import main
from pyiree_tf_support.reports.page import document, entries
from tests import shown_samples as made
from tests.reports.pages import Page

STORED = Path(__file__).parent.parent / "samples" / "worst_samples_format_1.result.json"
KINDS = [made.of_pictures, made.of_boxes, made.of_masks, made.of_waves, made.of_texts]


@pytest.fixture
def visit(browser, tmp_path):
  def opened(report, **screen):
    document.write(tmp_path / "page.html", [entries.of_report(report, 0)])
    return Page(browser, (tmp_path / "page.html").as_uri(), **screen)

  yield opened
  assert browser.get_log("browser") == []


def test_a_picture_has_both_sides_classes_and_its_label_beside_it(visit):
  page = visit(made.of_pictures())
  assert page.texts(".sample h4") == ["Sample #37"]
  assert page.texts(".sample figcaption b") == ["Input", "Expected", "This file", "Label"]
  assert page.each(".sample img", "[node.naturalWidth, node.alt]") == [[48, "Input, x: a picture"]]
  best = page.texts(".sample .values li:first-child > :first-child")
  assert best == ["class 1", "class 2", "class 1"] and page.texts(".sample mark") == ["class 2"]
  assert "holds samples" in page.find("header").text


def test_boxes_lie_on_the_picture_where_each_side_found_them(visit):
  page = visit(made.of_boxes())
  left, top, _, _ = made.CORNERS[made.SPOILT]
  for side, shift in (("reference", 0), ("file", 12)):
    (picture,), (box,) = page.boxes(f"figure.{side} img"), page.boxes(f"figure.{side} .box")
    place = [box["left"] - picture["left"], box["top"] - picture["top"], box["width"]]
    assert [48 * each / picture["width"] for each in place] == pytest.approx(
      [left + shift, top, 14], abs=0.1
    )
  assert page.texts(".box-names li") == ["class 1: 0.90, lost", "class 1: 0.90, added"]


def test_masks_lie_over_the_picture_and_say_how_much_differs(visit):
  page = visit(made.of_masks())
  picture, mask = page.boxes("figure.difference img")
  assert picture == mask and page.texts("figure.difference li") == ["differs: 2.6%"]
  assert page.each(".sample img", "node.naturalWidth") == [48] * 7
  assert page.each("figure.file img", "node.alt")[1].startswith("This file, y: a mask with class 0")


def test_a_waveforms_error_is_drawn_where_it_is(visit):
  page = visit(made.of_waves())
  assert len(page.boxes("svg.wave[aria-label*='4,000 values']")) == 4
  steps = page.find("figure.difference path").get_attribute("d")[1:].split("L")
  x, _ = min((tuple(map(float, step.split())) for step in steps), key=lambda point: point[1])
  assert x == pytest.approx(300, abs=3)


def test_text_stays_text(visit):
  page = visit(made.of_texts())
  text = f"text 37 {made.MARKUP}"
  assert page.texts(".sample pre") == [text, text, text.replace("img", "IMG")]
  assert page.boxes("img") == [] and page.texts("figure.file mark")[0].startswith("IMG")


@pytest.mark.parametrize("make", KINDS)
def test_a_phone_has_room_for_both_answers(visit, make):
  page = visit(make(), width=390, scheme="dark")
  (source,), (file,) = page.boxes("figure.reference"), page.boxes("figure.file")
  assert page.width <= 390 and min(source["width"], file["width"]) > 140
  assert source["top"] == file["top"] or make in (made.of_waves, made.of_texts)


def test_by_default_the_page_has_no_sample(visit, tmp_path):
  page = visit(made.of_pictures(show_samples=None))
  assert page.boxes(".answer") and page.boxes(".sample, img, .holds-data") == []
  assert '"png"' not in (tmp_path / "page.html").read_text()


def test_stored_samples_are_still_drawn(browser, tmp_path):
  shutil.copy(STORED, tmp_path)
  assert main(["report", str(tmp_path), "-o", str(tmp_path / "a.html"), "--show_samples"]) == 0
  page = Page(browser, (tmp_path / "a.html").as_uri())
  assert page.texts(".box-names li") == ["class 1: 0.90, lost", "class 1: 0.90, added"]
