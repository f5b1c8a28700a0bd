"""What the two test cases named `SavedModelTestCase` share: a folder and a timeline per class."""

import inspect
import os
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tensorflow as tf
from absl.testing import absltest

from pyiree_tf_support.compat.asserted_calls import AssertedCalls
from pyiree_tf_support.engine import artifacts, run_log
from pyiree_tf_support.engine.report_builder import Test
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.timeline import Timeline


class TimedTestCase(tf.test.TestCase):
  """Writes a timeline of its compiles and calls, for Perfetto, when its last test has run.

  Attributes:
    TRACE_FILE_NAME: The timeline's file, within the system's temporary folder unless the path is
      absolute. By default, `<class>.trace.json`.
  """

  TRACE_FILE_NAME: str | None = None

  # `tf.test.TestCase` has a helper of this name, which every runner would report as a skip.
  test_session: Any = None

  _timeline: Timeline | None = None

  @classmethod
  def setUpClass(cls) -> None:
    super().setUpClass()
    run_log.current().begin(flags.current_settings())
    cls._timeline = Timeline().start()
    cls.addClassCleanup(cls._stop_timeline)  # `tearDownClass` does not follow a failed set-up.

  @classmethod
  def tearDownClass(cls) -> None:
    if timeline := cls._stop_timeline():
      name = cls.TRACE_FILE_NAME or f"{cls.__name__}.trace.json"
      path = os.path.join(tempfile.gettempdir(), name)
      timeline.write(path)
      print("Flushing trace file to:", path)
    super().tearDownClass()

  def setUp(self) -> None:
    super().setUp()
    set_random_seed(flags.current_settings().seed)

  @classmethod
  def _stop_timeline(cls) -> Timeline | None:
    timeline, cls._timeline = cls._timeline, None
    if timeline:
      timeline.stop()
    return timeline

  @classmethod
  def _debug_dir(cls) -> Path:
    settings = flags.current_settings()
    chosen = settings.artifacts_dir or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR")
    root = artifacts.root(settings) if chosen else Path(absltest.TEST_TMPDIR.value).absolute()
    owner = f"{getattr(sys.modules.get(cls.__module__), '__file__', '')} {cls.__qualname__}"
    return artifacts.claim(root, cls.__name__, owner, holder=cls)

  def _watch(self, modules: Iterable[Any], folder: Path) -> AssertedCalls:
    """Has this test's assertions about a module reported, with a diagnosis of any that fails."""
    names, source = names_of(self)
    function = inspect.unwrap(getattr(self, self._testMethodName))
    asserted = AssertedCalls(modules, Test(names[0], source), function, folder)
    self.addCleanup(asserted.close)
    return asserted


def names_of(case: Any) -> tuple[list[str], Path | None]:
  """Returns a test's name with its file's name before it and without, and that file."""
  path = getattr(sys.modules.get(type(case).__module__), "__file__", None)
  if path is None:  # Imported without a place in `sys.modules`.
    code = getattr(inspect.unwrap(getattr(case, case._testMethodName, len)), "__code__", None)
    path = code.co_filename if code and Path(code.co_filename).is_file() else None
  name = f"{type(case).__name__}.{' '.join(case._testMethodName.split())}"
  return ([f"{Path(path).stem}.{name}", name], Path(path).absolute()) if path else ([name], None)
