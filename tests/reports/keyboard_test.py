"""The page by keyboard, through its history and on a phone, in real Chromium."""

import pytest
import tensorflow as tf
from selenium.webdriver import Keys

from pyiree_tf_support.reports.page import document, entries
from tests.harness import compare
from tests.reports.pages import Page

SELECT_ALL = Keys.CONTROL + "a" + Keys.NULL


@pytest.fixture
def suite(browser, make_report, tmp_path):
  def suite(count=30, **screen):
    names = ["cubes", "classes", *(f"test_{number:03}" for number in range(count - 2))]
    reports = [make_report(name, cpu="crash", gpu="match") for name in names]
    document.write(tmp_path / "page.html", [entries.of_report(report, 1.0) for report in reports])
    return Page(browser, (tmp_path / "page.html").as_uri(), **screen)

  yield suite
  assert browser.get_log("browser") == []


@pytest.mark.parametrize("width", [390, 1280])
def test_the_focus_is_never_under_the_heading(suite, width):
  assert suite(width=width).hidden_stops_of_tab() == []


@pytest.mark.parametrize(
  "keys",
  [
    SELECT_ALL + "classes",
    SELECT_ALL + Keys.DELETE + "classes",
    Keys.BACKSPACE * 5 + "classes",
    Keys.BACKSPACE * 4 + "lasses",
    Keys.ESCAPE + Keys.TAB + Keys.SHIFT + Keys.TAB + Keys.NULL + "classes",
  ],
  ids=["overwritten", "deleted", "erased", "partly erased", "cleared and left"],
)
def test_back_gives_the_search_that_was_replaced(suite, browser, keys):
  page = suite()
  page.find("#search").send_keys("cubes")
  page.press(keys)
  assert page.tests == ["classes"]
  browser.back()
  assert page.find("#search").get_property("value") == "cubes" and page.tests == ["cubes"]
  browser.back()
  assert len(page.tests) == 30
  browser.forward()
  browser.forward()
  assert page.tests == ["classes"]


def test_a_search_that_was_entered_is_kept_when_it_is_narrowed(suite, browser):
  page = suite()
  page.find("#search").send_keys("test_01", Keys.ENTER, "5 crash")
  assert page.tests == ["test_015"]
  browser.back()
  assert len(page.tests) == 10


def test_the_focus_outlives_what_had_it(suite, browser):
  page = suite(count=101)
  page.find("#next").send_keys(Keys.ENTER)
  assert page.texts(":focus") == ["Previous"]
  page.find(".link, tr.test button").send_keys(Keys.ENTER, Keys.TAB)
  assert page.texts(":focus") == ["Link to this test"]
  page.press(Keys.ENTER)
  assert page.texts(":focus") == page.tests == ["test_098"]
  page.find("#all").send_keys(Keys.ENTER)
  assert page.texts(":focus") == ["classes"]


class Twice(tf.Module):
  @tf.function(input_signature=[tf.TensorSpec([2, 224, 224, 3])])
  def twice_the_brightness_of_a_batch(self, x):
    return x + x


def test_times_are_in_view_on_a_phone(browser, tmp_path):
  def calls(module):
    module.twice_the_brightness_of_a_batch(tf.ones([2, 224, 224, 3]))

  report = compare(Twice, calls, "tf", benchmark=True)
  document.write(tmp_path / "page.html", [entries.of_report(report, 1.0)])
  page = Page(browser, (tmp_path / "page.html").as_uri(), width=390)
  boxes = page.boxes(".timings td")
  assert len(boxes) == 10 and all(0 < box["left"] < box["right"] <= 390 for box in boxes)
  labels = page.each(".timings td", "getComputedStyle(node, '::before').content")
  assert labels[2:5] == ['"Median"', '"Spread (IQR)"', '"Time / reference"']
