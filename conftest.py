"""Which tests run: the three tiers of CONTRIBUTING.md, and no skip where every tool is there."""

import gc
import os

import pytest

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

# These are users' programs, which `tests/examples_test.py` runs by their own commands.
collect_ignore = ["examples"]

# The files that a plain `pytest` leaves to CI, since they start many processes or compile much.
CI_TIER = (
  "e2e/found_bugs_test.py",
  "e2e/layers/",
  "e2e/math/",
  "e2e/range_fill_linspace_test.py",
  "e2e/training_test.py",
  "e2e/transformer_test.py",
  "e2e/vision_test.py",
  "tests/backends/cache_test.py",
  "tests/backends/changes_test.py",
  "tests/backends/converters_test.py",
  "tests/backends/divergences_test.py",
  "tests/backends/forecast_test.py",
  "tests/backends/gpu_test.py",
  "tests/backends/half_precision_test.py",
  "tests/backends/launchers_test.py",
  "tests/backends/micro_test.py",
  "tests/backends/models_test.py",
  "tests/backends/prebuilt_test.py",
  "tests/backends/reference_test.py",
  "tests/backends/releases_test.py",
  "tests/backends/routes_test.py",
  "tests/backends/saved_models_test.py",
  "tests/bazel/",
  "tests/cli/first_try_test.py",
  "tests/cli/install_test.py",
  "tests/cli/jobs_test.py",
  "tests/cli/light_install_test.py",
  "tests/cli/manual_test.py",
  "tests/cli/other_machines_test.py",
  "tests/diagnosis/allowance_test.py",
  "tests/diagnosis/divergences_test.py",
  "tests/diagnosis/quantization_test.py",
  "tests/diagnosis/refusal_test.py",
  "tests/diagnosis/reproducer_test.py",
  "tests/diagnosis/tipping_test.py",
  "tests/diagnosis/unspecified_results_test.py",
  "tests/diagnosis/verdict_test.py",
  "tests/diagnosis/weights_test.py",
  "tests/docs_test.py::test_example",
  "tests/engine/benchmark_test.py",
  "tests/engine/other_runtimes_test.py",
  "tests/engine/reruns_test.py",
  "tests/examples_test.py",
  "tests/hunting/hunt_test.py",
  "tests/op_dumps/",
  "tests/reports/hunt_page_test.py",
  "tests/reports/keyboard_test.py",
  "tests/reports/merging_test.py",
  "tests/reports/page_test.py",
  "tests/reports/samples_page_test.py",
  "tests/reports/validations_page_test.py",
  "tests/testing/function_tracing_test.py",
  "tests/testing/pytest_plugin_test.py",
  "tests/testing/runners_test.py",
)


def pytest_collection_modifyitems(config, items):
  if os.environ.get("PYIREE_TF_SLOW") == "1":
    return
  were_named = config.args_source == pytest.Config.ArgsSource.ARGS
  is_quick = not were_named and os.environ.get("PYIREE_TF_CI") != "1"
  chosen, left_out = [], []
  for item in items:
    if item.get_closest_marker("slow") or is_quick and item.nodeid.startswith(CI_TIER):
      left_out.append(item)
    else:
      chosen.append(item)
  config.hook.pytest_deselected(items=left_out)
  items[:] = chosen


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
