"""Gives pytest the library's flags, and ends its run with a table of statuses by backend.

pytest loads this in every run, of any project, so it imports little and leaves other tests alone.
"""

import argparse
import contextlib
import json
import os
import sys
from collections.abc import Generator
from typing import TYPE_CHECKING, Any

import pytest
from absl import flags as absl_flags

from pyiree_tf_support.testing import flags

if TYPE_CHECKING:
  from pyiree_tf_support.reports.outcome import Report

_RUN_LOG = "pyiree_tf_support.testing.run_log"
_DEST = "pyiree_tf_{}"


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(parser: Any, args: list[str]) -> Generator[None, Any, Any]:
  """Adds the options last, so that a project's own `--seed` or `--report` stays its own."""
  try:
    return (yield)
  finally:
    group = parser.getgroup("pyiree_tf_support", "comparing backends (pyiree_tf_support)")
    for name in flags.NAMES:
      with contextlib.suppress(argparse.ArgumentError, ValueError):
        _add_option(group, absl_flags.FLAGS[name], args)


def _add_option(group: Any, flag: absl_flags.Flag, args: list[str]) -> None:
  option, dest, help_text = f"--{flag.name}", _DEST.format(flag.name), flag.help.replace("%", "%%")
  if not flag.boolean:
    group.addoption(option, dest=dest, action="append", metavar="VALUE", help=help_text)
    return
  group.addoption(option, dest=dest, action="append_const", const="true", help=help_text)
  group.addoption(f"--no{flag.name}", dest=dest, action="append_const", const="false")
  # absl also takes `--flag=false`, but an optional value in argparse would swallow the next path.
  with_value = f"{option}:value"
  group.addoption(with_value, dest=dest, action="append", help=argparse.SUPPRESS)
  args[:] = [a.replace(option, with_value, 1) if a.startswith(f"{option}=") else a for a in args]


def pytest_configure(config: Any) -> None:
  given = {name: config.getoption(_DEST.format(name), None) or () for name in flags.NAMES}
  try:
    for name, values in given.items():
      for value in values:
        absl_flags.FLAGS[name].parse(value)
    flags.current_settings()
  except (absl_flags.Error, ValueError) as error:
    raise pytest.UsageError(str(error)) from None
  config.pluginmanager.register(_Run(config))


class _Run:
  """Carries results on pytest's own reports, which pytest-xdist sends back from its workers."""

  def __init__(self, config: Any) -> None:
    self._unreported: list[Report] = []
    self._labels: list[tuple[str, str]] = []
    self._messages: list[str] = []
    self._worker_ids: list[str] = []
    self._timeline = flags.value("timeline")
    if self._timeline and hasattr(config, "workerinput"):
      absl_flags.FLAGS["timeline"].value = f"{self._timeline}.{config.workerinput['workerid']}"

  @pytest.hookimpl(tryfirst=True)
  def pytest_runtest_setup(self) -> None:
    run_log = sys.modules.get(_RUN_LOG)
    if run_log and self._unreported.append not in run_log.listeners:
      run_log.listeners.append(self._unreported.append)
      # As under absl's own runner: `create_tempdir` and a test file's own flags need it.
      absl_flags.FLAGS.mark_as_parsed()

  @pytest.hookimpl(wrapper=True)
  def pytest_runtest_makereport(self) -> Generator[None, Any, Any]:
    test_report = yield
    if self._unreported:
      test_report.pyiree_tf_results = [_describe(report) for report in self._unreported]
      self._unreported.clear()
    return test_report

  def pytest_runtest_logreport(self, report: Any) -> None:
    for labels, messages in getattr(report, "pyiree_tf_results", ()):
      self._labels += labels
      self._messages += messages

  @pytest.hookimpl(optionalhook=True)
  def pytest_testnodeready(self, node: Any) -> None:
    self._worker_ids.append(node.gateway.id)

  def pytest_sessionfinish(self) -> None:
    if run_log := sys.modules.get(_RUN_LOG):
      run_log.finish()  # A worker must have written its files before it says that it has finished.
      with contextlib.suppress(ValueError):
        run_log.listeners.remove(self._unreported.append)
    if self._timeline and self._worker_ids:
      _merge_timelines([f"{self._timeline}.{each}" for each in self._worker_ids], self._timeline)

  def pytest_terminal_summary(self, terminalreporter: Any) -> None:
    if not self._labels:
      return
    from pyiree_tf_support.reports import text

    terminalreporter.section("comparisons by backend")
    for message in self._messages:
      terminalreporter.line(message)
    terminalreporter.line(text.format_summary(self._labels))
    if self._worker_ids and flags.value("report"):
      terminalreporter.line(f"Report: {os.path.abspath(flags.value('report'))}")


def _describe(report: "Report") -> tuple[list[tuple[str, str]], list[str]]:
  """Returns each backend's label, and what pytest would hide with a passing test's output."""
  from pyiree_tf_support.reports import text

  labels = [(outcome.backend_id, text.summary_label(outcome)) for outcome in report.values()]
  messages = [f"Warning in {report.test}: {warning}" for warning in report.warnings if report]
  if report.reference.timings:
    messages.append(f"Times of {report.test}:\n{text.format_timings(report)}")
  return labels, messages


def _merge_timelines(parts: list[str], path: str) -> None:
  from pyiree_tf_support.traces import timeline

  events = []
  for part in filter(os.path.exists, parts):
    with open(part, encoding="utf-8") as file:
      events += json.load(file)["traceEvents"]
    os.unlink(part)
  timeline.write_events(events, path)
