"""Fitting a trace to a compiled file that came with no bundle to say how to call it."""

import functools
import operator
import re
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.file_format import FileFormat
from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.matching import FileError, NameMap, Tensor
from pyiree_tf_support.bundles.script import Script, Step
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure


def script_for(
  trace: Trace, path: Path, kind: FileFormat, names: NameMap, progress: Progress
) -> Script:
  file, methods = CompiledFile(path, kind, names), {call.method for call in trace}
  values: dict[str, np.ndarray] = {}
  calls = []
  for index, call in enumerate(trace):
    interface, inputs = _interface(call, file, names, progress)
    outputs = [leaf for leaf in structure.leaves(call.outputs) if leaf is not None]
    arrays = [structure.as_array(leaf) for leaf in inputs]
    sides = {
      "inputs": _tensors(interface["inputs"], arrays, typed=False),
      "outputs": _tensors(interface["outputs"], list(map(structure.as_array, outputs)), typed=True),
    }
    others, record = list(methods - {call.method}), CallRecord()
    key = file.bind(interface, sides, call.method, others=others)
    try:
      file.arguments(key, arrays, record)
    except FileError as error:
      raise UsageError(f"Call {index + 1}, {describe_call(call)}: {error}") from None
    if any(outside.any() for outside in record.clipped):
      progress.note("Some inputs lie outside the range of the file's integers, and were clipped.")
    arguments = {f"input_{index}_{i}": array for i, array in enumerate(arrays)}
    values |= arguments
    calls.append([Step(0, key, list(arguments), [f"result_{i}" for i in range(len(outputs))])])
  results = [step.results for (step,) in calls]
  return Script(path.name, kind, [file], calls, results, values, trace.backend_tolerance)


def _tensors(side: dict[str, Any], arrays: list[np.ndarray], typed: bool) -> list[Tensor]:
  """An argument is not `typed`, since a trace has it as it was before the method converted it."""
  return [
    Tensor(name, dtypes.dtype_name(array.dtype) if typed else None, array.shape)
    for name, array in zip(side["names"][0], arrays, strict=True)
  ]


def _interface(
  call: ModuleCall, file: CompiledFile, names: NameMap, progress: Progress
) -> tuple[dict[str, Any], list[Any]]:
  """Returns the names of a call's values, and its arguments in the order of those."""
  if interface := call._interface:
    try:
      return interface, [_argument(call, *place) for place in interface["places"]]
    except LookupError as error:
      raise UsageError(f"The trace has no value for {error} of {call.method}. Pass it.") from None
  # The call has one value on each side, or an older release has recorded it.
  functions = [call.method, f"method_{call.method}"]
  function = file.functions.get(matching.function_for(functions, list(file.functions), names) or "")
  inputs = [*(("", value) for value in call.inputs), *call.kwargs.items()]
  if not function or len(inputs) != len(function["inputs"]) or any(_is_nest(v) for _, v in inputs):
    inputs = _named_leaves((call.inputs, call.kwargs))
  if len(inputs) > 1 and any(name for name, _ in inputs):
    progress.note("Where the program has no names, keywords and dicts go in their recorded order.")
  found: dict[str, Any] = {"functions": functions}
  for side, leaves in (("inputs", inputs), ("outputs", _named_leaves(call.result))):
    numbered = [[f"{stem}_{i}" for i in range(len(leaves))] for stem in (side[:-1], "args")]
    own = [name or number for (name, _), number in zip(leaves, numbered[0], strict=True)]
    found[side] = {"names": [own, *numbered]}
  return found, [leaf for _, leaf in inputs]


def _argument(call: ModuleCall, position: int, name: str, *keys: Any) -> Any:
  value = call.inputs[position] if position < len(call.inputs) else call.kwargs[name]
  return functools.reduce(operator.getitem, keys, value)


def _is_nest(value: Any) -> bool:
  """A Python list of numbers is one tensor."""
  nested = structure.children(value) is not None
  leaves = structure.leaves(value)
  return isinstance(value, dict) or nested and any(map(structure.is_array_like, leaves))


def _named_leaves(value: Any) -> list[tuple[str, Any]]:
  """Names each leaf by the key or field that holds it, if one does."""
  found = (
    (re.search(r"\['([^']*)'\]$|\.(\w+)$", path), leaf) for path, leaf in structure.walk(value)
  )
  return [((m[1] or m[2]) if m else "", leaf) for m, leaf in found if leaf is not None]
