"""Real hunts on the page, in real Chromium."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
from selenium.webdriver import Keys

from benchmarks.seeded_faults import Fault, faulty
from pyiree_tf_support import module_utils
from pyiree_tf_support.backends import registry
from pyiree_tf_support.cli.main import main
from pyiree_tf_support.diagnosis.reproducers.folder import Bug
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.hunting.hunt import Hunt, HuntOptions
from pyiree_tf_support.reports.page import document, entries
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from tests.hunting.hunt_test import InProcess
from tests.reports.pages import Page

SAMPLES = Path(__file__).parent.parent / "samples"
SEED = 104  # Its program has a Tanh and a ConcatV2.
PROGRAMS = 4
TANH = Fault("Tanh", lambda right, x: right(x) + 1)
CONCAT = Fault("ConcatV2", lambda right, *inputs: right(*inputs) + 1)


class Interrupting(Progress):
  def begin(self, step, announce=True):
    if "1 bug" in step:
      raise KeyboardInterrupt


def hunt(folder, backend, progress=None, **options):
  """Hunts with `--report`, on a backend with that name or else with those faults."""
  if not isinstance(backend, str):
    registry.register_backend("npu", faulty(InProcess(), *backend), by_default=False)
    backend = "npu"
  page = str(folder / "page.html")
  settings = Settings(target_backends=(backend,), artifacts_dir=str(folder), report=page)
  options = HuntOptions(**{"programs": PROGRAMS, "seed": SEED, **options})
  with contextlib.closing(run_log.current()), contextlib.suppress(KeyboardInterrupt):
    Hunt(options, settings, progress or Progress()).run()
  return folder


def hunts_in(root):
  """Returns the artifacts folder of each of a few hunts."""
  new = hunt(root / "new", [TANH], programs=1)
  known = [new / f"hunt_{SEED}"]
  return {
    "new": new,
    "both": hunt(root / "both", [TANH, CONCAT], known=known),
    "rerun": hunt(shutil.copytree(new, root / "rerun"), [TANH], programs=1, known=known),
    "clean": hunt(root / "clean", "tf"),
    "stopped": hunt(root / "stopped", [TANH], Interrupting(), programs=99, known=known),
  }


@pytest.fixture(scope="module")
def hunts(tmp_path_factory):
  return hunts_in(tmp_path_factory.mktemp("hunts"))


@pytest.fixture
def report(browser, tmp_path):
  def report(*folders, exits, **screen):
    assert main(["report", *map(str, folders), "-o", str(tmp_path / "page.html")]) == exits
    return Page(browser, (tmp_path / "page.html").as_uri(), **screen)

  yield report
  assert browser.get_log("browser") == []


@pytest.fixture(params=["--report", "report DIR"])
def visit(request, browser, hunts, report):
  def visit(name, exits):
    if request.param == "--report":
      return Page(browser, (hunts[name] / "page.html").as_uri())
    return report(hunts[name], exits=exits)

  return visit


def red_texts(page):
  visible = "body *:not(script)"
  own = "node.checkVisibility() && !node.children.length && node.textContent"
  pairs = zip(page.each(visible, own), page.colours(visible, "color"), strict=True)
  return [text for text, (red, *others) in pairs if text and red > 2 * max(others)]


def test_a_clean_hunt_says_what_it_ran(visit):
  page = visit("clean", exits=0)
  assert page.find("h1").text == page.browser.title == "Hunt report: no bug in 4 programs"
  heading, asked, backend, time = page.find(".hunt").text.splitlines()
  assert (heading, asked) == ("hunt_104: no bug", "4 programs from seed 104")
  assert backend == "tf ran 4 programs" and time.startswith("Began ") and ", and took " in time
  assert red_texts(page) == [] and page.find("main").text == page.find("#filters").text == ""


def test_a_known_bug_is_no_failure_and_its_rerun_replaces_the_first_hunt(visit):
  page = visit("rerun", exits=0)
  assert page.find("h1").text == "Hunt report: no new bug and 1 known in 1 program"
  assert page.texts(".novelty") == ["Known"] and page.tests == ["npu: mismatch in Tanh"]
  assert "First faulty op: Tanh" in page.find(".message").text
  assert red_texts(page) == [] and "failed" not in page.find("body").text


def test_new_bugs_come_first(visit):
  page = visit("both", exits=1)
  assert page.find("h1").text == "Hunt report: 1 new bug and 1 known in 4 programs"
  assert page.tests == ["npu: mismatch in ConcatV2", "npu: mismatch in Tanh"]
  assert page.texts(".novelty") == ["New", "Known"]
  assert [text for text in red_texts(page) if text in page.tests] == page.tests[:1]
  for verdict, shown in {"known": ["Known"], "failed": ["New"]}.items():
    page.choose("verdict", verdict)
    page.choose("backend", "npu")
    assert page.texts(".novelty") == shown


def test_an_interrupted_hunt_says_so(visit):
  page = visit("stopped", exits=1)
  headline = "no new bug and 1 known in 12 programs, interrupted"
  assert page.find("h1").text == f"Hunt report: {headline}" and headline in red_texts(page)
  assert page.find(".hunt h2").text == "hunt_104: interrupted, with no new bug, 1 known so far"


def test_an_interrupted_or_shorter_hunt_replaces_no_other(hunts, report):
  assert len(report(hunts["new"], hunts["stopped"], exits=1).texts(".hunt")) == 2
  assert report(hunts["both"], hunts["rerun"], exits=1).texts(".novelty")[0] == "New"


def test_a_hunt_on_another_backend_replaces_none(hunts, report):
  page = report(hunts["new"], hunts["clean"], exits=1)
  assert page.texts(".hunt h2") == ["hunt_104: 1 new bug", "hunt_104: no bug"]


def test_a_backend_that_ran_nothing_is_no_clean_hunt(report, tmp_path):
  class TakesNothing(InProcess):
    def compile(self, unit, job):
      raise module_utils.BackendError("unsupported", "compile", "no")

  registry.register_backend("idle", TakesNothing(), by_default=False)
  page = report(hunt(tmp_path / "idle", "idle", programs=1), exits=1)
  assert page.find("h1").text.endswith("but a backend ran none")
  assert page.find(".hunt li").text.startswith("idle ran no program, and refused")


def copied_title(page):
  page.browser.find_element("xpath", "//button[.='Copy the bug report']").click()
  page.browser.execute_script("document.body.append(document.createElement('textarea'))")
  page.find("body > textarea:last-child").send_keys(Keys.CONTROL, "v")
  return page.find("body > textarea:last-child").get_property("value").splitlines()[0]


def test_a_bug_is_found_by_its_op_linked_to_and_copied(visit, browser):
  page = visit("both", exits=1)
  page.find("#search").send_keys("Sinh")
  assert page.find("#shown").text == "No bug fits these filters"
  page.find("#search").send_keys(Keys.BACKSPACE * 4, "ConcatV2")
  page = Page(browser, page.find(".link").get_property("href"))
  assert page.tests == ["npu: mismatch in ConcatV2"]
  assert copied_title(page) == "# npu: mismatch in ConcatV2"


def test_the_report_of_a_bug_of_litert_names_each_of_its_ops(report, tmp_path):
  page = report(hunt(tmp_path / "out", "tflite", programs=1, seed=111), exits=1)
  title = "# tflite: wrong values for Square + Sum + Maximum + Rsqrt + Mul"
  assert copied_title(page) == title
  (readme,) = tmp_path.glob("out/**/reproducer/README.md")
  assert readme.read_text().splitlines()[0] == title


@pytest.mark.parametrize(
  ("ops", "faulty_op", "named"),
  [
    ("ABCDEFGHA", "H", "A + B + C + D + E + F + G + H"),
    ("ABCDEFGHI", None, "A + B + C + D + E + F + G + H and 1 more"),
    ("ABCDEFGHIJ", "J", "J + A + B + C + D + E + F + G and 2 more"),
  ],
)
def test_a_long_title_keeps_the_faulty_op(ops, faulty_op, named):
  bug = Bug("npu", Settings(), [], op_types=list(ops), faulty_op_type=faulty_op)
  assert bug.title == f"npu: wrong values for {named}"


def test_a_zipped_hunt_and_the_summary(hunts, report, tmp_path, capsys):
  shutil.make_archive(str(tmp_path / "logs" / "outputs"), "zip", hunts["both"])
  page = report(tmp_path / "logs", exits=1)
  assert page.texts(".novelty") == ["New", "Known"] and page.texts(".message")
  assert capsys.readouterr().out.startswith("1 new bug and 1 known in 4 programs: ")


def test_the_findings_of_an_earlier_release_are_shown_without_their_results(report, tmp_path):
  shutil.copy(SAMPLES / "findings_format_1.json", tmp_path / "findings.json")
  page = report(tmp_path, exits=1, width=390)
  assert page.find("h1").text == "Hunt report: 2 new bugs in 48 programs"
  assert page.find(".asked").text == "48 programs from seed 0" and len(page.texts(".hunt li")) == 3
  page.each("tr.bug", "node.click()")
  assert "not found in hunt_0/007" in page.find(".details").text and page.width <= 390


def test_a_hunt_is_added_to_an_earlier_page_and_stays_there(browser, make_report, tmp_path):
  path = Path(shutil.copy(SAMPLES / "page_format_1" / "report.html", tmp_path / "page.html"))
  hunt(tmp_path, "tf", programs=1)
  document.add(path, [entries.of_report(make_report("new", tflite="match"), 1.0)])
  page = Page(browser, path.as_uri())
  assert page.find("h1").text == "Backend report: 1 failed, 1 passed; no bug in 1 program"
  assert len(page.tests) == 2 and browser.get_log("browser") == []


def test_the_hunts_of_a_stored_page_stay_when_it_is_added_to(browser, tmp_path):
  path = Path(shutil.copy(SAMPLES / "page_format_1" / "hunt.html", tmp_path))
  document.add(path, [])
  assert Page(browser, path.as_uri()).tests[0] == "tflite_int8: mismatch in MatrixDiagV3"


def test_a_copy_of_the_findings_hides_no_details(hunts, report, tmp_path):
  shutil.copy(hunts["new"] / "hunt_104" / "findings.json", tmp_path)
  page = report(hunts["new"], tmp_path, exits=1)
  assert len(page.texts(".hunt")) == len(page.texts(".message")) == 1


def test_damaged_findings_are_refused_and_another_tools_are_passed_over(hunts, tmp_path, capsys):
  run = shutil.copytree(hunts["clean"], tmp_path / "run")
  command = ["report", str(run), "-o", str(tmp_path / "page.html")]
  (run / "findings.json").write_text(json.dumps({"findings": ["a linter's"]}))
  assert main(command) == 0
  for content, phrase in {"{": "is damaged", '{"format_version": 2}': "newer release"}.items():
    (run / "hunt_104" / "findings.json").write_text(content)
    assert main(command) == 2 and phrase in capsys.readouterr().err


@pytest.mark.parametrize("width", [390, 1280])
def test_hunts_fit_the_screen_and_the_keyboard(hunts, report, width):
  page = report(*hunts.values(), exits=1, width=width)
  page.each("tr.bug:has([aria-expanded=false])", "node.click()")
  page.each("details", "node.open = true")
  assert len(page.texts(".hunt")) == 4 and page.width <= width
  assert max(box["right"] for box in page.boxes("tr.bug > *, .hunt, pre, .copy")) <= width
  assert page.hidden_stops_of_tab() == []
