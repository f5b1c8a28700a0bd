"""The page, in real Chromium."""

import os
import shlex
import time
from pathlib import Path

import pytest

from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.page import document, entries

SAMPLE = Path(__file__).parent.parent / "samples" / "results_format_1" / "polynomial.result.json"


class Page:
  def __init__(self, browser, path):
    self.browser = browser
    browser.get(path.as_uri())

  def find(self, selector):
    return self.browser.find_element("css selector", selector)

  def texts(self, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return self.browser.execute_script(script, selector)

  def choose(self, menu, value):
    self.find(f"#{menu} option[value='{value}']").click()

  @property
  def tests(self):
    return self.texts("tr.test button")


@pytest.fixture
def show(browser, tmp_path):
  def show(*reports):
    document.write(tmp_path / "page.html", [entries.of_report(r, time.time()) for r in reports])
    return Page(browser, tmp_path / "page.html")

  yield show
  assert browser.get_log("browser") == []
  assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_a_failure_opens_with_all_that_is_known_of_it(show, tmp_path, monkeypatch):
  monkeypatch.chdir(tmp_path)
  Path("model_test.py").write_text("".join(f"line {number}\n" for number in range(1, 30)))
  report = results.load(SAMPLE)
  page = show(report)
  assert page.find("h1").text == "Backend report: 1 failed, 0 passed"
  assert page.texts("tr.test td") == ["mismatch", "match"]
  assert "290 of 576 elements differ" in page.find(".message").text
  assert page.find(".diagnosis").text == "fault in Pow 'Pow' at model_test.py:13"
  assert page.find(".excerpt mark").text.split() == ["13", "line", "13"]
  assert page.find(".command").text.endswith("reproducer/run.sh")
  assert "def polynomial(module)" in page.find(".details").text
  assert len(page.texts(".heat-map rect")) == 576
  assert len(page.texts(".heat-map rect[data-grade='9']")) == 290
  heights = [page.find(f".histogram [data-count='{n}']").size["height"] for n in (290, 19, 0)]
  assert heights[0] > heights[1] > heights[2]
  page.find("tr.test button").send_keys("\n")
  assert page.texts(".details") == []

  os.utime("model_test.py", (time.time() + 1000,) * 2)  # Its lines may have moved since the run.
  assert show(report).texts(".excerpt") == []


def test_filters_and_timings(show, make_report):
  known, weak = make_report("known", cpu="match", gpu="crash"), make_report("weak", cpu="match")
  known["gpu"].known_failure = "the driver's fault"
  weak.warnings = ["zeros would have passed"]
  for outcome, median in ((weak.reference, 0.002), (weak["cpu"], 0.001)):
    outcome.timings = [{"index": 0, "call": "1. f()", "median": median, "spread": 0.0}]
  page = show(known, weak, make_report("wrong", cpu="mismatch", gpu="match"))
  assert page.tests == ["wrong", "known", "weak"]
  for verdict, tests in {
    "failed": ["wrong"],
    "passed": ["known", "weak"],
    "warned": ["weak"],
  }.items():
    page.choose("verdict", verdict)
    assert page.tests == tests
  page.find("tr.test").click()
  assert "zeros would have passed" in page.find(".details").text
  assert page.texts(".timings tr:last-child td") == [
    "1. f()",
    "cpu",
    "1.000 ms",
    "0.000 ms",
    "0.50×",
  ]
  page.choose("verdict", "")
  page.choose("backend", "gpu")
  assert page.texts("tr.test td") == ["match", "crashknown"]
  page.choose("status", "match")
  assert page.tests == ["wrong"]
  page.find("#search").send_keys("DRIVER")
  assert page.find("#shown").text == "No test fits these filters"
  page.choose("status", "")
  assert page.tests == ["known"]


def test_names_and_messages_stay_text(show, make_report):
  odd = "</script><!--<img src=x onerror=\"document.title='ran'\"> & $data ${style} 'ü' \u2028"
  report = make_report(odd, **{odd: "mismatch", "__proto__": "match"})
  report.module = report.function = report.function_source = report.function_location = odd
  report.problems = report.warnings = report[odd].details = [odd]
  report[odd].diagnosis = Diagnosis(odd, odd, odd, odd, odd, odd, (odd,))
  page = show(report)
  assert page.tests == [odd] and page.texts("tr.test td") == ["mismatch", "match"]
  assert page.texts(".message") == [f"{odd}\n  {odd}"]
  assert shlex.split(page.texts(".command")[0]) == [f"{odd}/run.sh"]
  assert page.texts("img") == [] and len(page.texts("script")) == 2


def test_five_thousand_tests_are_shown_a_page_at_a_time(show, make_report):
  backends = [f"backend_{number}" for number in range(9)]
  reports = [make_report(f"test_{n:04}", **dict.fromkeys(backends, "match")) for n in range(5000)]
  failure = results.load(SAMPLE)["iree_llvmcpu"]
  for report in reports[9::10]:
    report.outcomes["backend_3"] = failure
  page = show(*reports)
  assert page.find("h1").text.endswith("500 failed, 4500 passed")
  assert page.tests[:2] == ["test_0009", "test_0019"] and len(page.texts("*")) < 4000
  page.find("#next").click()
  assert (page.find("#shown").text, page.tests[0]) == ("101–200 of 5000", "test_1009")
  page.find("#search").send_keys("pow test_499")
  assert page.tests == ["test_4999"]


def test_a_files_layers_are_a_chart_and_a_table(show, make_report):
  def row(name, own, so_far, clipped=0.0, finding=None):
    figures = {"own_snr_db": own, "snr_db": so_far, "clipped": clipped, "finding": finding}
    return {
      "layer": name,
      "op": "ADD",
      "quantized": True,
      "share_of_loss": None,
      "range": [0, 1],
      "data_range": [0, 2],
      **figures,
    }

  report = make_report("ship", file="mismatch")
  rows = (row("first", 300, 300), row("<b>", 12, 11, 0.4, "range"), row("last", 40, 10))
  report["file"].diagnosis = Diagnosis("calibration", layers=rows)
  page = show(report)
  heights = [page.find(f".own:nth-of-type({n})").location["y"] for n in (1, 2, 3)]
  assert heights[0] <= heights[2] < heights[1]
  assert page.texts("svg.layers .label") == ["<b>: range"] and len(page.texts(".marked")) == 1
  assert page.texts("table.layers tr:nth-child(3) td")[2:] == [
    "12.0 dB",
    "11.0 dB",
    "0 to 1",
    "0 to 2",
    "40.0%",
  ]
