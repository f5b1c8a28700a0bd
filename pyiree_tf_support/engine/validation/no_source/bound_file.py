"""A compiled file that is called as the reference's method is, and that file as a target."""

import copy
import dataclasses
import functools
import typing
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends import file_ranges
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.opened_file import FileCalls
from pyiree_tf_support.backends.core.programs import Instance, Job, Program
from pyiree_tf_support.backends.file_ranges import FileOutline, FileRanges
from pyiree_tf_support.backends.prebuilt import provenance
from pyiree_tf_support.backends.prebuilt.backend import (
  PrebuiltBackend,
  in_place_of_fp16,
  to_hold_to,
)
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.shipped import ReadyFile
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.engine.validation import channel_order
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.no_source import file_ends
from pyiree_tf_support.engine.validation.no_source.file_ends import MethodEnds
from pyiree_tf_support.engine.validation.shaping import less_the_batch
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.support import timeline
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.tolerance import Tolerance


@dataclasses.dataclass(frozen=True)
class ReadFile:
  """A compiled file that has been read, under the name and the id that its results have."""

  name: str
  id: str
  backend: PrebuiltBackend
  ready: ReadyFile
  compiled: CompiledFile

  @classmethod
  def of(cls, named: NamedBackend) -> "ReadFile":
    backend = typing.cast(PrebuiltBackend, named.backend)
    ready = backend.ready()
    return cls(named.name, named.id, backend, ready, ready.compiled(backend.names))

  def choose_method(self, asked: str | None) -> str:
    return file_ends.choose_method(self.compiled, self.name, asked)

  def own_ends(self, asked: str | None) -> MethodEnds:
    method = self.choose_method(asked)
    ends = file_ends.of_file(self.compiled, self.name, method)
    if not ends.specs.inputs:
      raise UsageError(f"{method} takes no tensor, so it has no use for samples. Choose another.")
    return ends


@dataclasses.dataclass(frozen=True)
class FileLoopStep(LoopStep):
  """A call of a user's loop, with the `ends` of the function that it is for."""

  ends: MethodEnds


@dataclasses.dataclass
class _LoadedFile:
  """One copy of a file's state, which its functions share. It is loaded by the first call."""

  instance: Instance | None = None


class BoundFile:
  """One function of a file, matched to a method's `ends`, with a copy of the state to itself.

  Attributes:
    binding: Which of the function's values is which of the method's.
    function: The same, in the terms that a file's ops and weights are read in.
    by_method: This, and the file's other functions that a loop has called.
    serves_a_loop: Any of the file's functions may be called.
  """

  def __init__(self, file: ReadFile, ends: MethodEnds, job: Job) -> None:
    self.file = file
    self.ends = ends
    self.job = job
    specs, interface = ends
    inputs = [Tensor(each.names[0], each.dtype, each.shape) for each in specs.inputs]
    outputs = [
      Tensor(name, spec.dtype, spec.shape)
      for name, spec in zip(ends.output_names, specs.outputs, strict=True)
    ]
    source = DeclaredFunction(inputs, outputs)
    self._key = file.compiled.bind(
      interface, source, specs.name, others=interface["others"], owner="the reference"
    )
    self.binding = file.compiled.bindings[self._key]
    self.function = file.compiled.bound_function(self._key)
    self._loaded = _LoadedFile()
    self.by_method = {specs.name: self}
    self.serves_a_loop = False
    self._refuse_other_channels("takes", inputs, self.binding.takes_in_source_order)
    self._refuse_other_channels("gives", outputs, self.returns)

  def _refuse_other_channels(
    self, verb: str, ours: Sequence[Tensor], theirs: Sequence[Tensor]
  ) -> None:
    for our, their in zip(ours, theirs, strict=True):
      at = channel_order.of_misfit(less_the_batch(their.shape), less_the_batch(our.shape))
      if at:
        raise UsageError(
          f"{self.file.name} {verb} {our.name} as {their.type}, with "
          f"{at.against('the reference')}, as {our.type}. Give --expected a function that turns "
          "them, or convert it again."
        )

  @property
  def returns(self) -> list[Tensor]:
    """The file's own tensor for each of the method's outputs."""
    return [self.binding.returns[place] for place in self.binding.outputs]

  def for_call(self, call: Call) -> "BoundFile":
    """Returns the function that a call is for, which shares this one's state."""
    if not isinstance(call, FileLoopStep):
      return self
    method = call.ends.specs.name
    if method not in self.by_method:
      other = BoundFile(self.file, call.ends, self.job)
      other._loaded, other.by_method = self._loaded, self.by_method
      self.by_method[method] = other
    return self.by_method[method]

  @property
  def writes_state(self) -> bool:
    return any(each.outline.writes_state for each in self.by_method.values())

  def run(self, inputs: Sequence[np.ndarray], record: CallRecord) -> Outputs:
    with timeline.span(f"{self.ends.specs.name} on {self.file.id}", "call"):
      if self._loaded.instance is None:
        self._loaded.instance = self.file.compiled.load(self.job)
      outputs = self._loaded.instance.call(self._key, inputs, record)
    return dict(zip(self.ends.output_names, outputs, strict=True))

  def calls_for(self, inputs: Sequence[np.ndarray]) -> FileCalls:
    """Returns a call as the file gets it, for an examination of its ops."""
    arrays = []
    for array, wanted in zip(inputs, self.ends.specs.inputs, strict=True):
      # They may come from another file's call, which has floats where this one takes integers.
      takes_integers = "int" in str(wanted.dtype)
      arrays.append(array.astype(str(wanted.dtype), copy=False) if takes_integers else array)
    return self.file.compiled.unquantized_calls(self._key, arrays)

  def reset(self) -> None:
    self._loaded.instance = None

  def on_threads(self, threads: int) -> "BoundFile":
    """Returns the same function in its initial state, to be timed on this many threads."""
    return self._under(dataclasses.replace(self.job, threads=threads))

  def in_lane(self, lane: object) -> "BoundFile":
    """Returns the same function in its initial state, in a worker of this lane's."""
    return self._under(dataclasses.replace(self.job, lane=lane))

  def _under(self, job: Job) -> "BoundFile":
    other = copy.copy(self)
    other.job = job
    other._loaded = _LoadedFile()
    other.by_method = {self.ends.specs.name: other}
    return other

  def input_scales(self) -> dict[int, InputScale]:
    return {position: InputScale(*each) for position, each in self.binding.input_scales.items()}

  @functools.cached_property
  def is_quantized(self) -> bool:
    return self.file.compiled.functions[self.binding.function].is_quantized

  @property
  def is_float32(self) -> bool:
    """Whether it shows nothing quantised or in half precision. A `.vmfb` shows only its ends."""
    ends = [*self.binding.takes_in_source_order, *self.binding.returns]
    floats = [each.dtype for each in ends if each.dtype and "float" in each.dtype]
    is_narrow = any(dtypes.is_narrow_float(dtypes.as_dtype(name)) for name in floats)
    is_in_half = self.file.backend.runtime.precision == "float16"
    functions = self.file.compiled.functions.values()
    if self.serves_a_loop and any(function.is_quantized for function in functions):
      return False
    return not self.is_quantized and not is_narrow and not is_in_half

  @functools.cached_property
  def ranges(self) -> FileRanges:
    if self.file.backend.shows_tensors and self.is_quantized:
      return file_ranges.of_function(self.function)
    return FileRanges()

  @functools.cached_property
  def outline(self) -> FileOutline:
    if self.file.backend.shows_tensors:
      return file_ranges.outline_of(self.function)
    return FileOutline()

  def origins(self) -> dict[str, Origin]:
    """Returns what kind of thing each output is, or nothing if the file's ops cannot be read."""
    if not self.outline.origins:
      return {}
    return dict(zip(self.ends.output_names, self.outline.origins, strict=True))


