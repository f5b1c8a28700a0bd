"""The test file that `validate --write_test` writes. It needs TensorFlow if the command did."""

import dataclasses
import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.datasets import loading
from pyiree_tf_support.engine.shipped_files import FileOptions, id_on
from pyiree_tf_support.engine.validation.entry.given_files import CommandFiles
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.testing import written_files
from pyiree_tf_support.testing.written_files import CodeWriter, indented


def write(path: Path, files: CommandFiles, request: Request, flags: Mapping[str, Any]) -> None:
  """Writes a test that does what `pyiree-tf validate` did under these flags."""
  code = CodeWriter(path.resolve().parent)
  arguments = [code.location(request.dataset)]
  keywords = _keywords_of(request, code)
  if not files.model:
    arguments.append(f"files={_files_of(files, code)}")
    if files.reference:
      arguments.append(f"reference={_reference_of(files.reference, files.options, code)}")
    kept_flags = written_files.flags_to_keep(flags, (), keeps_targets=False)
    test = _call(arguments, keywords)
    written_files.write(path, "validate", [], test, kept_flags, written_files.WITHOUT_TENSORFLOW)
    return
  arguments.append("tf_test_utils.compile_tf_module(model)")
  if request.save_expected and not files.targets:
    arguments.append("files=[]")  # Or the default backends would run.
  file_backends = code.file_backends(files.targets, files.options)
  set_up = [code.model(files.model), *written_files.registrations(file_backends)]
  # Here the backends are what is under test, and the quantised ones run only when named.
  kept_flags = written_files.flags_to_keep(flags, file_backends, keeps_targets=True)
  written_files.write(path, "validate", set_up, _call(arguments, keywords), kept_flags)


def _call(arguments: Sequence[str], keywords: Mapping[str, str]) -> list[str]:
  every = [*arguments, *(f"{name}={value}" for name, value in keywords.items())]
  return ["self.validate_backends(", *indented(f"{each}," for each in every), ")"]


def _reference_of(path: Path, options: FileOptions, code: CodeWriter) -> str:
  """Returns the code of a file as the reference: its path, or its backend if it has parameters."""
  if options.parameters_of(path):
    return code.file_backend(path, options.for_reference(), runtime_registry.DEFAULT)
  return code.path(path)


def _files_of(files: CommandFiles, code: CodeWriter) -> str:
  """Returns the code of the targets: their paths, or their backends by id if they have options."""
  paths, options = files.targets, files.options
  runs = list(itertools.product(paths, options.runtimes))
  if not any(options.arguments(path, runtime) for path, runtime in runs):
    return f"[{', '.join(code.path(path) for path in paths)}]"
  has_distinct_names = len({path.name for path in paths}) == len(paths)
  items = []
  for path, runtime in runs:
    name = id_on(runtime, path.name if has_distinct_names else str(path))
    items.append(f"{name!r}: {code.file_backend(path, options, runtime)}")
  return "{" + ", ".join(items) + "}"


def _keywords_of(request: Request, code: CodeWriter) -> dict[str, str]:
  """Returns the code of each keyword argument that `validate_backends` needs for a request."""
  limits = {name: _number_if_plain(limit) for name, limit in (request.require or {}).items()}
  values = {
    "method": list(request.methods) if len(request.methods) > 1 else request.method,
    "labels": request.labels,
    "task": request.task,
    "batch_size": request.batch_size,
    "jobs": request.jobs,
    "reset_state": request.reset_state or None,
    "retrained": request.retrained or None,
    "show_samples": request.show_samples or None,
    "columns": request.columns,
    "class_order": request.class_order,
    "pixel_range": request.pixel_range,
    "mean": request.mean,
    "std": request.std,
    "require": limits or None,
    **dataclasses.asdict(request.tolerance),
  }
  keywords = {name: repr(value) for name, value in values.items() if value is not None}
  if labels_path := loading.labels_file(request.labels) or loading.labels_folder(request.labels):
    keywords["labels"] = code.path(labels_path)
  for name in ("calibration", "expected", "save_expected", "run"):
    if getattr(request, name):
      keywords[name] = code.location(getattr(request, name))
  return keywords


def _number_if_plain(limit: str) -> float | str:
  """Returns `"0.99"` as a number, and a limit such as `"<=0.5"` as it is."""
  return float(limit) if re.fullmatch(r"-?[\d.]+", limit) else limit
