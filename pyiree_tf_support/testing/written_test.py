"""The test file that `check --write_test` writes, which does what that one command did."""

import dataclasses
import keyword
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.datasets.input_files import StoredArray
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.engine.planned_calls import PlannedCall
from pyiree_tf_support.engine.saved_traces import trace_in
from pyiree_tf_support.models.inputs import Generated
from pyiree_tf_support.testing import written_files
from pyiree_tf_support.testing.written_files import CodeWriter, indented
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.values import composites, structure
from pyiree_tf_support.values.tolerance import Tolerance


def write(path: Path, check: Check, flags: Mapping[str, Any]) -> None:
  """Writes a test that does what `pyiree-tf check` did under these flags."""
  code = _CallWriter(path.resolve().parent, check.options.tolerance)
  modules = f"tf_test_utils.compile_tf_module(model, {check.calls.methods()!r})"
  test = [
    "def calls(module):",
    *indented(code.calls(check)),
    "",
    f"self.compare_backends(calls, {modules})",
  ]
  file_backends = code.file_backends(check.options.program, check.options.file_options)
  # The test names no backends, so that whoever runs it can choose. But compiled files run only
  # when they are named, and then the other targets must be named too.
  kept_flags = written_files.flags_to_keep(flags, file_backends, keeps_targets=bool(file_backends))
  set_up = [code.model(check.file), *written_files.registrations(file_backends)]
  written_files.write(path, "check", set_up, test, kept_flags)


@dataclasses.dataclass(frozen=True)
class _CallWriter(CodeWriter):
  """Also writes the code for a check's calls."""

  tolerance: Tolerance

  def calls(self, check: Check) -> list[str]:
    """The lines of the trace function."""
    planned = check.calls
    if planned.trace:
      lines = self.calls_of_trace(planned.trace)
    else:
      lines = [self.call(call) for call in planned.calls]
    if planned.rounds == 1:
      return lines
    return [f"for _ in range({planned.rounds}):", *indented(lines)]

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
