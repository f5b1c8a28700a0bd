"""The page's view of validations, in real Chromium."""

import copy
import dataclasses
import json
import shutil
import time
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from pyiree_tf_support.cli.main import main
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.answer import Answer, Severity
from pyiree_tf_support.reports.page import document, entries
from tests.reports import validated_files
from tests.reports.pages import Page

SAMPLES = Path(__file__).parent.parent / "samples"
SOUND = ["gestures_float32.tflite", "gestures_float16.tflite"]
LOSSY, STALE, CLIPPED = "gestures_int8.tflite", "gestures_last_week.tflite", "totals_int8.tflite"
FILES = [*SOUND, LOSSY, STALE, "totals.tflite", CLIPPED]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
  """Two real validations, which have added to one page."""
  folder = tmp_path_factory.mktemp("validations")
  run_log.current().close()
  assert validated_files.validate_gestures(folder) == validated_files.validate_totals(folder) == 1
  return folder


@pytest.fixture
def visit(browser, folder):
  yield lambda **screen: Page(browser, (folder / "page.html").as_uri(), **screen)
  assert browser.get_log("browser") == []


@pytest.fixture
def show(browser, tmp_path):
  def show(*reports, **screen):
    document.write(tmp_path / "page.html", [entries.of_report(r, time.time()) for r in reports])
    return Page(browser, (tmp_path / "page.html").as_uri(), **screen)

  yield show
  assert browser.get_log("browser") == []


def stored(folder, model):
  (path,) = (folder / "out" / model).rglob("*.result.json")
  return results.load(path)


def files(page):
  return page.texts("tr.file button")


def open_row(page, name):
  page.browser.find_element("xpath", f"//tr[th/button[.='{name}']]").click()


def largest_share(outcome):
  return max(outcome.diagnosis.layers, key=lambda row: row["share_of_loss"] or 0)


def table(page, kind):
  return page.each(f"table.{kind} tr", "[...node.cells].map((cell) => cell.textContent)")


@pytest.mark.parametrize("width", [390, 1280])
def test_each_file_has_a_row_with_its_verdict_size_and_accuracy(visit, folder, width):
  page, report = visit(width=width), stored(folder, "gestures")
  assert files(page) == FILES and page.texts("tr.details") == [] and page.width <= width
  assert page.texts("tr.source h2") == ["gestures", "totals"]
  assert page.texts("tr.file .runtime") == ["cpu"] * 6
  assert page.texts("tr.file .badge :last-child")[:4] == [o.answer.label for o in report.values()]
  assert page.texts("tr.file .size")[2] == f"{(folder / LOSSY).stat().st_size / 1000:.1f} kB"
  accuracy = report[LOSSY].metrics["output"]["accuracy"]
  assert page.texts(".key-figure:first-child")[2] == f"accuracy {accuracy:.1%} source 96.0%"
  assert all(0 < box["right"] <= width for box in page.boxes(".badge, .size, .key-figure"))
  heights = [box["height"] for box in page.boxes("tr.file button")]
  assert max(heights) < 1.5 * min(heights)  # No name takes a second line.
  assert not page.find("#tests").is_displayed()


def test_files_are_what_is_counted(visit, folder, tmp_path, capsys):
  page = visit()
  assert page.find("h1").text == "Validation report: 3 failed, 3 passed"
  assert page.texts("select option:first-child") == ["All files", "All runtimes", "Any status"]
  assert page.texts(".tally .badge") == ["✕1 broken", "▼2 not good enough", "✓3 passed"]
  capsys.readouterr()
  assert main(["report", str(folder / "out"), "-o", str(tmp_path / "all.html"), "--json"]) == 1
  assert json.loads(capsys.readouterr().out)["tests"] == {"failed": 3, "passed": 3, "skipped": 0}


@pytest.mark.parametrize("width", [390, 1280])
def test_the_costliest_layer_stands_out_with_its_share(visit, folder, width):
  page, row = visit(width=width), largest_share(stored(folder, "gestures")[LOSSY])
  open_row(page, LOSSY)
  share = f"{row['share_of_loss']:.0%}"
  assert row["layer"] == "Dense 'bottleneck'"
  assert page.texts("svg.layers .label") == [f"Dense 'bottleneck': {share}"]
  assert page.texts(".culprits .percent")[0] == page.texts("svg.layers .percent")[0] == share
  assert page.texts(".culprits .name")[:2] == ["Dense 'bottleneck'", "Dense 'block_1'"]
  first, second, *_ = page.boxes("svg.layers .share")
  assert first["height"] > 1.5 * second["height"] > 0
  assert len(set(page.colours("svg.layers .share", "fill")[:2])) == 2
  assert_no_label_is_cut_off(page)
  page.each("details", "node.open = true")
  assert page.width <= width


