"""The test file that `--write_test` writes, which does what that one command did.

All of a user's text goes in through `repr`, so that a name or a path cannot become code.
"""

import dataclasses
import itertools
import keyword
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import loading
from pyiree_tf_support.datasets.input_files import StoredArray
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.engine.planned_calls import PlannedCall
from pyiree_tf_support.engine.saved_traces import trace_in
from pyiree_tf_support.engine.shipped_files import FileOptions, id_on, programs
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.tensorflow_model.command import FileValidation
from pyiree_tf_support.models.inputs import Generated
from pyiree_tf_support.models.model_files import ModelFile
from pyiree_tf_support.support.settings import VERDICT_FLAGS, backend_names
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.values import composites, structure
from pyiree_tf_support.values.tolerance import Tolerance

# The groups of imports. An import is written if its key, such as "np.", occurs in the test.
_IMPORTS = (
  {"pathlib.": "import pathlib", "runpy.": "import runpy", "sys.": "import sys"},
  {
    "np.": "import numpy as np",
    "tf.": "import tensorflow as tf",
    "flagsaver.": "from absl.testing import flagsaver",
  },
  {
    "module_utils.": "from pyiree_tf_support import module_utils",
    "tf_test_utils.": "from pyiree_tf_support import tf_test_utils",
    "tf_utils.": "from pyiree_tf_support import tf_utils",
    "trace_utils.": "from pyiree_tf_support import trace_utils",
  },
)
_BODY = """
HERE = pathlib.Path(__file__).resolve().parent
{model}


class ModelTest(tf_test_utils.TracedModuleTestCase):
{decorator}  def test_backends_agree(self):
{test}



if __name__ == "__main__":
  tf.test.main()
"""


def write(path: Path, check: Check, flags: Mapping[str, Any]) -> None:
  """Writes a test that does what `pyiree-tf check` did under these flags."""
  code = _CodeWriter(path.resolve().parent, check.options.tolerance)
  modules = f"tf_test_utils.compile_tf_module(model, {check.calls.methods()!r})"
  test = [
    "def calls(module):",
    *_indented(code.calls(check)),
    "",
    f"self.compare_backends(calls, {modules})",
  ]
  file_backends = code.file_backends(check.options.program, check.options.file_options)
  # The test names no backends, so that whoever runs it can choose. But compiled files run only
  # when they are named, and then the other targets must be named too.
  kept_flags = _flags_to_keep(flags, file_backends, keeps_targets=bool(file_backends))
  _write_file(path, "check", _body(code.model(check.file), file_backends, test, kept_flags))


def write_validation(path: Path, validation: FileValidation, flags: Mapping[str, Any]) -> None:
  """Writes a test that does what `pyiree-tf validate` did under these flags."""
  request = validation.request
  code = _CodeWriter(path.resolve().parent, request.tolerance)
  arguments = [code.dataset(request.dataset), "tf_test_utils.compile_tf_module(model)"]
  arguments += [f"{name}={value}" for name, value in _keywords_of(request, code).items()]
  test = ["self.validate_backends(", *_indented(f"{each}," for each in arguments), ")"]
  file_backends = code.file_backends(validation.programs, validation.options)
  # Here the backends are what is under test, and the quantised ones run only when named.
  kept_flags = _flags_to_keep(flags, file_backends, keeps_targets=True)
  _write_file(path, "validate", _body(code.model(validation.file), file_backends, test, kept_flags))


