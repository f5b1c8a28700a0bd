"""`docs/reference.md` has all that the code has, and nothing else."""

import pathlib
import re
import runpy
import signal

from pyiree_tf_support.cli import main
from pyiree_tf_support.diagnosis.result import FAILING, Verdict
from pyiree_tf_support.engine.pass_rule import requirements
from pyiree_tf_support.engine.tasks import kinds
from pyiree_tf_support.reports.answer import Severity
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.usage.commands import COMMANDS
from pyiree_tf_support.values import metrics

DOCS = pathlib.Path(__file__).parent.parent / "docs"
PAGE = (DOCS / "reference.md").read_text()


def section(heading, level="##"):
  return re.search(rf"^{level} {heading}\n(.*?)(?=^##? |^{level} |\Z)", PAGE, re.M | re.S)[1]


def rows(heading):
  """Returns the other cells of each row of a section's tables, by the name in its first."""
  found = re.findall(r"^\| (?:`(\w+)`|(\d+)) \| (.*) \|$", section(heading), re.M)
  by_name = {name or number: cells.split(" | ") for name, number, cells in found}
  assert len(by_name) == len(found)
  return by_name


def test_the_generated_part_is_up_to_date():
  generator = runpy.run_path(str(DOCS / "generate_api.py"))
  assert generator["reference"]() == PAGE, "Run docs/generate_api.py"


def test_it_has_each_option_of_each_command_and_each_flag():
  options = set()
  for command in COMMANDS:
    taken = {name for name in main.parser_of(command)._option_string_actions if name[1] == "-"}
    taken.remove("--help")
    listed = section(command, "###").partition("- Options:")[2]
    assert set(re.findall(r"--\w+", listed)) == taken, command
    options |= taken
  described = set(re.findall(r"^\| (?:`-\w [^`]*`, )?`(--\w+)", section("Options"), re.M))
  of_tests = {f"--{name}" for name in flags.FLAGS if f"--no{name}" not in options}
  assert described == options | of_tests


def test_it_has_each_metric_with_its_direction_and_its_task():
  tasks = {name: task for task in kinds.NAMES for name in kinds.class_of(task).metrics}
  listed = rows("Metrics")
  assert set(listed) == {*metrics.NAMES, *tasks}
  directions = kinds.directions([kinds.parse(task)[0] for task in kinds.NAMES])
  for name, (better, when, _) in listed.items():
    (requirement,) = requirements.parse({name: 1}, own_metrics=(), of_tasks=directions)
    assert better == ("Lower" if requirement.is_upper else "Higher"), name
    assert name in metrics.NAMES or when.startswith(f"`{tasks[name]}`"), name


def test_it_has_each_status_verdict_and_severity():
  assert set(rows("Statuses")) == set(Status)
  assert list(rows("Severities")) == list(Severity)
  verdicts = rows("Verdicts")
  assert list(verdicts) == list(Verdict)
  never_pass = {name for name, (can_pass, _) in verdicts.items() if can_pass == "No"}
  assert never_pass == {*FAILING, Verdict.UNSUPPORTED}


def test_it_has_each_exit_code():
  by_signal = [main._SIGNALLED + number for number in (signal.SIGINT, signal.SIGPIPE)]
  codes = [main._PASSED, main._FAILED, main._BAD_USE, *by_signal]
  assert [int(code) for code in rows("Exit codes")] == codes