def assert_no_label_is_cut_off(page):
  (chart,) = page.boxes("svg.layers")
  for box in page.boxes("svg.layers text"):
    assert chart["left"] <= box["left"] and box["right"] <= chart["right"]
    assert chart["top"] <= box["top"] and box["bottom"] <= chart["bottom"]


@pytest.mark.parametrize("place", [0, 150, 299])
def test_a_long_name_among_many_ops_is_whole_on_a_phone(show, folder, place):
  report = stored(folder, "gestures")
  found, name = report[LOSSY].diagnosis, "model/encoder_stage_3/" * 5 + "W" * 60
  rows = [{**found.layers[0], "share_of_loss": None, "finding": None}] * 300
  rows[place] = {**largest_share(report[LOSSY]), "layer": name, "share_of_loss": 1.0}
  report[LOSSY].diagnosis = dataclasses.replace(found, layers=tuple(rows))
  page = show(report, width=390)
  open_row(page, LOSSY)
  assert page.texts("svg.layers .label") == [f"{name}: 100%"] and page.width <= 390
  assert_no_label_is_cut_off(page)


def test_the_keyboard_alone_copies_the_advice_and_reads_the_chart(visit, folder):
  def tab_to(selector, text=""):
    for _ in range(25):
      page.press(Keys.TAB)
      if any(text in each for each in page.texts(f"{selector}:focus")):
        return
    pytest.fail(f"{selector} takes no focus")

  page, outcome = visit(), stored(folder, "gestures")[LOSSY]
  tab_to("tr.file button", LOSSY)
  page.press(Keys.ENTER)
  assert page.find(".headline").text == outcome.answer.headline
  assert not page.find(".message").is_displayed()
  tab_to(".advice .copy")
  page.press(Keys.ENTER)
  tab_to("svg.layers")
  assert "Dense 'bottleneck'" in page.find("svg.layers").accessible_name
  assert page.find(".readout").aria_role == "status"
  for key, layer in [
    (Keys.ENTER, "Dense 'block_1' (FULLY_CONNECTED): share of loss "),
    (Keys.RIGHT, "Dense 'block_2'"),
    (Keys.HOME, f"Op 1 of {len(outcome.diagnosis.layers)}, input"),
    (Keys.END, "Dense 'head'"),
  ]:
    page.press(key)
    assert layer in page.find(".readout").text
  page.browser.execute_script("document.body.append(document.createElement('textarea'))")
  page.find("body > textarea").send_keys(Keys.CONTROL, "v")
  assert "converter" in outcome.answer.code
  assert page.find("body > textarea").get_property("value") == outcome.answer.code


def test_the_message_names_the_largest_share_though_an_earlier_range_is_off(visit, folder):
  page, outcome = visit(), stored(folder, "totals")[CLIPPED]
  row = largest_share(outcome)
  assert (outcome.diagnosis.layer, row["layer"]) == ("Dense 'pairs'", "Dense 'total'")
  open_row(page, CLIPPED)
  assert f"{row['share_of_loss']:.0%}  layer Dense 'total'" in page.texts(".message")[0]
  assert "'total'" in page.find(".answer").text and "will not help" not in page.texts(".message")[0]
  assert page.texts(".culprits .name") == ["Dense 'total'", "Dense 'pairs'"]


def test_a_file_that_passes_has_its_shares_too(folder):
  outcome = stored(folder, "gestures")["gestures_float16.tflite"]
  assert outcome and largest_share(outcome)["share_of_loss"] > 0.1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_a_wrong_model_looks_graver_than_loss(visit, scheme):
  page = visit(scheme=scheme)
  assert page.texts("tr.file .sign")[1:4] == ["✓", "▼", "✕"]
  assert len(set(page.colours("tr.file .badge", "backgroundColor")[1:4])) == 3
  bars = page.each("tr.file", "getComputedStyle(node).boxShadow")
  assert [name for name, bar in zip(FILES, bars, strict=True) if bar != "none"] == [STALE]


