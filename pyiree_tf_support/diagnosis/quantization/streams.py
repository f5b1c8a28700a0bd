"""The calls of a file with variables, which is examined as if they were inputs and outputs.

The "state" is the values of the variables. It comes after a call's own inputs and outputs.
"""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np

from pyiree_tf_support.backends.core.opened_file import Arrays
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.worst_calls import BatchesByCall, WorstCall

# The most calls that are followed. Each is run again for every random rounding.
_MAX_CALLS = 256


def with_the_files_state(file: FileUnderExamination, calls: Sequence[WorstCall]) -> list[WorstCall]:
  """Returns a stream's calls, each with the state that the file really had before it."""
  if len(calls) > _MAX_CALLS:
    raise Undecided(f"the file keeps state in variables, which is followed for {_MAX_CALLS} calls")
  found = []
  state = file.initial_state
  for call in calls:
    inputs = [*call.inputs, *(file.initial_state if call.follows_reset else state)]
    found.append(dataclasses.replace(call, inputs=inputs))
    state = file.state_in(file.examiner.run_file(file.batches_of(inputs)[0]))
  return found


def stand_alone(calls: Sequence[WorstCall]) -> bool:
  """Whether each call starts from the initial state."""
  return all(call.follows_reset for call in calls)


def with_the_twins_state(
  file: FileUnderExamination, calls: Sequence[WorstCall], draw: Sequence[Arrays]
) -> Iterator[Arrays]:
  """Yields the drawn samples, or else the `calls`, as a stream with the state that floats give."""
  own_inputs = len(file.graph.inputs) - len(file.initial_state)
  state = file.initial_state
  for sample in draw or [call.inputs[:own_inputs] for call in calls]:
    inputs = [*sample, *state]
    yield inputs
    if not stand_alone(calls):
      state = file.state_in(file.examiner.run_twin(file.batches_of(inputs)[0]))


def as_whole_runs(file: FileUnderExamination, calls: Sequence[WorstCall]) -> BatchesByCall:
  """Returns the calls from each reset to the next as one call, of which they are the batches."""
  runs: list[list[WorstCall]] = []
  for call in calls:
    if call.follows_reset or not runs:
      runs.append([])
    runs[-1].append(call)
  return {_as_one_call(run): [file.batches_of(call.inputs)[0] for call in run] for run in runs}


def _as_one_call(run: Sequence[WorstCall]) -> WorstCall:
  outputs = []
  for parts in zip(*(call.outputs for call in run if call.outputs), strict=True):
    answers = [part.expected for part in parts if part.expected is not None]
    whole = dataclasses.replace(
      parts[0],
      actual=_in_a_row([part.actual for part in parts]),
      expected=_in_a_row(answers) if answers else None,
      differs=any(part.differs for part in parts),
    )
    outputs.append(whole)
  return WorstCall(run[0].inputs, outputs)


def _in_a_row(arrays: Arrays) -> np.ndarray:
  return np.concatenate([np.atleast_1d(array) for array in arrays])