def _keywords_of(request: Request, code: "_CodeWriter") -> dict[str, str]:
  """Returns the code of each keyword argument that `validate_backends` needs for a request."""
  limits = {name: _number_if_plain(limit) for name, limit in (request.require or {}).items()}
  values = {
    "method": list(request.methods) if len(request.methods) > 1 else request.method,
    "labels": request.labels,
    "batch_size": request.batch_size,
    "reset_state": request.reset_state or None,
    "columns": request.columns,
    "class_order": request.class_order,
    "pixel_range": request.pixel_range,
    "mean": request.mean,
    "std": request.std,
    "require": limits or None,
    **dataclasses.asdict(request.tolerance),
  }
  keywords = {name: repr(value) for name, value in values.items() if value is not None}
  if labels_file := loading.labels_file(request.labels):
    keywords["labels"] = code.path(labels_file)
  if request.calibration:
    keywords["calibration"] = code.dataset(request.calibration)
  return keywords


def _number_if_plain(limit: str) -> float | str:
  """Returns `"0.99"` as a number, and a limit such as `"<=0.5"` as it is."""
  return float(limit) if re.fullmatch(r"-?[\d.]+", limit) else limit


def _flags_to_keep(
  flags: Mapping[str, Any], file_backend_names: Iterable[str], keeps_targets: bool
) -> dict[str, Any]:
  """Returns the flags that the test sets for itself: those that can change its result."""
  kept = {name: flags[name] for name in VERDICT_FLAGS if name in flags}
  targets = list(file_backend_names)
  if keeps_targets:
    targets += backend_names(flags.get("target_backends")) or ()
  if targets:
    kept["target_backends"] = targets
  return kept


def _body(
  model: str, file_backends: Mapping[str, str], test: Sequence[str], flags: Mapping[str, Any]
) -> str:
  """Returns all of the file that follows its imports."""
  set_up = [model]
  for name, backend in file_backends.items():
    set_up.append(f"module_utils.register_backend(\n  {name!r}, {backend}, by_default=False\n)")
  decorator = ""
  if flags:
    decorator = f"  @flagsaver.flagsaver({', '.join(_as_keywords(flags))})\n"
  return _BODY.format(
    model="\n".join(set_up),
    decorator=decorator,
    test="\n".join(f"    {line}".rstrip() for line in test),
  )


def _write_file(path: Path, command: str, body: str) -> None:
  paragraphs = [f'"""Written by `pyiree-tf {command}`."""']
  for group in _IMPORTS:
    paragraphs.append("\n".join(line for use, line in group.items() if use in body))
  path.parent.mkdir(parents=True, exist_ok=True)
  with open(path, "x", encoding="utf-8") as file:
    file.write("\n\n".join(paragraphs) + "\n" + body)


def _indented(lines: Iterable[str]) -> list[str]:
  return [f"  {line}" for line in lines]


def _as_keywords(values: Mapping[str, Any]) -> list[str]:
  return [f"{name}={value!r}" for name, value in values.items()]