@pytest.mark.parametrize("verdict", ["different_model", "fault", "overflow"])
def test_so_it_does_among_the_tests_of_a_suite(show, make_report, verdict):
  mild, grave = make_report("a", cpu="mismatch"), make_report("b", cpu="mismatch")
  mild["cpu"].diagnosis, grave["cpu"].diagnosis = Diagnosis("rounding"), Diagnosis(verdict)
  page = show(mild, grave)
  assert page.tests == ["b", "a"]
  signs = page.each("tr.test td .tag", "getComputedStyle(node, '::before').content")
  assert "✕" in signs[0] and signs[1] == "none"
  assert len(set(page.colours("tr.test td", "backgroundColor"))) == 2


def test_classes_confusions_and_intervals(visit, folder):
  page, outcome = visit(), stored(folder, "gestures")[LOSSY]
  open_row(page, LOSSY)
  worst, confusion = (outcome.classes["output"][key][0] for key in ("rows", "confusions"))
  scores = [f"{worst[key]:.1%}" for key in ("score", "reference")]
  assert table(page, "classes")[1] == [worst["name"], str(worst["count"]), *scores]
  assert table(page, "confusions")[1] == [str(value) for value in confusion.values()]
  interval = outcome.intervals["output"]["accuracy_drop"]
  assert page.texts(".all-metrics .name")[:2] == ["accuracy", "accuracy_drop"]
  of_accuracy, of_drop = page.texts(".all-metrics small")
  assert of_accuracy.startswith("source 96.0%, 95% interval ")
  assert of_drop == f"95% interval {interval['low']:.1%} to {interval['high']:.1%}"
  assert "cpu (ai-edge-litert" in page.find(".vouches").text


def test_steps_changes_and_a_runtimes_figures(show, folder):
  report = stored(folder, "totals")
  outcome = report[CLIPPED]
  outcome.steps = {"f/y": [{"step": n, "samples": 2, "snr_db": 40.0 - n} for n in range(1, 31)]}
  overall = {"label": None, "reference_accuracy": 0.9, "accuracy": 0.5, "has_dropped": True}
  changed = {"sample": "#3", "label": "cat", "before": "cat", "after": "dog"}
  overall |= {"now_wrong": 4, "now_right": 0}
  changes = {"overall": overall, "classes": [], "now_wrong": [changed], "now_right": []}
  outcome.changes = {"output": changes}
  outcome.runtime_figures = [{"arena_bytes": 2048, "ops": ["ADD", "MUL"]}]
  page = show(report, width=390)
  open_row(page, CLIPPED)
  assert table(page, "changes")[1] == ["all (dropped)", "90.0%", "50.0%", "4", "0"]
  assert table(page, "changed")[1:] == [["#3", "cat", "cat", "dog"]]
  assert table(page, "of-runtime")[1:] == [["arena bytes", "2,048"], ["ops", "ADD\nMUL"]]
  last = page.find(".steps tbody tr:last-child")
  assert not last.is_displayed()
  page.find(".more").click()
  assert last.text.split() == ["30", "2", "10.0", "dB"] and page.width <= 390


def test_search_filters_and_links_work_on_files_and_tests_together(show, folder, make_report):
  suite = [make_report("wrong", tflite="mismatch"), make_report("right", tflite="match")]
  page = show(stored(folder, "gestures"), stored(folder, "totals"), *suite)
  assert "4 failed, 4 passed" in page.find("h1").text
  assert page.texts("tr.test td") == ["mismatch cause unknown", "match"]
  page.choose("verdict", "passed")
  assert (files(page), page.tests) == ([*SOUND, "totals.tflite"], ["right"])
  page.choose("backend", "tflite")
  assert (files(page), page.tests) == ([], ["right"])
  page.find("#all").click()
  page.find("#search").send_keys("_int8")
  assert (files(page), page.tests) == ([LOSSY, CLIPPED], [])
  open_row(page, CLIPPED)
  page.browser.refresh()
  assert len(page.texts("tr.details")) == 1
  page = Page(page.browser, page.find(".link").get_property("href"))
  assert files(page) == [CLIPPED] and len(page.texts("tr.details")) == 1


def test_a_file_has_a_row_on_each_runtime(show, folder):
  report = stored(folder, "totals")
  other = copy.deepcopy(report[CLIPPED])
  other.backend_id, other.vouches_for["runtime"] = f"{CLIPPED}@micro", "micro"
  report.outcomes[other.backend_id] = other
  page = show(report)
  assert files(page)[1:] == [CLIPPED] * 2 and page.texts(".runtime")[1:] == ["cpu", "micro"]
  page.choose("backend", "micro")
  assert page.texts(".runtime") == ["micro"]


