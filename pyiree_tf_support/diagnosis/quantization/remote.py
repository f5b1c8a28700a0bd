"""Reaching the examiner of a file, which lives in a worker."""

from collections.abc import Callable, Sequence
from typing import cast

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileCalls
from pyiree_tf_support.backends.runtimes.runtime import RuntimeProgram
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.files.file_worker import FileInWorker
from pyiree_tf_support.diagnosis.quantization.examiner import FileExaminer
from pyiree_tf_support.diagnosis.quantization.worst_calls import real_values


class FileUnderExamination:
  """One function of a file, opened in a worker. Making one raises `Undecided` if it cannot be.

  Args:
    file_calls: Returns a call of the original as calls of the file, or None if that has state.
    inputs: Those of any call.

  Attributes:
    made: That call as calls of the file, with the program and the function that take those.
  """

  def __init__(
    self, file_calls: Callable[[Arrays], FileCalls | None], inputs: Arrays, budget: Budget
  ) -> None:
    made = file_calls(inputs)
    if not made:
      raise Undecided("the model keeps state in variables, so the file cannot be examined")
    if not isinstance(made.program, RuntimeProgram):
      raise Undecided("the backend does not run the file as it is, so that cannot be examined")
    if not made.program.opener:  # Another runtime's kernels cannot vouch for this one's.
      raise Undecided("its ops cannot be run one by one on this runtime")
    budget.begin("reading the file")
    self._file_calls = file_calls
    self.budget = budget
    self.made = made
    self.examiner = _examiner_of(made, budget)
    self.graph = self.examiner.graph()

  def batches_of(self, inputs: Arrays) -> Sequence[Arrays]:
    """Returns a call of the original as calls of the file, with floats for quantised inputs."""
    made = self._file_calls(inputs)
    assert made
    return [self._with_floats(batch) for batch in made.calls]

  def _with_floats(self, inputs: Arrays) -> Arrays:
    """Returns inputs as the twin takes them. Samples for a quantised one may be integers."""
    arrays = list(inputs)
    for op in self.graph.ops:
      if op.type == "INPUT":
        position = self.graph.inputs.index(op.inputs[0])
        real = real_values(arrays[position], self.graph.tensors[op.outputs[0]])
        arrays[position] = np.asarray(real, np.float32)
    return arrays


def _examiner_of(made: FileCalls, budget: Budget) -> FileExaminer:
  """Returns a stand-in for the examiner of one function. Call its methods without keywords."""
  examiner = FileInWorker(
    f"{FileExaminer.__module__}:{FileExaminer.__name__}",
    made.program,
    budget,
    opener=made.program.opener,
    function=made.function,
    inputs=made.inputs,
    outputs=made.outputs,
  )
  return cast(FileExaminer, examiner)
