"""The worker's side of an examination: it alone parses the file and runs its ops.

The "twin" is the file's ops in float32 (`twin.py`). A `stored` tensor is as the runtime has it, and
a `real` one is dequantised. The "ends" are the outputs and the logits (`ends.py`).
"""

import dataclasses
import pkgutil
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal

import numpy as np

from pyiree_tf_support.backends.core.opened_file import (
  Arrays,
  Constant,
  FileGraph,
  FileOp,
  OpenedFile,
  Span,
  Tensors,
)
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import ends, half_range, kernel_check, lost_parts
from pyiree_tf_support.diagnosis.quantization.costs import Costs
from pyiree_tf_support.diagnosis.quantization.half_run import HalfFinding, HalfRun, is_far_off
from pyiree_tf_support.diagnosis.quantization.hidden_steps import HiddenSteps
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.quantization.lost_parts import LostPart, OutputPair
from pyiree_tf_support.diagnosis.quantization.ranges import Ranges, Recalibration
from pyiree_tf_support.diagnosis.quantization.twin import FloatTwin
from pyiree_tf_support.diagnosis.quantization.worst_calls import part_of
from pyiree_tf_support.values import dtypes

# Each wrong kernel holds on to its tensors, and a message names only the first few.
_MAX_WRONG_KERNELS = 8

# Where the tensors of a run in half precision come from: the runtime, or rounding those of float32.
HalfTensors = Literal["shown", "simulated"]


@dataclasses.dataclass(frozen=True)
class Measured:
  """One tensor over the samples.

  Attributes:
    own_snr_db: Against the exact result for the inputs that its op got.
    snr_db: Against a float run of the whole model.
    range: The one that the samples need.
    clipped: The share of its values that lie outside the file's range.
  """

  own_snr_db: float
  snr_db: float
  range: Span
  clipped: float


@dataclasses.dataclass
class _SnrSums:
  """The energy of a signal and that of its error, each summed over the samples."""

  signal: float = 0.0
  error: float = 0.0

  def add(self, actual: np.ndarray, expected: np.ndarray) -> None:
    self.signal += margins.energy(expected)
    self.error += margins.energy(actual - expected)
    if np.any(np.isfinite(expected) & ~np.isfinite(actual)):  # An energy leaves those out.
      self.error = np.inf

  @property
  def decibels(self) -> float:
    return margins.decibels(self.signal, self.error)


