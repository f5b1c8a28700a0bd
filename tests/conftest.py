import os
from pathlib import Path

import pytest
from absl import flags

import pyiree_tf_support.support.flags  # noqa: F401
from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.backends.workers import parsing_worker
from pyiree_tf_support.engine.validation.whole_validation import WholeValidation
from pyiree_tf_support.support.run import RUN
from tests import screens


@pytest.fixture(autouse=True)
def artifacts(tmp_path_factory):
  """Gives each test an artifacts folder of its own."""
  folder, flag = tmp_path_factory.mktemp("artifacts"), flags.FLAGS["artifacts_dir"]
  before, flag.value = flag.value, str(folder)
  yield folder
  flag.value = before


@pytest.fixture(autouse=True, scope="module")
def own_runtimes():
  """Keeps the runtimes that one file's tests register from those of the next."""
  yield
  RUN.part(runtime_registry._Runtimes).clear()


@pytest.fixture(autouse=True, scope="session")
def every_summary_fits():
  """Holds each validation that any test runs to the limits of its summary."""
  run = WholeValidation.run

  def run_and_check(self):
    report = run(self)
    screens.check_report(report)
    return report

  with pytest.MonkeyPatch.context() as patch:
    patch.setattr(WholeValidation, "run", run_and_check)
    yield


@pytest.fixture(autouse=True, scope="session")
def without_scipy():
  """It is here only for a data set, and Keras would spend a quarter of each start importing it."""
  with pytest.MonkeyPatch.context() as patch:
    prepend = os.pathsep if os.environ.get("PYTHONPATH") else None
    patch.setenv("PYTHONPATH", str(Path(__file__).with_name("without_scipy")), prepend)
    yield


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
  """These tests break backends on purpose. In the run's summary that would look like a fault."""
  report = yield
  vars(report).pop("pyiree_tf_results", None)
  return report


@pytest.fixture(scope="session")
def small(tmp_path_factory):
  """The folder of `tests/small_files.py`, which is shared. No test may write to it."""
  from tests import small_files

  return small_files.made_in(tmp_path_factory.mktemp("small"))


@pytest.fixture
def gpu_driver(monkeypatch):
  """Gives LiteRT's GPU accelerator the lavapipe that `.ci/run` installs, for one test."""
  drivers = sorted(Path(__file__).parent.parent.glob(".mesa-env/share/vulkan/icd.d/lvp_icd*.json"))
  if not drivers:
    pytest.skip("There is no .mesa-env, which .ci/run makes.")
  monkeypatch.delenv("VK_DRIVER_FILES", raising=False)
  monkeypatch.setenv("VK_ICD_FILENAMES", str(drivers[0]))
  parsing_worker.start().stop()  # It examines files on the GPU, and keeps its first driver.