def test_no_file_passes_if_the_validation_itself_fails(show, folder, tmp_path):
  report = stored(folder, "totals")
  report.problems = ["Nothing was compared."]
  page = show(report)
  assert page.texts("tr.file .badge")[0] == "?not judged" and page.texts(".badge.pass") == []
  assert page.texts(".reason") == report.problems and "2 failed" in page.find("h1").text
  assert entries.results_of(document.read(tmp_path / "page.html")) == ["failed", "failed"]


def test_names_and_advice_stay_text(show, folder):
  odd = "</script><img src=x onerror=\"document.title='ran'\"> & ${style} 'ü'"
  report = stored(folder, "gestures")
  outcome = report[LOSSY]
  report.module = report.dataset = outcome.backend_id = odd
  report.outcomes = {odd: outcome}
  outcome.answer = Answer(odd, Severity.FAIL, odd, [odd], [odd], odd, warnings=[odd])
  outcome.classes["output"]["rows"][0]["name"] = largest_share(outcome)["layer"] = odd
  page = show(report)
  for selector in ("tr.file button", "tr.source h2", ".headline", ".code", ".culprits .name"):
    assert page.texts(selector)[0] == odd
  assert table(page, "classes")[1][0] == odd and page.texts("img") == []


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_and_code_wrap_and_a_name_mirrors_nothing(show, folder, width):
  report = stored(folder, "gestures")
  outcome = report[LOSSY]
  outcome.backend_id = f"\u202e{'W' * 120}.tflite"
  outcome.answer = dataclasses.replace(outcome.answer, headline=f"{outcome.backend_id} fails.")
  report.outcomes = {outcome.backend_id: outcome}
  page = show(report, width=width)
  (name,), (cell,) = page.boxes("tr.file button"), page.boxes("tr.file th")
  assert name["right"] <= cell["right"] and page.width <= width
  assert page.each(".code", "node.scrollWidth <= node.clientWidth") == [True]
  assert page.texts(".headline")[0].startswith("\\u202eW")


def validate_against_the_float_file(folder, file, path):
  words = [folder / SOUND[0], file, f"--dataset={folder / 'test_set.npz'}", "--labels=labels"]
  flags = [f"--artifacts_dir={path.parent / 'out'}", f"--report={path}", "--nodiagnose"]
  return main(["validate", *map(str, words), *flags])


def test_files_of_one_name_from_two_runs_show_their_folders(browser, folder, tmp_path):
  for name, file, exit_code in (("nightly", STALE, 1), ("release", SOUND[1], 0)):
    (tmp_path / name).mkdir()
    copied = shutil.copy(folder / file, tmp_path / name / "model.tflite")
    assert validate_against_the_float_file(folder, copied, tmp_path / "page.html") == exit_code
  page = Page(browser, (tmp_path / "page.html").as_uri())
  assert [Path(name).parent.name for name in files(page)] == ["nightly", "release"]
  assert len(page.texts("tr.source")) == 2 and "1 failed, 1 passed" in page.find("h1").text


def test_a_file_that_is_now_damaged_does_not_leave_a_page_that_passes(browser, folder, tmp_path):
  file, content = tmp_path / "model.tflite", (folder / SOUND[1]).read_bytes()
  for written, exit_code in ((content, 0), (content[:900], 2), (content, 0)):
    file.write_bytes(written)
    assert validate_against_the_float_file(folder, file, tmp_path / "page.html") == exit_code
    page = Page(browser, (tmp_path / "page.html").as_uri())
    assert page.find("h1").text.endswith("1 passed, incomplete" if exit_code else "1 passed")


def test_a_result_with_no_answer_is_shown_with_its_message(show, folder):
  report = stored(folder, "gestures")
  for outcome in report.values():
    outcome.answer = None
  page = show(report)
  assert page.texts("tr.file .sign") == ["✓", "✓", "▼", "✕"]
  open_row(page, LOSSY)
  assert "Dense 'bottleneck'" in page.find(".message").text


def test_an_earlier_releases_page_of_a_validation_is_added_to(browser, folder, tmp_path):
  path = Path(shutil.copy(SAMPLES / "page_format_1" / "validation.html", tmp_path))
  document.add(path, [entries.of_report(stored(folder, "gestures"), time.time())])
  page = Page(browser, path.as_uri())
  assert files(page) == FILES[:4] and len(page.tests) == 1
  page.each("tr.test button[aria-expanded=false]", "node.click()")
  assert page.texts("svg.layers .label") == ["Dense 'pairs': range"]
  assert CLIPPED in page.find("table.metrics").text and browser.get_log("browser") == []
