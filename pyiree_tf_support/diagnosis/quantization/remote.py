"""Reaching the examiner of a file, which lives in a worker."""

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import cast

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays, FileCalls
from pyiree_tf_support.backends.prebuilt import readers
from pyiree_tf_support.backends.runtimes.runtime import RuntimeProgram
from pyiree_tf_support.diagnosis.budget import Budget, Undecided, Unfinished
from pyiree_tf_support.diagnosis.files.file_worker import FileInWorker
from pyiree_tf_support.diagnosis.quantization.examiner import FileExaminer, HalfTensors
from pyiree_tf_support.diagnosis.quantization.worst_calls import real_values


class FileUnderExamination:
  """One function of a file, opened in a worker. Making one raises `Undecided` if it cannot be.

  Args:
    file_calls: Returns a call of the original as calls of the file, or None if that has state.
    inputs: Those of any call.
    follows_state: The caller can follow the variables of a quantised file from call to call.

  Attributes:
    made: That call as calls of the file, with the program and the function that take those.
    is_in_half: Its runtime computes in half precision.
    is_stand_in: That runtime cannot show its tensors, so the file is opened on `cpu`.
    initial_state: The first values of its variables.
  """

  def __init__(
    self,
    file_calls: Callable[[Arrays], FileCalls | None],
    inputs: Arrays,
    budget: Budget,
    follows_state: bool = False,
  ) -> None:
    made = file_calls(inputs)
    if not made:
      raise Undecided("the model keeps state in variables, so the file cannot be examined")
    if not isinstance(made.program, RuntimeProgram):
      raise Undecided("the backend does not run the file as it is, so that cannot be examined")
    self.is_in_half = made.program.made_by.precision == "float16"
    reader = readers.BY_SUFFIX.get(made.program.made_by.suffix)
    has_stand_in = self.is_in_half and reader and reader.shows_tensors
    if not made.program.opener and not has_stand_in:
      # Another runtime's kernels cannot vouch for this one's.
      raise Undecided("its ops cannot be run one by one on this runtime")
    budget.begin("reading the file")
    self._file_calls = file_calls
    self.budget = budget
    self.made = made
    self._follows_state = follows_state and not self.is_in_half
    self.is_stand_in = not made.program.opener
    if not self.is_stand_in:
      self._open(made, "shown" if self.is_in_half else None)
      self.is_stand_in = self.is_in_half and not self._shows_tensors(inputs)
    if self.is_stand_in and reader:
      options = {name: made.program.options[name] for name in ("output_dtypes", "layouts")}
      on_cpu = reader.parser.make_program(Path(made.program.file), options)
      self._open(dataclasses.replace(made, program=on_cpu), "simulated")

  def _open(self, made: FileCalls, half: HalfTensors | None) -> None:
    self.examiner = _examiner_of(made, self.budget, half)
    self.graph = self.examiner.graph()
    self.initial_state: Arrays = ()
    if self.graph.variables:
      if not self._follows_state or not self.graph.is_quantized or len(made.calls) > 1:
        raise Undecided("the file keeps state in variables, so it cannot be examined")
      self.initial_state = self.examiner.initial_state(made.calls[0])

  def state_in(self, arrays: Arrays) -> Arrays:
    """Returns the values of the variables, which end a call's inputs and its outputs."""
    return arrays[len(arrays) - len(self.graph.variables) :]

  def _shows_tensors(self, inputs: Arrays) -> bool:
    try:
      self.examiner.run_file(self.batches_of(inputs)[0])
    except Unfinished:
      raise
    except Undecided:
      return False
    return True

  def batches_of(self, inputs: Arrays) -> Sequence[Arrays]:
    """Returns a call of the original as calls of the file, with floats for quantised inputs.

    If the file has variables, `inputs` must end with their values.
    """
    state = self.state_in(inputs)
    made = self._file_calls(inputs[: len(inputs) - len(state)])
    assert made
    return [self._with_floats([*batch, *state]) for batch in made.calls]

  def _with_floats(self, inputs: Arrays) -> Arrays:
    """Returns inputs as the twin takes them. Samples for a quantised one may be integers."""
    arrays = list(inputs)
    for op in self.graph.ops:
      if op.type == "INPUT":
        position = self.graph.inputs.index(op.inputs[0])
        real = real_values(arrays[position], self.graph.tensors[op.outputs[0]])
        arrays[position] = np.asarray(real, np.float32)
    return arrays


def _examiner_of(made: FileCalls, budget: Budget, half: HalfTensors | None) -> FileExaminer:
  """Returns a stand-in for the examiner of one function. Call its methods without keywords."""
  examiner = FileInWorker(
    f"{FileExaminer.__module__}:{FileExaminer.__name__}",
    made.program,
    budget,
    half=half,
    opener=made.program.opener,
    function=made.function,
    inputs=made.inputs,
    outputs=made.outputs,
  )
  return cast(FileExaminer, examiner)