class FileExaminer:
  """One function of a file, with its float twin. Ops and tensors are known by their indices.

  It takes calls one at a time, so that its memory is that of one.

  Args:
    opener: The `module:name` of an `OpenedFile`, which is given the path and the other arguments.
    half: None, unless the file is examined for a runtime that computes in half precision.
  """

  def __init__(
    self, path: str, opener: str, half: HalfTensors | None = None, **arguments: object
  ) -> None:
    self._half = half
    np.seterr(all="ignore")
    self._file: OpenedFile = pkgutil.resolve_name(opener)(path, **arguments)
    self._graph = self._file.graph
    self._twin = FloatTwin(self._file)
    self._ranges = Ranges(self._twin)
    self._stale: set[int] = set()
    self._wrong: dict[int, WrongKernel] = {}
    self._hidden_steps = HiddenSteps(self._twin)
    self._right_inside: dict[int, bool | None] = {}
    self._own_errors: dict[int, _SnrSums] = {}
    self._errors_so_far: dict[int, _SnrSums] = {}
    self._samples: list[Arrays] = []
    self._answers: list[Tensors] = []  # What the file gave at the ends, for each sample.
    self._costs: Costs | None = None

  def graph(self) -> FileGraph:
    return self._graph

  def constant(self, index: int) -> Constant:
    return self._file.constant(index)

  def initial_state(self, inputs: Arrays) -> list[np.ndarray]:
    """Returns the first values of the file's variables, given the inputs of any call."""
    return self._file.initial_state(inputs)

  def right_inside(self) -> dict[int, bool | None]:
    """Returns `HiddenSteps.are_right` over all calls so far, for the ops that hide their steps."""
    return self._right_inside

  def use_constants(self, op: int, constants: Mapping[int, np.ndarray]) -> None:
    """Gives an op of the twin the source's constants. With none, it has the file's again."""
    self._twin.use_constants(self._graph.ops[op], constants)

  def set_source(self, stale: Collection[int], trained: Collection[int]) -> None:
    """Names the ops with other weights than the source's, and the tensors that it quantises."""
    self._stale = set(stale)
    self._twin.trained = trained

  def run_op(self, op: int, inputs: Arrays) -> list[np.ndarray]:
    """Returns the results of one op of the twin."""
    return self._twin.function(self._graph.ops[op])(inputs)

  def run_part(self, ops: Sequence[int], given: Tensors, wanted: int) -> np.ndarray:
    """Returns one tensor of `FloatTwin.run_part`."""
    return self._twin.run_part(self._ops_at(ops), given)[wanted]

  def run_part_shaken(
    self, ops: Sequence[int], given: Tensors, wanted: int, dithered: Collection[int], seed: int
  ) -> np.ndarray:
    """Returns one tensor of `FloatTwin.run_part_shaken`."""
    return self._twin.run_part_shaken(self._ops_at(ops), given, dithered, seed)[wanted]

  def run_twin(self, inputs: Arrays) -> list[np.ndarray]:
    """Returns the twin's results for a call."""
    return self._picked(self._graph.outputs, self._twin.run(inputs), inputs)

  def run_unrounded(self, inputs: Arrays, wanted: Sequence[int]) -> list[np.ndarray]:
    """Returns these tensors of the twin for a call, in which not even a trained one is rounded."""
    given = dict(zip(self._graph.inputs, inputs, strict=True))
    return self._picked(wanted, self._twin.run_part(self._graph.ops, given), inputs)

  def run_shaken(
    self, inputs: Arrays, wanted: Sequence[int], dithered: Collection[int], seed: int
  ) -> list[np.ndarray]:
    """Does the same with the random errors of `FloatTwin.run_part_shaken`."""
    given = dict(zip(self._graph.inputs, inputs, strict=True))
    tensors = self._twin.run_part_shaken(self._graph.ops, given, dithered, seed)
    return self._picked(wanted, tensors, inputs)

  def run_file(self, inputs: Arrays) -> list[np.ndarray]:
    """Returns the file's results for a call."""
    stored = self._file.run(inputs)
    return [self._real(index, stored[index]) for index in self._graph.outputs]

  def check_kernels(self, inputs: Arrays) -> list[np.ndarray]:
    """Checks each kernel on one call, and returns the file's results."""
    real = self._run_file(inputs, checks_kernels=True)
    return [real[index] for index in self._graph.outputs]

  def check_in_half(
    self, inputs: Arrays, answers: Mapping[int, np.ndarray], batch: int
  ) -> HalfFinding:
    """Checks each kernel on one call in half precision, and explains the test's answers.

    Args:
      answers: By the output's position. They may be of several calls, of which this is `batch`.
    """
    known = dict(self._wrong)
    stored = self._file.run(inputs)
    run = self._run_in_half(inputs, stored)
    own = {}
    for position, answer in answers.items():
      index = self._graph.outputs[position]
      if index in self._graph.producers:
        own[index] = part_of(answer, batch, like=run.floats[index])
    # Showing its tensors can break a run on a GPU. Such a run says nothing of the test's kernels.
    if run.wrong and any(is_far_off(self._real(i, stored[i]), own[i]) for i in own):
      self._wrong, self._half = known, "simulated"
      run = self._run_in_half(inputs, stored)
    return run.explain(own)

  def simulate_half(self, inputs: Arrays) -> HalfFinding:
    """Explains one call as a device would answer it that holds every float in float16."""
    return HalfRun(self._twin, inputs, seen=None, stored=None).explain_itself()

  def count_too_large(self, inputs: Arrays) -> int:
    """Returns how many of a call's tensors have a value, in float32, that float16 cannot hold."""
    tensors = self._twin.run(inputs).values()
    return sum(abs(half_range.largest([each])) > half_range.LARGEST for each in tensors)

  def _run_in_half(self, inputs: Arrays, stored: Tensors) -> HalfRun:
    if self._half == "simulated":
      return HalfRun(self._twin, inputs, seen=None, stored=None)
    real = {index: self._real(index, array) for index, array in stored.items()}
    run = HalfRun(self._twin, inputs, real, stored)
    for wrong in run.wrong[: _MAX_WRONG_KERNELS - len(self._wrong)]:
      self._wrong.setdefault(wrong.op.index, wrong)
    return run

  def add_sample(self, inputs: Arrays, checks_kernels: bool, measures: bool) -> list[np.ndarray]:
    """Adds a call that is a fair draw, and returns the twin's results.

    Args:
      measures: The error of each tensor is added to the `measurements`.
    """
    real = self._run_file(inputs, checks_kernels)
    # The file's ranges were chosen for its own weights. So where those are not the source's, the
    # twin takes the file's. Otherwise a change of weights would look like a bad calibration.
    floats = self._twin.run(inputs, rounded=self._stale)
    self._ranges.add(floats)
    self._samples.append(inputs)
    self._answers.append(ends.only(self._ranges.ends, real))
    if measures:
      if self._stale:  # The errors are measured against a run with the source's weights.
        floats = self._twin.run(inputs)
      for op in self._graph.ops:
        self._measure(op, real, floats)
    return [floats.get(index, real[index]) for index in self._graph.outputs]

  def measurements(self) -> dict[int, Measured]:
    return {
      index: Measured(
        own_snr_db=own.decibels,
        snr_db=self._errors_so_far[index].decibels,
        range=self._ranges.of(index),
        clipped=self._ranges.clipped(index),
      )
      for index, own in self._own_errors.items()
    }

  def wrong_kernels(self) -> list[WrongKernel]:
    """Returns those that any call has shown so far, in the file's order."""
    return [self._wrong[index] for index in sorted(self._wrong)]

  def is_wrong_alone(self, op: int) -> bool:
    """Whether one of the wrong kernels is also wrong in a file of its own."""
    wrong = self._wrong[op]
    return wrong.shows_in(self._file.alone(wrong.op, delegates=True))

  def is_wrong_without_delegate(self, op: int) -> bool:
    """Whether a wrong kernel is also wrong in a file of its own that is run with no delegate."""
    wrong = self._wrong[op]
    return wrong.shows_in(self._file.alone(wrong.op, delegates=False))

  def write_alone(self, op: int, path: str) -> tuple[str, dict[str, Any]]:
    """Writes a file of one op. Returns its function's name, and the runtime's options."""
    return self._file.write_alone(self._graph.ops[op], path)

  def recalibration(self, count: int) -> Recalibration:
    """Simulates a calibration on all samples, and scores it on the first `count` of them."""
    return self._ranges.recalibration(self._samples[:count], self._baseline(count), is_fair=False)

  def fair_recalibration(self, count: int) -> Recalibration:
    """Simulates as `recalibration` does, but each sample gets the ranges of the other samples."""
    return self._ranges.recalibration(self._samples[:count], self._baseline(count), is_fair=True)

  def lost_parts(self, count: int) -> list[LostPart]:
    """Returns the channels that the first `count` samples show to be lost, output by output."""
    graph = self._graph
    calls = list(zip(self._answers[:count], self._ranges.expected, strict=False))
    origins = self._file.origins()
    found = []
    for position, index in enumerate(graph.outputs[: len(graph.outputs) - len(graph.variables)]):
      if index in self._ranges.ends:
        pairs = [OutputPair(actual[index], expected[index]) for actual, expected in calls]
        found.append(lost_parts.find(position, origins[position], pairs))
    return [part for part in found if part]

  def shares_of_loss(
    self, count: int, seconds: float, ranges_only: bool, parts: Sequence[LostPart]
  ) -> dict[int, float]:
    """Returns `Costs.shares` on the first `count` samples, and keeps the simulation for later."""
    self._costs = Costs(self._twin, self._samples[:count], ranges_only, parts)
    return self._costs.shares(seconds)

  def simulated_snr(self, rounded: Collection[int], quantized: Collection[int]) -> float:
    """Returns `Costs.loss` in decibels. Call `shares_of_loss` first, whose simulation this uses."""
    assert self._costs
    return margins.decibels(signal=1, error=self._costs.loss(rounded, quantized))

  def _ops_at(self, indices: Sequence[int]) -> list[FileOp]:
    return [self._graph.ops[index] for index in indices]

  def _picked(self, wanted: Sequence[int], tensors: Tensors, inputs: Arrays) -> list[np.ndarray]:
    """Returns some tensors of a call. The file gives those that are lacking, such as constants."""
    if any(index not in tensors for index in wanted):
      tensors = self._run_file(inputs, checks_kernels=False) | tensors
    return [tensors[index] for index in wanted]

  def _run_file(self, inputs: Arrays, checks_kernels: bool) -> Tensors:
    """Makes a call on the real runtime, and returns the values that its tensors stand for."""
    stored = self._file.run(inputs)
    real = {index: self._real(index, array) for index, array in stored.items()}
    if checks_kernels and self._half == "shown":
      self._run_in_half(inputs, stored)
    elif checks_kernels and not self._half:
      self._find_wrong_kernels(stored, real)
    return real

  def _real(self, index: int, stored: np.ndarray) -> np.ndarray:
    scale = self._graph.tensors[index].scale
    return dtypes.dequantize(stored, scale.step, scale.zero) if scale else stored

  def _find_wrong_kernels(self, stored: Tensors, real: Tensors) -> None:
    """Checks each op on one call's tensors, and adds those that are wrong to `_wrong`."""
    for op in self._graph.ops:
      has_lost_shape = any(each.has_other_shape for each in self._wrong.values())
      if has_lost_shape or len(self._wrong) >= _MAX_WRONG_KERNELS:
        return
      if op.hides_steps and self._right_inside.get(op.index, True):
        self._right_inside[op.index] = self._check_inside(op, real)
      # An `INPUT` is no kernel: it stands for quantising an input that the file takes as integers.
      if op.hides_steps or op.type == "INPUT" or op.index in self._wrong:
        continue
      wrong = kernel_check.check(self._twin, op, stored, real)
      if wrong:
        self._wrong[op.index] = wrong

  def _check_inside(self, op: FileOp, real: Tensors) -> bool | None:
    try:
      return self._hidden_steps.are_right(op, real)
    except (NotImplementedError, RuntimeError, ValueError):  # The runtime refuses a part alone.
      return None

  def _measure(self, op: FileOp, real: Tensors, floats: Tensors) -> None:
    """Adds up the errors in an op's results, given a call's tensors in the file and in the twin."""
    exact_results = self._twin.function(op)([real[index] for index in op.inputs])
    for index, exact in zip(op.outputs, exact_results, strict=True):
      actual = real[index]
      if self._graph.tensors[index].is_real and actual.shape == exact.shape == floats[index].shape:
        self._own_errors.setdefault(index, _SnrSums()).add(actual, exact)
        self._errors_so_far.setdefault(index, _SnrSums()).add(actual, floats[index])

  def _baseline(self, count: int) -> list[Tensors]:
    """Returns the answers on the first samples that a new calibration has to do better than."""
    if not self._wrong and not self._graph.has_dtype("int16"):
      return self._answers[:count]
    # The real answers also have the error of a wrong kernel, or of the tables by which int16 ops
    # are approximated. A simulation has neither, which would look like a gain from calibrating. So
    # the file as it is gets simulated too.
    return [
      ends.only(self._ranges.ends, self._twin.run_quantized(inputs, self._twin.grids))
      for inputs in self._samples[:count]
    ]
