"""A model on a backend as a `ValidationTarget`."""

import dataclasses
import os
from collections.abc import Mapping, Sequence

from pyiree_tf_support.backends import file_ranges
from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.opened_file import FileCalls
from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.backends.file_ranges import FileRanges
from pyiree_tf_support.backends.prebuilt import provenance
from pyiree_tf_support.backends.prebuilt.backend import in_place_of_fp16, to_hold_to
from pyiree_tf_support.backends.prebuilt.executable import PrebuiltExecutable
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.backends.runtimes.runtime import Runtime
from pyiree_tf_support.engine import runner_notes
from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.engine.validation.calls import Call, LoopStep
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.engine.validation.tensorflow_model.methods import (
  MethodCall,
  ValidatedMethod,
  declared_graph,
)
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values.tolerance import Tolerance


def tolerance_of(backend: Backend) -> Tolerance:
  return Tolerance(backend.rtol, backend.atol)


def ranges_of(runner: Runner, call: MethodCall) -> FileRanges:
  """Returns the ranges that a target's file expects the inputs of such a call to lie in."""
  if not runner.backend.shows_tensors:
    return FileRanges()
  model = runner.executable.model
  bound = model.bind(*call)
  found = file_ranges.read(runner, bound.graph, bound.inputs)
  if model.methods[call.method].parameters:
    return found
  # With no signature, the arguments may not be in the order of the graph's inputs.
  return dataclasses.replace(found, inputs={})


class BackendTarget(ValidationTarget):
  """One method of a model on one backend, with a copy of the state to itself.

  Args:
    ranges: Those that its file expects the inputs to lie in.
  """

  may_reuse_arrays = False

  def __init__(self, runner: Runner, method: ValidatedMethod, ranges: FileRanges) -> None:
    self._runner = runner.fresh()
    self._method = method
    self._ranges = ranges
    self._other_ranges: dict[str, FileRanges] = {}
    self._programs: dict[Program, None] = {}  # In the order of their first calls.
    backend = runner.backend
    self.id = runner.id
    self.settings = runner.executable.job.settings
    self.traits = TargetTraits(
      tolerance=tolerance_of(backend),
      is_prebuilt=backend.is_prebuilt,
      can_be_read=backend.shows_tensors,
      quantizes=backend.quantizes,
      computes_in_float32=not backend.quantizes and not abilities.is_in_half_precision(backend),
      is_in_half_precision=abilities.is_in_half_precision(backend),
      has_quantized_activations=ranges.has_quantized_activations,
      # With no input signature, any call may have to be traced, and that needs TensorFlow.
      runs_apart=backend.is_prebuilt and bool(method.specs.inputs),
      takes_one_core=backend.runtime is not None and backend.runtime.takes_one_core,
    )

  def answer(self, call: Call) -> TargetAnswer:
    """Runs one call, and counts the input values that were quantised and clipped on the way."""
    record = CallRecord()
    try:
      outputs = self._method.run(self._runner, call, record)
    finally:  # A file that is refused still says which release it needs.
      self._programs |= dict.fromkeys(runner_notes.programs_of([record]))
    return TargetAnswer.counted(outputs, call, record.clipped, self._ranges_for(call))

  def _ranges_for(self, call: Call) -> FileRanges:
    """Returns the ranges of the method that a call is for. A loop may call any."""
    if not isinstance(call, LoopStep) or call.made.method == self._method.name:
      return self._ranges
    if call.made.method not in self._other_ranges:
      self._other_ranges[call.made.method] = ranges_of(self._runner, self._method.as_python(call))
    return self._other_ranges[call.made.method]

  def reset(self) -> None:
    self._runner.reinitialize()

  def writes_state(self) -> bool:
    executable = self._runner.executable
    if not (isinstance(executable, PrebuiltExecutable) and self.traits.can_be_read):
      return False
    graph = declared_graph(executable.model, self._method.name)
    if graph is None:
      return False
    function = executable.file.bound_function(executable.key_of(graph))
    return file_ranges.outline_of(function).writes_state

  def copy_for(self, lane: object) -> ValidationTarget:
    executable = self._runner.executable
    job = dataclasses.replace(executable.job, lane=lane)
    runner = Runner(executable.model, self._runner.named, job)
    return BackendTarget(runner, self._method, self._ranges)

  def file_bytes(self) -> int | None:
    if isinstance(self._runner.backend, abilities.KnowsItsSize):
      return self._runner.backend.file_bytes()
    paths = set(self._runner.executable.paths.values())
    return sum(os.path.getsize(path) for path in paths if os.path.isfile(path)) or None

  def programs(self) -> Sequence[Program]:
    executable = self._runner.executable
    if isinstance(executable, PrebuiltExecutable) and executable.paths:
      return [executable.file.program]
    return list(self._programs)

  def input_scales(self) -> Mapping[int, InputScale]:
    executable = self._runner.executable
    graph = declared_graph(executable.model, self._method.name)
    scales = executable.input_scales(graph) if graph else {}
    return {position: InputScale(*each) for position, each in scales.items()}

  def provenance(self) -> dict[str, str | None]:
    return provenance.of(self._runner.backend, self._runner.named.name, self.programs())

  def file_calls(self, call: Call) -> FileCalls | None:
    executable = self._runner.executable
    bound = executable.model.bind(*self._method.as_python(call))
    return executable.file_calls(bound.graph, bound.inputs)

  def on_cpu(self) -> ValidationTarget | None:
    backend = to_hold_to(self._runner.backend, self.traits.has_quantized_activations)
    return self._on(backend) if backend else None

  def in_place_of_fp16(self, runtimes: Sequence[Runtime]) -> list[ValidationTarget]:
    return [self._on(each) for each in in_place_of_fp16(self._runner.backend, runtimes)]

  def without_delegate(self) -> ValidationTarget | None:
    undelegated = abilities.without_delegate(self._runner.backend)
    return self._on(undelegated) if undelegated else None

  def _on(self, backend: Backend) -> ValidationTarget:
    executable = self._runner.executable
    named = dataclasses.replace(self._runner.named, backend=backend)
    runner = Runner(executable.model, named, executable.job)
    return BackendTarget(runner, self._method, self._ranges)
