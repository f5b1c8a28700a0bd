"""A compiled file that can show its ops, its constants and the tensors between its ops."""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, Protocol

import numpy as np

Arrays = Sequence[np.ndarray]
Tensors = dict[int, np.ndarray]
OpFunction = Callable[[Arrays], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class FileTensor:
  """A value between two ops. With a `scale`, it stands for `scale * (integer - zero)`."""

  name: str
  dtype: str
  size: int
  scale: tuple[float, int] | None = None

  @property
  def is_real(self) -> bool:
    return bool(self.scale) or "float" in self.dtype

  @functools.cached_property
  def range(self) -> tuple[float, float] | None:
    if not self.scale:
      return None
    (scale, zero), limits = self.scale, np.iinfo(self.dtype)
    return scale * (limits.min - zero), scale * (limits.max - zero)


@dataclasses.dataclass(frozen=True)
class Constant:
  """A constant's real values, and the distance to the next value that the file could hold.

  Attributes:
    step: It broadcasts to the values, and is zero for a float32.
    limits: Beyond these, a value was stored as the limit.
  """

  values: np.ndarray
  step: np.ndarray
  limits: tuple[Any, Any] = (-np.inf, np.inf)


@dataclasses.dataclass(frozen=True)
class FileOp:
  """`inputs` and `outputs` are tensors that change from call to call.

  Attributes:
    arithmetic: A `hybrid` op takes floats, and rounds them to 8 bits for its integer weights.
    role: It only `moves` values, `converts` them to or from integers, `squashes` them into
      probabilities, has a `fixed_range` that no calibration changes, or reads a `shape`.
    is_approximate: Its integer form comes from a table, or has fewer bits than its result.
    rounds_constants: Some of its constants are stored with less precision than float32.
    constants: Its real ones.
    weights, bias: Those constants of a product or a lookup. `channel_axis` is that of the outputs.
    input_rounding: For a hybrid op, whether it rounds row by row, and whether symmetrically.
    hidden: Why its own arithmetic cannot be checked, if it cannot.
  """

  index: int
  type: str
  inputs: tuple[int, ...]
  outputs: tuple[int, ...]
  arithmetic: Literal["integer", "hybrid", "float"]
  role: str | None = None
  is_approximate: bool = False
  rounds_constants: bool = False
  constants: tuple[int, ...] = ()
  weights: int | None = None
  bias: int | None = None
  channel_axis: int = 0
  input_rounding: tuple[bool, bool] = (False, False)
  hidden: str | None = None

  @property
  def computes(self) -> bool:
    return self.role not in ("moves", "converts", "shape")


@dataclasses.dataclass(frozen=True)
class FileGraph:
  """One function of a file. Its inputs and outputs are in the source's order."""

  tensors: Mapping[int, FileTensor]
  ops: Sequence[FileOp]
  inputs: Sequence[int]
  outputs: Sequence[int]
  weight_bytes: int
  has_open_batch: bool

  @functools.cached_property
  def producers(self) -> dict[int, FileOp]:
    return {tensor: op for op in self.ops for tensor in op.outputs}

  @functools.cached_property
  def consumers(self) -> dict[int, list[FileOp]]:
    found: dict[int, list[FileOp]] = {tensor: [] for tensor in self.tensors}
    for op in self.ops:
      for tensor in op.inputs:
        found[tensor].append(op)
    return found

  @functools.cached_property
  def has_ranges(self) -> bool:
    return any(tensor.scale for tensor in self.tensors.values())

  @property
  def is_quantized(self) -> bool:
    return any(op.arithmetic != "float" or op.rounds_constants for op in self.ops)


@dataclasses.dataclass(frozen=True)
class FileCalls:
  """A call of the source, as calls of one function of a compiled file.

  Attributes:
    program: The `WorkerProgram` that runs the file.
    calls: The inputs of each, in the source's order. Floats have not been quantised yet.
    inputs, outputs: For each of the source's values, its position in the function.
  """

  program: Any
  function: str
  calls: Sequence[Arrays]
  inputs: Sequence[int]
  outputs: Sequence[int]


class OpenedFile(Protocol):
  """What a `FileFormat.opener` makes in a worker. It raises `NotImplementedError` with a reason."""

  graph: FileGraph
  has_own_delegate: bool

  def run(self, inputs: Arrays) -> Tensors:
    """Makes a call on the real runtime, and returns every tensor as it is stored."""

  def constant(self, index: int) -> Constant: ...

  def in_float(
    self, op: FileOp, change: Callable[[int | None, Constant], np.ndarray] | None = None
  ) -> OpFunction:
    """Returns the op in float32. `change` gives each constant's values, by index if it has one."""

  def alone(self, op: FileOp, delegates: bool = True) -> OpFunction:
    """Returns the op as it is, on the real runtime. It takes and returns stored values."""

  def write_alone(self, op: FileOp, path: str) -> tuple[str, dict[str, Any]]:
    """Writes a file of the one op. Returns its function's name, and the runtime's options."""
