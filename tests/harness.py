"""What the library's own tests share: running one comparison, and wrong backends."""

import functools
import os
import pathlib
import subprocess
import sys
import textwrap
import unittest

import tensorflow as tf
from absl import flags

from pyiree_tf_support import module_utils, tf_test_utils

ROOT = pathlib.Path(__file__).parent.parent


class _Case(tf_test_utils.TracedModuleTestCase):
  def runTest(self):
    pass


class flags_set:
  """Sets flags for a block, whether or not they have been parsed."""

  def __init__(self, **values):
    self._values = values

  def __enter__(self):
    self._before = {name: flags.FLAGS[name].value for name in self._values}
    for name, value in self._values.items():
      flags.FLAGS[name].value = value

  def __exit__(self, *_):
    for name, value in self._before.items():
      flags.FLAGS[name].value = value


def compare(source, trace_function, targets="iree_llvmcpu", **flag_values):
  """Returns the report of one comparison, and checks that it raised only if it failed."""
  run = functools.partial(_Case().compare_backends, trace_function)
  return _report_of(run, source, targets, flag_values)


def validate(source, dataset, targets, flags=None, **options):
  """The same for a validation, with its diagnosis."""
  run = functools.partial(_Case().validate_backends, dataset, **options)
  return _report_of(run, source, targets, {"diagnose": True, **(flags or {})})


def shipped(path, **options):
  """Registers a prebuilt file, and returns its backend's name."""
  backend = module_utils.PrebuiltBackend(path, **options)
  module_utils.register_backend("shipped", backend, by_default=False)
  return "shipped"


def _report_of(run, source, targets, flag_values):
  is_modules = isinstance(source, tf_test_utils.Modules)
  modules = source if is_modules else tf_test_utils.compile_tf_module(source)
  with flags_set(**{"target_backends": targets, "diagnose": False, **flag_values}):
    try:
      report = run(modules)
    except (AssertionError, unittest.SkipTest) as error:
      if not hasattr(error, "report"):
        raise
      assert bool(error.report) == isinstance(error, unittest.SkipTest)
      return error.report
  assert report
  return report


def statuses(report):
  return {name: str(outcome.status) for name, outcome in report.items()}


def module_of(function, *specs):
  """Returns a factory of a module whose one method, `f`, is `function`."""

  def build():
    module = tf.Module()
    module.f = tf.function(function, input_signature=specs)
    return module

  return build


class OffByOne(module_utils.IreeBackend):
  """Real IREE, given a graph whose float32 results are all too large by one."""

  def rewrite(self, graph):
    return lambda *inputs: [
      output + 1 if output.dtype == tf.float32 else output for output in graph.function(*inputs)
    ]


module_utils.register_backend("off_by_one", OffByOne("vmvx"), by_default=False)


def flagfile_option(path):
  """On local-task, IREE 3.14's own tools now and then deadlock, so a copy names local-sync."""
  copy = pathlib.Path(f"{path}.sync")
  copy.write_text(pathlib.Path(path).read_text().replace("=local-task\n", "=local-sync\n"))
  return f"--flagfile={copy}"


def start_python(code, *arguments, folder):
  script = pathlib.Path(folder, "script.py")
  script.write_text(textwrap.dedent(code))
  return subprocess.Popen(
    [sys.executable, str(script), *arguments],
    stdout=subprocess.PIPE,
    stderr=subprocess.STDOUT,
    text=True,
    env={**os.environ, "PYTHONPATH": str(ROOT)},
  )


def children(pid=None):
  """Returns the ids of a process's live children."""
  tasks = pathlib.Path(f"/proc/{pid or os.getpid()}/task").glob("*/children")
  return {int(child) for path in tasks for child in path.read_text().split() if is_running(child)}


def descendants(pid):
  return {found for child in children(pid) for found in (child, *descendants(child))}


def is_running(pid):
  try:
    return pathlib.Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
  except (FileNotFoundError, ProcessLookupError):
    return False