class FileTarget(ValidationTarget):
  """A compiled file that is put to the test."""

  may_reuse_arrays = False

  def __init__(self, bound: BoundFile) -> None:
    self.bound = bound
    backend = bound.file.backend
    self.id = bound.file.id
    self.settings = bound.job.settings
    self.traits = TargetTraits(
      tolerance=Tolerance(backend.rtol, backend.atol),
      is_prebuilt=True,
      can_be_read=backend.shows_tensors,
      quantizes=bound.is_quantized,
      computes_in_float32=bound.is_float32,
      is_in_half_precision=backend.runtime.precision == "float16",
      has_quantized_activations=bound.ranges.has_quantized_activations,
      runs_apart=True,
      takes_one_core=backend.runtime.takes_one_core,
    )

  def answer(self, call: Call) -> TargetAnswer:
    record = CallRecord()
    bound = self.bound.for_call(call)
    outputs = bound.run(call.inputs, record)
    return TargetAnswer.counted(outputs, call, record.clipped, bound.ranges)

  def reset(self) -> None:
    self.bound.reset()

  def writes_state(self) -> bool:
    return self.bound.writes_state

  def origins(self) -> Mapping[str, Origin]:
    return self.bound.origins()

  def copy_for(self, lane: object) -> ValidationTarget:
    return FileTarget(self.bound.in_lane(lane))

  def input_scales(self) -> Mapping[int, InputScale]:
    return self.bound.input_scales()

  def file_bytes(self) -> int | None:
    return self.bound.file.backend.file_bytes()

  def programs(self) -> Sequence[Program]:
    return [self.bound.file.compiled.program]

  def provenance(self) -> dict[str, str | None]:
    return provenance.of(self.bound.file.backend, self.bound.file.name, self.programs())

  def file_calls(self, call: Call) -> FileCalls:
    return self.bound.for_call(call).calls_for(call.inputs)

  def on_cpu(self) -> ValidationTarget | None:
    backend = to_hold_to(self.bound.file.backend, self.traits.has_quantized_activations)
    return self._on(backend) if backend else None

  def in_place_of_fp16(self, runtimes: Sequence[Runtime]) -> list[ValidationTarget]:
    return [self._on(each) for each in in_place_of_fp16(self.bound.file.backend, runtimes)]

  def without_delegate(self) -> ValidationTarget | None:
    undelegated = abilities.without_delegate(self.bound.file.backend)
    return self._on(undelegated) if undelegated else None

  def _on(self, backend: Backend) -> ValidationTarget:
    file = self.bound.file
    again = ReadFile.of(NamedBackend(file.name, file.id, backend))
    return FileTarget(BoundFile(again, self.bound.ends, self.bound.job))
