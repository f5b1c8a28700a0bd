"""In CI every tool is installed, so a skipped test means that something went untested."""

import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
  return _forbid_skip((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
  return _forbid_skip((yield))


def _forbid_skip(report):
  if report.skipped and os.environ.get("PYIREE_TF_FORBID_SKIPS"):
    report.outcome = "failed"
    report.longrepr = f"Skipped where no skip is allowed: {report.longrepr}"
  return report
