"""Which tests run. In CI every tool is installed, so a skip means that something went untested."""

import gc
import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")


def pytest_collection_modifyitems(config, items):
  if os.environ.get("PYIREE_TF_SLOW") != "1":
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
    items[:] = [item for item in items if not item.get_closest_marker("slow")]


def pytest_collection_finish():
  gc.freeze()  # Or each collection of garbage would walk all of TensorFlow.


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
