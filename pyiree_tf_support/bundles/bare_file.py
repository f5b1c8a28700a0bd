"""Fitting a trace to a compiled file that came with no bundle to say how to call it.

A call is matched to the file through its *interface*: the dict, described in
`models/interfaces.py`, of the names that the function, its inputs and its outputs may have.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.matching import FileError, NameMap
from pyiree_tf_support.backends.prebuilt.shipped import ReadyFile
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.bundles.replay_script import Script, Step, output_leaves
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.traces.call import ModuleCall, describe_call
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import dtypes, structure
from pyiree_tf_support.values.tolerance import IN_HALF_PRECISION, Tolerance


class _Leaf(NamedTuple):
  """An argument or a result. Its name is the key or field that holds it, or else empty."""

  name: str
  value: Any


def script_for(trace: Trace, ready: ReadyFile, names: NameMap, progress: Progress) -> Script:
  """Returns a script with one step on the file for each call of the trace."""
  assert isinstance(ready.runtime, StorableRuntime)
  file = ready.compiled(names)
  methods = {call.method for call in trace}
  values: dict[str, np.ndarray] = {}
  steps = []
  for index, call in enumerate(trace):
    key, inputs = _bind(call, file, list(methods - {call.method}), progress)
    record = CallRecord()
    try:
      file.arguments(key, inputs, record)
    except FileError as error:
      raise UsageError(f"Call {index + 1}, {describe_call(call)}: {error}") from None
    if any(outside.any() for outside in record.clipped):
      progress.note("Some inputs lie outside the range of the file's integers, and were clipped.")
    arguments = {f"input_{index}_{i}": array for i, array in enumerate(inputs)}
    values |= arguments
    results = [f"result_{i}" for i in range(len(output_leaves(call)))]
    steps.append(Step(program=0, function=key, arguments=list(arguments), results=results))
  tolerance = Tolerance(*trace.backend_tolerance)
  if ready.runtime.precision == "float16":
    tolerance = tolerance.otherwise(IN_HALF_PRECISION)
  return Script(
    backend_id=Path(ready.name).name,
    runtime=ready.runtime,
    programs=[file],
    calls=[[step] for step in steps],
    outputs=[step.results for step in steps],
    values=values,
    tolerance=(tolerance.rtol, tolerance.atol),
  )


def _bind(
  call: ModuleCall, file: CompiledFile, other_methods: list[str], progress: Progress
) -> tuple[str, list[np.ndarray]]:
  """Matches a call to the file. Returns the key to call it by, and its flat inputs."""
  if call._interface:
    interface, arguments = call._interface, _arguments_by_place(call, call._interface)
  else:  # None is stored for a call with one input and one output, nor in an older release's trace.
    interface, arguments = _inferred_interface(call, file, progress)
  inputs = [structure.as_array(leaf) for leaf in arguments]
  outputs = [structure.as_array(leaf) for leaf in output_leaves(call)]
  source = DeclaredFunction(
    inputs=_tensors(interface["inputs"], inputs, with_dtypes=False),
    outputs=_tensors(interface["outputs"], outputs, with_dtypes=True),
  )
  return file.bind(interface, source, call.method, others=other_methods), inputs


def _tensors(
  interface_part: dict[str, Any], arrays: list[np.ndarray], with_dtypes: bool
) -> list[Tensor]:
  """Returns the name and shape of each array, named by an interface's "inputs" or "outputs".

  Inputs are described without dtypes, since a trace holds each argument as the test passed it,
  before it was converted to the dtype of the parameter.
  """
  return [
    Tensor(name, dtypes.dtype_name(array.dtype) if with_dtypes else None, array.shape)
    for name, array in zip(interface_part["names"][0], arrays, strict=True)
  ]


def _arguments_by_place(call: ModuleCall, interface: dict[str, Any]) -> list[Any]:
  """Returns a call's arguments as a flat list, in the order of the interface's "places".

  A place says where one tensor is. `[1, "batch", "ids"]` is `batch["ids"]`, where `batch` is the
  second positional argument, or else the keyword argument of that name.
  """
  arguments = []
  try:
    for position, name, *keys in interface["places"]:
      value = call.inputs[position] if position < len(call.inputs) else call.kwargs[name]
      for key in keys:
        value = value[key]
      arguments.append(value)
  except LookupError as error:
    raise UsageError(f"The trace has no value for {error} of {call.method}. Pass it.") from None
  return arguments


def _inferred_interface(
  call: ModuleCall, file: CompiledFile, progress: Progress
) -> tuple[dict[str, Any], list[Any]]:
  """Guesses the interface of a call that has none. Returns it, and the call's flat arguments.

  Each argument counts as one tensor if the file's function takes just that many, so that a Python
  list of numbers stays together. Otherwise the arguments are flattened to their leaves.
  """
  functions = [call.method, f"method_{call.method}"]
  function = matching.function_for(functions, list(file.functions), file.names)
  inputs = [_Leaf("", value) for value in call.inputs]
  inputs += [_Leaf(name, value) for name, value in call.kwargs.items()]
  has_one_input_per_argument = function and len(inputs) == len(file.functions[function].inputs)
  if not has_one_input_per_argument or any(_is_nest(leaf.value) for leaf in inputs):
    inputs = _named_leaves((call.inputs, call.kwargs))
  if len(inputs) > 1 and any(leaf.name for leaf in inputs):
    progress.note("Where the program has no names, keywords and dicts go in their recorded order.")
  interface = {
    "functions": functions,
    "inputs": {"names": _possible_names(inputs, "input")},
    "outputs": {"names": _possible_names(_named_leaves(call.result), "output")},
  }
  return interface, [leaf.value for leaf in inputs]


def _possible_names(leaves: list[_Leaf], stem: str) -> list[list[str]]:
  """Returns three lists of names that a file may have for these values.

  For the stem `input`, and values named "x" and "", the lists are `["x", "input_1"]`, `["input_0",
  "input_1"]` and `["args_0", "args_1"]`.
  """
  by_key = [leaf.name or f"{stem}_{i}" for i, leaf in enumerate(leaves)]
  numbered = [f"{stem}_{i}" for i in range(len(leaves))]
  as_arguments = [f"args_{i}" for i in range(len(leaves))]
  return [by_key, numbered, as_arguments]


def _is_nest(value: Any) -> bool:
  """Whether a value holds several tensors. A Python list of numbers is one tensor."""
  if isinstance(value, dict):
    return True
  if structure.children(value) is None:
    return False
  return any(structure.is_array_like(leaf) for leaf in structure.leaves(value))


def _named_leaves(value: Any) -> list[_Leaf]:
  """Flattens a nested value, and names each leaf by the dict key or field that holds it."""
  leaves = []
  for path, leaf in structure.walk(value):
    if leaf is None:
      continue
    key_or_field = re.search(r"\['([^']*)'\]$|\.(\w+)$", path)
    name = (key_or_field[1] or key_or_field[2]) if key_or_field else ""
    leaves.append(_Leaf(name, leaf))
  return leaves
