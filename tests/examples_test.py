"""Each example, copied elsewhere, does what its README says.

After a change of wording, this writes the new output into the READMEs. Then reread their prose.

  PYIREE_TF_REFRESH=1 ./run pytest tests/examples_test.py
"""

import os
import re
from xml.etree import ElementTree

import pytest

from pyiree_tf_support.reports.page import document, entries
from tests import example_runs
from tests.example_runs import EXAMPLES, NAMES


def checked_run(name, scratch):
  run = example_runs.run(name, scratch)
  if os.environ.get("PYIREE_TF_REFRESH") == "1":
    run.write_into_readme()
  run.check_against_readme()
  return run


@pytest.mark.parametrize("name", [name for name in NAMES if name != "ci_job"])
def test_it_prints_what_its_readme_shows(name, tmp_path):
  run = checked_run(name, tmp_path)
  added = set(os.listdir(run.folder)) - set(os.listdir(EXAMPLES / name))
  assert added <= {"out", "__pycache__"}  # Git ignores these.


def test_the_ci_job_leaves_what_its_workflow_keeps(tmp_path):
  run = checked_run("ci_job", tmp_path)
  workflow = (run.folder / "workflow.yml").read_text()
  command = example_runs.block("sh", "ci_job")[1].partition("#")[0].strip()
  assert f"- run: {command}\n" in workflow
  summary = run.folder / re.search(r"(\S+) >>\"\$GITHUB_STEP_SUMMARY", workflow)[1]
  assert example_runs.MACHINE.sub("on <your machine>.", summary.read_text()) == run.printed

  kept = run.folder / re.search(r"path: (\S+)", workflow)[1]
  assert entries.result_of(document.read(kept / "report.html")) == "failed"
  cases = ElementTree.parse(kept / "junit.xml").iter("testcase")
  failures = {case.get("name"): case.findtext("failure") for case in cases}
  assert failures.keys() == {"test_phone", "test_watch"}
  assert failures["test_phone"] is None and "watch.tflite fails" in failures["test_watch"]


def test_the_index_lists_each_folder():
  listed = re.findall(r"\]\((\w+)/README.md\)", (EXAMPLES / "README.md").read_text())
  folders = {script.parent.name for script in EXAMPLES.glob("*/*.py")}
  assert sorted(listed) == sorted(folders) == NAMES


@pytest.mark.parametrize(
  ("shown", "near", "far"),
  [
    ("accuracy 98.7%", "accuracy 94.0%", "accuracy 93.0%"),
    ("SNR -1.2 dB", "SNR 3.0 dB", "SNR 4.0 dB"),
    ("mAP 0.657", "mAP 0.6", "mAP 0.4"),
    ("drop 0.01", "drop -0.01", "drop 0.04"),
    ("of 2,320 bytes", "of 2,496 bytes", "of 3,320 bytes"),
  ],
)
def test_a_figure_may_move_only_a_little(shown, near, far):
  assert example_runs.wording(shown) == example_runs.wording(near) == example_runs.wording(far)
  assert not example_runs.moved_figures(near, shown) and example_runs.moved_figures(far, shown)


@pytest.mark.parametrize("other", ["int8.tflite fails: 3%", "int4.tflite passes: 3%"])
def test_the_wording_may_not_change(other):
  assert example_runs.wording(other) != example_runs.wording("int8.tflite passes: 3%")
