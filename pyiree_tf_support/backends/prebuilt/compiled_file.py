"""Calling a compiled file as its source is called: in the source's order, dtypes and batches."""

import copy
import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.opened_file import FileCalls, FileFunction
from pyiree_tf_support.backends.core.programs import Arrays, Instance, Job, Program
from pyiree_tf_support.backends.prebuilt import fitting, matching
from pyiree_tf_support.backends.prebuilt.fitting import Binding
from pyiree_tf_support.backends.prebuilt.matching import FileError, NameMap, NoSuchFunction
from pyiree_tf_support.backends.runtimes import file_description
from pyiree_tf_support.backends.runtimes.file_description import FileDescription
from pyiree_tf_support.backends.runtimes.file_reader import CompiledFileReader, DeclaredFunction
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.program import WorkerInstance
from pyiree_tf_support.backends.workers.worker import worker_for
from pyiree_tf_support.support.errors import BackendError, LinkFailure
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import dtypes


class CompiledFile(Program):
  """A user's compiled file on a runtime, which can be called as its source model is.

  `bind` matches one method of the source to a function of the file, keeps that match (a
  `Binding`), and returns a key for it. A loaded instance takes that key as the function's name.

  Args:
    reader: None for a kind of file that only the description beside it can tell about.
    names: What the user has said of which function and value is which.
    shown_as: What messages and traces call it, if its `path` is a temporary file.
  """

  def __init__(
    self,
    path: Path,
    runtime: Runtime,
    reader: CompiledFileReader | None,
    names: NameMap,
    shown_as: str | None = None,
  ) -> None:
    self.path = shown_as or str(path)
    self.names = names
    self.bindings: dict[str, Binding] = {}
    self._reader = reader
    self._method_of_function: dict[str, str] = {}
    self._function_names: Mapping[str, str] = {}  # By method, from the description.
    described = file_description.read(path)
    if described and _is_described_runtime(runtime, described):
      # A user's runtime class cannot say what a file holds, so the description must. Its options
      # are trusted here, since the caller has chosen the very class that it names.
      signatures = described.signatures
      self.functions = {name: DeclaredFunction.from_fields(signatures[name]) for name in signatures}
      options = described.options
    else:
      self.functions = _read_functions(path, self.path, runtime, reader)
      if reader and not self.functions:
        undeclared = f"{self.path} does not declare what any function takes and returns."
        raise FileError(f"{undeclared} {reader.how_to_declare}")
      options = _options_for_raw_values(self.functions)
      if described:
        self._take_hints(described)
    self._program = runtime.make_program(path, options)
    self._running = self._program  # The same, in the worker that is to run it.

  def _take_hints(self, described: FileDescription) -> None:
    """Takes the functions' names and the order of their values from the file's description.

    These fill in only what the file leaves open. Nothing here may overrule a name in the file.
    """
    self._function_names = described.function_names
    if not self._function_names:
      # Only a file made from the user's own SavedModel has such names. So this one is of our
      # export, which keeps the source's order where an importer would sort a dict's keys.
      for name, function in self.functions.items():
        if function.order == "function":
          self.functions[name] = dataclasses.replace(function, order=None)

  @property
  def program(self) -> Program:
    """The file on its runtime, which takes and returns every value as the file does."""
    return self._running

  def for_weights(self) -> Program:
    """Returns the file as a program whose weights can be read."""
    return self._reader.for_weights(self._program) if self._reader else self._program

  def run_apart(self, name: str) -> None:
    """Starts a worker for the files of this `name`, so that another's crash cannot end this one."""
    program = copy.copy(self._program)
    program.worker = (program.worker, name)
    worker_for(program.runtime, program.worker, launcher=program.launcher)
    self._running = program

  def bind(
    self,
    interface: Mapping[str, Any],
    source: DeclaredFunction,
    method: str,
    *,
    may_split: bool = True,
    others: Sequence[str] = (),
    owner: str = "the source",
  ) -> str:
    """Matches a method to the file, and returns the key to call it by.

    Args:
      interface: The names of its values, from `models.interfaces`.
      source: Its inputs and outputs.
      method: Tells the source's methods apart, since one function cannot stand for two.
      may_split: Whether one call may become several, which is not so for a method with state.
      others: The names of the source's other methods, which a mapping may be meant for.
      owner: What a message calls that which has the method.
    """
    names = list(interface["functions"])
    names += [self._function_names[name] for name in names if name in self._function_names]
    name = self._choose_function(names, method, others)
    function = self.functions[name]
    try:
      inputs = self._places("inputs", interface, source, function, others, owner)
      outputs = self._places("outputs", interface, source, function, others, owner)
    except ValueError as error:
      raise FileError(f"{names[0]} does not fit {name} in {self.path}: {error}.") from None
    binding = Binding(
      function=name,
      takes=function.inputs,
      returns=function.outputs,
      inputs=inputs,
      outputs=outputs,
      output_dtypes=[tensor.dtype for tensor in source.outputs],
      may_split=may_split,
    )
    for key, known in self.bindings.items():
      if known == binding:
        return key
    key = f"{name} {len(self.bindings)}"
    self.bindings[key] = binding
    return key

  def _choose_function(self, names: Sequence[str], method: str, others: Sequence[str]) -> str:
    """Returns the file's function for a method with these names, or raises `FileError`.

    It also records which method was first to get the function. A second method may share that
    function only if the user has mapped it so, or if the names agree.
    """
    if unknown := self.names.functions.keys() - {*names, *others}:
      raise FileError(f"Cannot map {unknown.pop()}, which is no method. There is {names[0]}.")
    function = matching.function_for(names, list(self.functions), self.names, others)
    mapped = self.names.function_for(names)
    if function:
      first_method = self._method_of_function.setdefault(function, method)
      if first_method == method or mapped or function in names:
        return function
    available = matching.users_functions(self.functions) or ["none"]
    # A check may leave out a method that the file simply lacks, but not one whose function is
    # taken by another method or was mapped wrongly.
    error_class = FileError if function or mapped else NoSuchFunction
    raise error_class(
      f"{self.path} has no function {mapped or names[0]}. It has: "
      f"{', '.join(available)}. Give the file of this model, or say which is which, as in "
      f"{matching.how_to_map('functions', names[0], available[0])}."
    )

  def _places(
    self,
    side: str,
    interface: Mapping[str, Any],
    source: DeclaredFunction,
    function: DeclaredFunction,
    others: Sequence[str],
    owner: str,
  ) -> list[int]:
    """Returns the position in a function of each of the source's `inputs` or `outputs`."""
    namings, given = interface[side]["names"], getattr(self.names, side)
    if others:  # Keep only this method's names. The rest may be meant for the other methods.
      given = {k: v for k, v in given.items() if matching.position_of(k, namings) is not None}
    ours, theirs = getattr(source, side), getattr(function, side)
    order = interface[side].get(function.order or matching.OWN_ORDER, range(len(ours)))
    has_names = interface[side].get("has_names", True)
    return matching.pair(side, namings, ours, theirs, order, given, has_names, owner)

  def bound_function(self, key: str) -> FileFunction:
    """Returns the function that a key from `bind` stands for."""
    binding = self.bindings[key]
    shapes = [tensor.shape for tensor in binding.takes_in_source_order]
    return FileFunction(
      program=self.for_weights(),
      name=binding.function,
      inputs=binding.inputs,
      outputs=binding.outputs,
      shapes=[None if shape is None else tuple(shape) for shape in shapes],
    )

  def arguments(self, key: str, inputs: Arrays, record: CallRecord) -> list[Arrays]:
    """Returns the inputs of each call that the file needs for these, or raises `FileError`.

    The inputs are reordered, quantised, cast and cut into batches as the file takes them.
    `record.clipped` is set to a mask, for each quantised input, of the values out of range.
    """
    binding = self.bindings[key]
    arrays, clipped = [], []
    try:
      for array, tensor in zip(binding.in_file_order(inputs), binding.takes, strict=True):
        if tensor.scale and fitting.needs_quantizing(array, tensor):
          array, outside = dtypes.quantize(array, tensor.dtype, *tensor.scale)
          clipped.append(outside)
        arrays.append(fitting.converted(array, tensor))
      calls = fitting.in_batches(arrays, binding)
    except ValueError as error:
      message = f"The call does not fit {binding.function} in {self.path}: {error}."
      raise FileError(message) from None
    record.clipped = clipped
    return calls

  def unquantized_calls(self, key: str, inputs: Arrays) -> FileCalls:
    """Returns the same calls in the source's order, with floats where the file takes a scale."""
    binding = self.bindings[key]
    arrays = [
      array if tensor.scale else fitting.converted(array, tensor)
      for array, tensor in zip(binding.in_file_order(inputs), binding.takes, strict=True)
    ]
    calls = []
    for call in fitting.in_batches(arrays, binding):
      calls.append([call[place] for place in binding.inputs])
    return FileCalls(self._program, binding.function, calls, binding.inputs, binding.outputs)

  def load(self, job: Job) -> Instance:
    loaded = self._running.load(job)
    assert isinstance(loaded, WorkerInstance)
    return _FileInstance(self, loaded)


