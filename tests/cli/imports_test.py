"""The command and a runtime's worker start quickly, since they leave slow imports until needed."""

import subprocess
import sys

import pytest

from pyiree_tf_support.backends.workers import parsing_worker

NEVER_AT_THE_START = {"tensorflow", "keras", "scipy", "h5py", "PIL", "tqdm", "psutil", "ml_dtypes"}


def loaded_by(*modules):
  """Returns each module that importing ours loads. Our own are without the package's name."""
  names = ", ".join(f"pyiree_tf_support.{module}" for module in modules)
  code = f"import sys, {names}; print(*sys.modules)"
  done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
  return {name.removeprefix("pyiree_tf_support.") for name in done.stdout.split()}


def test_the_process_is_set_up_before_numpy_loads():
  slow = {*NEVER_AT_THE_START, "numpy", "absl", "importlib.metadata", "reports"}
  assert loaded_by("cli.main") & slow == set()


def test_validate_loads_no_runtime_and_no_words_that_a_pass_does_not_need():
  runtimes = {"ai_edge_litert", "iree"}
  words = {f"reports.words.{name}" for name in ("comparisons", "models", "searches")}
  rarely_needed = {"unittest", "reports.page.document", "datasets.csv_table"}
  loaded = loaded_by("cli.commands.validate", "engine.validation.validator")
  assert loaded & {*NEVER_AT_THE_START, *runtimes, *words, *rarely_needed} == set()


def test_what_the_parsing_worker_loads_ahead_exists_and_needs_no_tensorflow():
  names = [name.removeprefix("pyiree_tf_support.") for name in parsing_worker.IMPORTS]
  assert "tensorflow" not in loaded_by(*names)


@pytest.mark.parametrize("runtime", ["iree", "litert"])
def test_a_worker_loads_only_its_runtime(runtime):
  libraries = {"absl", "importlib.metadata", "iree.runtime", "ai_edge_litert.schema_py_generated"}
  layers = {"traces", "datasets", "models", "diagnosis", "reports", "engine"}
  loaded = loaded_by("backends.workers.serve", f"backends.{runtime}.runtime")
  assert loaded & {*NEVER_AT_THE_START, *libraries, *layers} == set()
