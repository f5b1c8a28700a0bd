"""What the test files that `--write_test` writes have in common. It loads no TensorFlow.

All of a user's text goes in through `repr`, so that a name or a path cannot become code.
"""

import ast
import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pyiree_tf_support.backends.prebuilt import runtime_registry
from pyiree_tf_support.datasets import loading
from pyiree_tf_support.engine.shipped_files import FileOptions, id_on, programs
from pyiree_tf_support.models.model_files import ModelFile
from pyiree_tf_support.support.settings import VERDICT_FLAGS, backend_names

# The groups of imports. An import is written if the test uses the name that it gives.
_IMPORTS = (
  {"pathlib": "import pathlib", "runpy": "import runpy", "sys": "import sys"},
  {
    "np": "import numpy as np",
    "tf": "import tensorflow as tf",
    "absltest": "from absl.testing import absltest",
    "flagsaver": "from absl.testing import flagsaver",
  },
  {
    name: f"from pyiree_tf_support import {name}"
    for name in ("file_test_utils", "module_utils", "tf_test_utils", "tf_utils", "trace_utils")
  },
)
_BODY = """
HERE = pathlib.Path(__file__).resolve().parent
{set_up}

class ModelTest({framework.case}):
{decorator}  def test_backends_agree(self):
{test}


if __name__ == "__main__":
  {framework.main}()
"""


class Framework(NamedTuple):
  """The code of a test's base class, and of the function that runs it."""

  case: str
  main: str


WITH_TENSORFLOW = Framework("tf_test_utils.TracedModuleTestCase", "tf.test.main")
WITHOUT_TENSORFLOW = Framework("file_test_utils.ValidationTestCase", "absltest.main")


def flags_to_keep(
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


def registrations(file_backends: Mapping[str, str]) -> list[str]:
  """Returns the statements that register these backends, whose code is given by name."""
  return [
    f"module_utils.register_backend(\n  {name!r}, {backend}, by_default=False\n)"
    for name, backend in file_backends.items()
  ]


def write(
  path: Path,
  command: str,
  set_up: Sequence[str],
  test: Sequence[str],
  flags: Mapping[str, Any],
  framework: Framework = WITH_TENSORFLOW,
) -> None:
  """Writes a new file, from the statements before its class and the lines of its one test."""
  decorator = ""
  if flags:
    decorator = f"  @flagsaver.flagsaver({', '.join(_as_keywords(flags))})\n"
  body = _BODY.format(
    set_up="".join(f"{statement}\n" for statement in set_up),
    framework=framework,
    decorator=decorator,
    test="\n".join(f"    {line}".rstrip() for line in test),
  )
  used = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}
  paragraphs = [f'"""Written by `pyiree-tf {command}`."""']
  for group in _IMPORTS:
    paragraphs.append("\n".join(line for name, line in group.items() if name in used))
  path.parent.mkdir(parents=True, exist_ok=True)
  with open(path, "x", encoding="utf-8") as file:
    file.write("\n\n".join(paragraphs) + "\n" + body)


def indented(lines: Iterable[str]) -> list[str]:
  return [f"  {line}" for line in lines]


def _as_keywords(values: Mapping[str, Any]) -> list[str]:
  return [f"{name}={value!r}" for name, value in values.items()]


@dataclasses.dataclass(frozen=True)
class CodeWriter:
  """Each method returns the Python code for one thing, in a test file that lies in `folder`."""

  folder: Path

  def path(self, path: Path) -> str:
    # A link keeps its own name. What it leads to, as in a cache, may have no suffix.
    located = path.expanduser().absolute()
    return f"HERE / {os.path.relpath(located.parent.resolve() / located.name, self.folder)!r}"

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
      backends[name] = self.file_backend(path, options, runtime)
    return backends

  def file_backend(self, path: Path, options: FileOptions, runtime: str) -> str:
    arguments = [self.path(path)]
    for name, value in options.arguments(path, runtime).items():
      is_location = name == "runtime" and runtime_registry.is_in_a_file(value)
      arguments.append(f"{name}={self.location(value) if is_location else self._option(value)}")
    return f"module_utils.PrebuiltBackend({', '.join(arguments)})"

  def _option(self, value: object) -> str:
    """The code for an argument of `PrebuiltBackend`, in which each path is relative to the test."""
    if isinstance(value, Path):
      return self.path(value)
    if isinstance(value, Mapping):
      entries = [f"{key!r}: {self._option(each)}" for key, each in value.items()]
      return f"{{{', '.join(entries)}}}"
    if isinstance(value, list):
      return f"[{', '.join(self._option(each) for each in value)}]"
    return repr(value)

  def location(self, given: str | None) -> str:
    """The code for a path or for `file.py:name`, as a command was given it."""
    return "None" if given is None else self.name_in_file(*loading.path_and_name(given))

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