class _FileInstance:
  """A loaded file. Its `function` is the key of a binding."""

  def __init__(self, file: CompiledFile, loaded: WorkerInstance) -> None:
    self._file = file
    self._loaded = loaded

  def call(self, function: str, inputs: Arrays, record: CallRecord) -> Arrays:
    """Runs the file once for each batch, and returns the joined outputs as the source has them."""
    binding = self._file.bindings[function]
    calls = self._file.arguments(function, inputs, record)
    record.program = self._file.program
    results = self._loaded.call_each(binding.function, calls, record)
    # For each input that was cut into batches: its number of samples, and that of a batch.
    cuts = [
      (len(array), len(calls[0][place]))
      for array, place in zip(inputs, binding.inputs, strict=True)
      if array.shape != calls[0][place].shape
    ]
    outputs = []
    for place, wanted in zip(binding.outputs, binding.output_dtypes, strict=True):
      parts = [result[place] for result in results]
      output = fitting.joined(parts, *cuts[0]) if cuts else parts[0]
      outputs.append(fitting.as_the_source_has_it(output, binding.returns[place], wanted))
    return outputs


def _is_described_runtime(runtime: Runtime, described: FileDescription) -> bool:
  """Whether this is the user's runtime class that the file's description names."""
  return isinstance(runtime, StorableRuntime) and runtime.name == described.runtime_class


def _read_functions(
  path: Path, shown_as: str, runtime: Runtime, reader: CompiledFileReader | None
) -> dict[str, DeclaredFunction]:
  if reader is None:
    raise FileError(f"{path} is not a compiled program. Give a .tflite or a .vmfb file.")
  try:
    return reader.functions(path, runtime)
  except BackendError as error:
    if isinstance(error.failure, LinkFailure):
      raise
    cause, parser = error.failure.summary.rstrip("."), reader.parser.version()
    raise FileError(
      f"{parser} cannot read {shown_as} ({cause}). Copy it or compile it again."
    ) from None


def _options_for_raw_values(functions: Mapping[str, DeclaredFunction]) -> dict[str, Any]:
  """Returns the options under which a runtime takes and returns every value as the file does."""
  output_dtypes, layouts = {}, {}
  for name, function in functions.items():
    inputs = [tensor.name for tensor in function.inputs]
    outputs = [tensor.name for tensor in function.outputs]
    output_dtypes[name] = [None] * len(outputs)  # None asks for no conversion.
    if any(inputs) or any(outputs):
      layouts[name] = {"function": name, "inputs": inputs, "outputs": outputs}
  return {"output_dtypes": output_dtypes, "layouts": layouts}
