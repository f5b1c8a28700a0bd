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
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.support import flags
from pyiree_tf_support.support.timeline import Timeline
from pyiree_tf_support.testing.case_names import names_of


class TimedTestCase(tf.test.TestCase):
  """A test case that ends by writing a timeline of its compiles and calls, for Perfetto.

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
    """Stops the class's timeline and returns it, or returns None if it was stopped before."""
    timeline = cls._timeline
    cls._timeline = None
    if timeline:
      timeline.stop()
    return timeline

  @classmethod
  def _debug_dir(cls) -> Path:
    """Returns this class's own folder of artifacts."""
    settings = flags.current_settings()
    if settings.artifacts_dir or os.environ.get("TEST_UNDECLARED_OUTPUTS_DIR"):
      root = artifacts.root(settings)
    else:
      root = Path(absltest.TEST_TMPDIR.value).absolute()
    file = getattr(sys.modules.get(cls.__module__), "__file__", "")
    return artifacts.claim(root, cls.__name__, f"{file} {cls.__qualname__}", holder=cls)

  def _report_assertions(self, modules: Iterable[Any], folder: Path) -> AssertedCalls:
    """Starts to record one module's calls, to report those that the test asserts on.

    A failed assertion is reported at once, with a diagnosis, and the others at the test's end.
    """
    names = names_of(self)
    function = inspect.unwrap(getattr(self, self._testMethodName))
    asserted = AssertedCalls(modules, Test(names.full, origin=names.source), function, folder)
    self.addCleanup(asserted.close)
    return asserted
