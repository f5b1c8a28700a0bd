"""The ranges that a quantised file expects its inputs to lie in, and what its ops say of it.

A value outside its input's range is clipped, so a validation holds its data against these.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileFunction
from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, worker_for
from pyiree_tf_support.support.errors import BackendError, Stage
from pyiree_tf_support.values.origin import Origin

if TYPE_CHECKING:  # These load TensorFlow.
  from pyiree_tf_support.backends.runner import Runner
  from pyiree_tf_support.models.graph import Graph

_READER = "pyiree_tf_support.backends.litert.outline:OutlineReader"


@dataclasses.dataclass(frozen=True)
class InputRange:
  """The real values that the integers of a quantised input can stand for.

  `step` is the distance between two neighbouring values. `takes_floats` means that the file is
  given floats, and quantises them with an op of its own.
  """

  low: float
  high: float
  step: float
  takes_floats: bool

  def clipped(self, values: np.ndarray) -> int:
    """Returns how many of these values lie outside the range, by more than rounding."""
    slack = self.step / 2
    return int(np.count_nonzero((values < self.low - slack) | (values > self.high + slack)))


@dataclasses.dataclass(frozen=True)
class FileRanges:
  """What a file says of its ranges. `inputs` are by their position in the source."""

  has_quantized_activations: bool = False
  inputs: Mapping[int, InputRange] = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class FileOutline:
  """What a function's ops say of it.

  Attributes:
    origins: Those of the source's outputs, in its order. It is empty if they are not known.
    writes_state: A call assigns to a variable, or runs an op that has state of its own.
  """

  origins: Sequence[Origin] = ()
  writes_state: bool = False


def read(runner: "Runner", graph: "Graph", inputs: Arrays) -> FileRanges:
  """Returns the ranges of the file that serves this call.

  The result is empty for a file that is not quantised, or whose tensors cannot be read. The call is
  compiled if it has not been yet.
  """
  executable = runner.executable
  try:
    if not (runner.backend.shows_tensors and runner.backend.quantizes):
      return FileRanges()
    file_calls = executable.file_calls(graph, inputs)
  except BackendError:  # The call itself fails in the same way, and is reported.
    return FileRanges()
  if not file_calls:
    return _ranges_in(executable.paths[graph.name], function=None)
  return of_function(FileFunction(file_calls.program, file_calls.function, file_calls.inputs))


def of_function(function: FileFunction) -> FileRanges:
  """Returns the ranges of a function of a file whose tensors can be read."""
  return _ranges_in(function.program.file, function)


def _ranges_in(path: str, function: FileFunction | None) -> FileRanges:
  try:
    if not _ask_reader("has_quantized_activations", path=path):
      return FileRanges()
    # With no stateless call of the file, nothing says which tensor takes which input.
    if not function:
      return FileRanges(has_quantized_activations=True)
    found = _ask_about(function, "input_ranges")
  except BackendError:
    # Assume that an unreadable file is quantised. Real samples are then required, which is safe.
    return FileRanges(has_quantized_activations=True)
  ranges = {position: InputRange(**fields) for position, fields in found.items()}
  return FileRanges(has_quantized_activations=True, inputs=ranges)


def outline_of(function: FileFunction) -> FileOutline:
  """Returns the outline of a function of a file whose tensors can be read."""
  try:
    origins, writes_state = _ask_about(function, "outline")
  except BackendError:  # As for an op that LiteRT does not know. Its answers can still be judged.
    return FileOutline()
  return FileOutline([origins[place] for place in function.outputs], writes_state)


def _ask_about(function: FileFunction, question: str) -> Any:
  program = function.program
  return _ask_reader(
    question,
    path=program.file,
    options=program.options,
    function=function.name,
    places=function.inputs,
  )


def _ask_reader(question: str, **options: Any) -> Any:
  """Runs the method of `OutlineReader` that `question` names, in a worker."""
  worker = worker_for(_READER, None)
  return worker.request("ask", question, options, timeout=START_TIMEOUT, stage=Stage.RUN)
