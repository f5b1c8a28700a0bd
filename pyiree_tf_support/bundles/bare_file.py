"""Fitting a trace to a compiled file that came with no bundle to say how to call it."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.file_format import FileFormat, Signatures, Tensor
from pyiree_tf_support.bundles.script import Script, Step
from pyiree_tf_support.support.errors import BackendError, UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure, text

_FIX = "Give the program of this trace's model, or use: pyiree-tf bundle MODEL --trace TRACE"


def script_for(
  trace: Trace, file: Path, kind: FileFormat, described: dict[str, Any] | None, progress: Progress
) -> Script:
  """`described` is what a test wrote beside the file, if one did."""
  functions = described["signatures"] if described else _read_signatures(file, kind)
  methods = {call.method for call in trace}
  values: dict[str, np.ndarray] = {}
  layouts: dict[str, Any] = {}
  calls, output_dtypes = [], {}
  for index, call in enumerate(trace):
    function = _function_for(call.method, functions, len(methods) == 1, file)
    try:
      inputs = _paired(_arguments(call, functions[function]), functions[function]["inputs"])
      outputs = _paired(_named_leaves(call.result), functions[function]["outputs"])
      arrays = {f"input_{index}_{i}": _converted(*pair) for i, pair in enumerate(inputs)}
    except ValueError as error:
      place = f"Call {index + 1}, {describe_call(call)},"
      raise UsageError(f"{place} does not fit {function} in {file}: {error}. {_FIX}") from None
    names = {"inputs": [t[0] for _, t in inputs], "outputs": [t[0] for _, t in outputs]}
    layout = {"function": function, **names}
    is_by_name = any(name for name in (*names["inputs"], *names["outputs"]))
    if is_by_name and layouts.setdefault(function, layout) != layout:
      raise UsageError(f"The calls to {call.method} order their arguments differently. {_FIX}")
    if len(call.kwargs) > 1 or any(map(_has_a_dict, (*call.inputs, *call.kwargs.values()))):
      progress.note(
        "Where the program has no names, keywords and dicts go in their recorded order."
      )
    values |= arrays
    output_dtypes[function] = [dtypes.dtype_name(np.asarray(leaf).dtype) for leaf, _ in outputs]
    calls.append([Step(0, function, list(arrays), [f"result_{i}" for i in range(len(outputs))])])
  options = {"output_dtypes": output_dtypes, "layouts": layouts}
  program = kind.program(file, described["options"] if described else options)
  results = [step.results for (step,) in calls]
  return Script(file.name, kind, [program], calls, results, values, trace.backend_tolerance)


def _read_signatures(file: Path, kind: FileFormat) -> Signatures:
  try:
    return kind.signatures(file)
  except BackendError as error:
    raise UsageError(
      f"{kind.version()} cannot read {file} ({error.failure.summary}). Compile it again."
    ) from None


def _function_for(method: str, functions: Signatures, is_only_method: bool, file: Path) -> str:
  # This library compiles a method such as `__call__` under a name that every runtime takes.
  if found := next((name for name in (method, f"method_{method}") if name in functions), None):
    return found
  own = [name for name in functions if not name.startswith("method_0_")]
  if is_only_method and len(own) == 1:
    return own[0]
  raise UsageError(f"{file} has no function {method}. It has: {', '.join(own) or 'none'}. {_FIX}")


def _arguments(call: ModuleCall, signature: dict[str, list[Tensor]]) -> list[tuple[str, Any]]:
  given = [*(("", value) for value in call.inputs), *call.kwargs.items()]
  if len(given) == len(signature["inputs"]) and not any(_holds_arrays(v) for _, v in given):
    return given  # A Python list of numbers is one tensor.
  return _named_leaves((call.inputs, call.kwargs))


def _holds_arrays(value: Any) -> bool:
  nested = structure.children(value) is not None
  leaves = structure.leaves(value)
  return isinstance(value, dict) or nested and any(map(structure.is_array_like, leaves))


def _has_a_dict(value: Any) -> bool:
  children = structure.children(value) or ()
  return isinstance(value, dict) and len(value) > 1 or any(_has_a_dict(c) for _, c in children)


def _named_leaves(value: Any) -> list[tuple[str, Any]]:
  """Names each leaf by the key or field that holds it, if one does."""
  found = (
    (re.search(r"\['([^']*)'\]$|\.(\w+)$", path), leaf) for path, leaf in structure.walk(value)
  )
  return [((m[1] or m[2]) if m else "", leaf) for m, leaf in found if leaf is not None]


def _paired(leaves: list[tuple[str, Any]], tensors: list[Tensor]) -> list[tuple[Any, Tensor]]:
  if len(leaves) != len(tensors):
    raise ValueError(
      f"the trace has {text.count(len(leaves), 'value')} where it has {len(tensors)}"
    )
  by_name = {tensor[0]: tensor for tensor in tensors}
  orders: list[list[Any]] = [[name for name, _ in leaves]]
  orders += [[f"{stem}_{i}" for i in range(len(leaves))] for stem in ("input", "output", "args")]
  for order in orders:
    if set(order) == set(by_name) and len(set(order)) == len(leaves):
      return [(leaf, by_name[name]) for (_, leaf), name in zip(leaves, order, strict=True)]
  if len(tensors) > 1 and None not in by_name:
    raise ValueError(f"nothing in the trace says which value is which of {list(by_name)}")
  return [(leaf, tensor) for (_, leaf), tensor in zip(leaves, tensors, strict=True)]


def _converted(leaf: Any, tensor: Tensor) -> np.ndarray:
  """A trace holds arguments as they were given, before the signature converted them."""
  array, (_, name, sizes) = structure.as_array(leaf), tensor
  sizes = [None] * array.ndim if sizes is None else sizes
  fits = len(sizes) == array.ndim and all(
    size in (None, actual) for size, actual in zip(sizes, array.shape, strict=True)
  )
  if fits and name in (None, dtypes.dtype_name(array.dtype)):
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return dtypes.as_bytes(array) if name == "string" else native
  if fits and name != "string" and not dtypes.is_string(array.dtype):
    dtype = dtypes.as_dtype(name)
    if dtypes.is_inexact(dtype) and (dtype.kind == "c" or array.dtype.kind != "c"):
      return array.astype(dtype)
    if array.dtype.kind in "iu" and dtype.kind in "iu":
      # IREE's integers have no sign, so one of the right width goes in as it is.
      same_width = array.dtype.itemsize == dtype.itemsize
      if same_width or np.array_equal(array.astype(dtype), array):
        return array.astype(dtype)
  wanted = ",".join("?" if size is None else str(size) for size in sizes)
  raise ValueError(f"it takes {name}[{wanted}], not {text.describe(array)}")