@dataclasses.dataclass(frozen=True)
class _CodeWriter:
  """Each method returns the Python code for one thing, in a test file that lies in `folder`."""

  folder: Path
  tolerance: Tolerance

  def path(self, path: Path) -> str:
    return f"HERE / {os.path.relpath(path.resolve(), self.folder)!r}"

  def name_in_file(self, path: Path, name: str | None) -> str:
    """The code for `path:name`, such as `model.py:Net`, or for the path alone with no name."""
    if not name:
      return self.path(path)
    return f"str({self.path(path)}) + {':' + name!r}"

  def file_backends(self, paths: Sequence[Path], options: FileOptions) -> dict[str, str]:
    """The code of a `PrebuiltBackend` for each file on each runtime, by the name to register."""
    backends: dict[str, str] = {}
    for path, runtime in itertools.product(programs(paths), options.runtimes):
      name = re.sub(r"[^\w.-]|^\W", "_", id_on(runtime, path.name).lower())
      if name in backends:  # Two files in different folders have the same name.
        name = f"{len(backends)}_{name}"
      keywords = options.arguments(path, runtime).items()
      arguments = [self.path(path), *(f"{key}={self.value(value)}" for key, value in keywords)]
      backends[name] = f"module_utils.PrebuiltBackend({', '.join(arguments)})"
    return backends

  def dataset(self, location: str | None) -> str:
    if location is None:
      return "None"
    path, name = loading.locate(location)
    return self.name_in_file(path, name)

  def model(self, file: ModelFile) -> str:
    """The statements that set `model`."""
    path = self.path(file.path)
    if file.kind == "saved_model":
      return f"model = {path}"
    if file.kind == "frozen":
      return f"model = tf_test_utils.load_model({self.name_in_file(file.path, file.name)})"
    if file.custom_objects or file.allow_code:
      files = ", ".join(self.path(each) for each in file.custom_objects)
      return f"model = tf_test_utils.load_model({path}, [{files}], allow_code={file.allow_code})"
    if file.kind == "keras":
      return f"model = tf_test_utils.load_model({path})"
    return (
      f"sys.path.insert(0, str({self.path(file.path.parent)}))\n"
      f"model = runpy.run_path(str({path}))[{file.name!r}]"
    )

  def calls(self, check: Check) -> list[str]:
    """The lines of the trace function."""
    planned = check.calls
    if planned.trace:
      lines = self.calls_of_trace(planned.trace)
    else:
      lines = [self.call(call) for call in planned.calls]
    if planned.rounds == 1:
      return lines
    return [f"for _ in range({planned.rounds}):", *_indented(lines)]

  def calls_of_trace(self, trace: Path) -> list[str]:
    """The lines that repeat a saved trace's calls. A given tolerance replaces each call's own."""
    tolerances = []
    for name, given in dataclasses.asdict(self.tolerance).items():
      tolerances.append(f"{name}=call.{name}" if given is None else f"{name}={given}")
    return [
      f"for call in trace_utils.Trace.load({self.path(trace_in(trace))}):",
      "  if call.reinitialized:",
      "    module.reinitialize()",
      "  if not call.failure:",
      f"    getattr(module, call.method)(*call.inputs, **call.kwargs, {', '.join(tolerances)})",
    ]

  def call(self, call: PlannedCall) -> str:
    arguments = [self.value(argument) for argument in call.args]
    if call.kwargs:
      arguments.append(f"**{self.value(call.kwargs)}")
    for name, given in dataclasses.asdict(self.tolerance).items():
      if given is not None:
        arguments.append(f"{name}={given}")
    return f"{_method_of_module(call.method)}({', '.join(arguments)})"

  def value(self, value: Any) -> str:
    """The expression that generates, loads or spells out one argument."""
    if isinstance(value, Path):
      return self.path(value)
    if isinstance(value, Generated):
      arguments = ", ".join(repr(each) for each in (value.shape, value.dtype, *value.bounds))
      return f"tf_utils.{value.generator.__name__}({arguments})"
    if isinstance(value, StoredArray):
      loaded = f"np.load({self.path(value.path)})"
      return loaded if value.key is None else f"{loaded}[{value.key!r}]"
    # A ragged or a sparse tensor, which is rebuilt from its parts.
    if kind := composites.kind_of(value):
      return f"tf.{composites.MAKERS[kind]}({self.values(value)})"
    if isinstance(value, np.ndarray):
      return f"np.array({value.tolist()!r}, {value.dtype.name!r})"
    if isinstance(value, Mapping):
      items = ", ".join(f"{key!r}: {self.value(item)}" for key, item in value.items())
      return "{" + items + "}"
    if structure.children(value) is not None:  # A signature takes a list for any sequence.
      return f"[{self.values(value)}]"
    return repr(value)

  def values(self, values: Iterable[Any]) -> str:
    return ", ".join(self.value(value) for value in values)


def _method_of_module(name: str) -> str:
  """Returns the code for a method of `module`, such as `module.add`."""
  if name == "__call__":
    return "module"
  if name == READ_VARIABLES:
    return "module.read_variables"
  is_plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
  if is_plain and not name.startswith("_"):
    return f"module.{name}"
  return f"getattr(module, {name!r})"
