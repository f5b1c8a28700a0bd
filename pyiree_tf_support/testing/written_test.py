"""The test file that does what one `check` did. All of a user's text goes in through `repr`."""

import dataclasses
import keyword
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyiree_tf_support.datasets.input_files import StoredArray
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.engine.planned_calls import PlannedCall
from pyiree_tf_support.engine.saved_traces import trace_in
from pyiree_tf_support.models.inputs import Generated
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.values import structure
from pyiree_tf_support.values.tolerance import Tolerance

# The flags that can change a verdict. Which backends to run is left to whoever runs the test.
_KEPT_FLAGS = (
  "reference_backend",
  "reference_device",
  "seed",
  "iree_import",
  "iree_compiler_flags",
  "accept_rounding",
)
_IMPORTS = (
  {"pathlib.": "import pathlib", "runpy.": "import runpy", "sys.": "import sys"},
  {
    "np.": "import numpy as np",
    "tf.": "import tensorflow as tf",
    "flagsaver.": "from absl.testing import flagsaver",
  },
  {
    name + ".": f"from pyiree_tf_support import {name}"
    for name in ("tf_test_utils", "tf_utils", "trace_utils")
  },
)
_BODY = """
HERE = pathlib.Path(__file__).resolve().parent
{model}


class ModelTest(tf_test_utils.TracedModuleTestCase):
{decorator}  def test_backends_agree(self):
    def calls(module):
{calls}

    self.compare_backends(calls, tf_test_utils.compile_tf_module(model, {methods!r}))


if __name__ == "__main__":
  tf.test.main()
"""


def write(path: Path, check: Check, flags: Mapping[str, Any]) -> None:
  path.parent.mkdir(parents=True, exist_ok=True)
  writer = _Writer(path.resolve().parent, check.options.tolerance)
  kept = ", ".join(f"{name}={flags[name]!r}" for name in _KEPT_FLAGS if name in flags)
  body = _BODY.format(
    model=writer.model(check),
    decorator=f"  @flagsaver.flagsaver({kept})\n" if kept else "",
    calls="\n".join(" " * 6 + line for line in writer.calls(check)),
    methods=check.calls.methods(),
  )
  groups = ("\n".join(line for use, line in group.items() if use in body) for group in _IMPORTS)
  header = "\n\n".join(['"""Written by `pyiree-tf check`."""', *groups])
  with open(path, "x", encoding="utf-8") as file:
    file.write(f"{header}\n{body}")


@dataclasses.dataclass(frozen=True)
class _Writer:
  folder: Path
  tolerance: Tolerance

  def path(self, path: Path) -> str:
    return f"HERE / {os.path.relpath(path.resolve(), self.folder)!r}"

  def model(self, check: Check) -> str:
    file, path = check.file, self.path(check.file.path)
    if file.kind == "saved_model":
      return f"model = {path}"
    if file.kind == "keras":
      return f"\n\ndef model():\n  return tf.keras.models.load_model(str({path}), compile=False)"
    return (
      f"sys.path.insert(0, str({self.path(file.path.parent)}))\n"
      f"model = runpy.run_path(str({path}))[{file.name!r}]"
    )

  def calls(self, check: Check) -> list[str]:
    calls = check.calls
    lines = self.copied(calls.trace) if calls.trace else [self.call(c) for c in calls.calls]
    if calls.rounds == 1:
      return lines
    return [f"for _ in range({calls.rounds}):", *(f"  {line}" for line in lines)]

  def copied(self, trace: Path) -> list[str]:
    trace = trace_in(trace)
    limits = dataclasses.asdict(self.tolerance).items()
    given = ", ".join(f"{name}={f'call.{name}' if x is None else x}" for name, x in limits)
    return [
      f"for call in trace_utils.Trace.load({self.path(trace)}):",
      "  if call.reinitialized:",
      "    module.reinitialize()",
      "  if not call.failure:",
      f"    getattr(module, call.method)(*call.inputs, **call.kwargs, {given})",
    ]

  def call(self, call: PlannedCall) -> str:
    words = [self.value(argument) for argument in call.args]
    words += [f"**{self.value(call.kwargs)}"] * bool(call.kwargs)
    words += [f"{n}={x}" for n, x in dataclasses.asdict(self.tolerance).items() if x is not None]
    special = {"__call__": "module", READ_VARIABLES: "module.read_variables"}
    method = special.get(call.method) or _attribute(call.method)
    return f"{method}({', '.join(words)})"

  def value(self, value: Any) -> str:
    if isinstance(value, Generated):
      given = ", ".join(map(repr, (value.shape, value.dtype, *value.bounds)))
      return f"tf_utils.{value.generator.__name__}({given})"
    if isinstance(value, StoredArray):
      return f"np.load({self.path(value.path)})" + ("" if value.key is None else f"[{value.key!r}]")
    if isinstance(value, Mapping):
      return "{" + ", ".join(f"{key!r}: {self.value(item)}" for key, item in value.items()) + "}"
    if structure.children(value) is not None:  # A signature takes a list for any sequence.
      return f"[{', '.join(map(self.value, value))}]"
    return repr(value)


def _attribute(name: str) -> str:
  plain = name.isidentifier() and name.isascii() and not keyword.iskeyword(name)
  return f"module.{name}" if plain and not name.startswith("_") else f"getattr(module, {name!r})"
