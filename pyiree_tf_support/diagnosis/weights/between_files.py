"""The way in: whether a file has the weights of another file, its reference. Neither is run.

Nothing here needs TensorFlow. `check.py` is the same for a reference that is a TensorFlow model.
"""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import cast

from pyiree_tf_support.backends.core.opened_file import FLOAT32_BYTES, FileFunction
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.files.file_worker import FileInWorker
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.weights import conclusion
from pyiree_tf_support.diagnosis.weights.conclusion import (
  ComparedFunction,
  WeightFinding,
  WeightsConclusion,
)
from pyiree_tf_support.diagnosis.weights.pair_facts import ReferenceDiffers, SignatureOnOneSide
from pyiree_tf_support.diagnosis.weights.pair_reader import FilePairReader, FunctionToRead

_PAIR_READER = "pyiree_tf_support.diagnosis.weights.pair_reader:FilePairReader"
# How many float32 arrays of a layer's size are held at once: both files' weights, and their errors.
_COPIES = 8


def compare_weights(
  pairs: Sequence[tuple[FileFunction, FileFunction]],
  budget: Budget,
  only_in_reference: Collection[str] = (),
  only_in_target: Collection[str] = (),
) -> Diagnosis:
  """Compares every op and constant of a file with its reference's. It never raises.

  The result's `weights` is `confirmed`, `different` or `unconfirmed`.

  Args:
    pairs: The reference's and the target's function, for each that both have.
    only_in_reference, only_in_target: The names of the other functions. Each is a doubt.
  """

  def compare_all() -> Diagnosis:
    if not pairs:
      raise Undecided("the two files have no function in common")
    comparisons = [(_name_of(pair[1]), _comparison(*pair, budget)) for pair in pairs]
    with budget.showing_progress():
      compared = conclusion.compare_each(comparisons)
    for function in _one_sided(only_in_reference, only_in_target):
      compared.setdefault(function.name, function)
    return _PairConclusion(has_several=len(compared) > 1).diagnosis(list(compared.values()))

  return conclusion.whatever_happens(compare_all)


def open_pair(reference: FileFunction, target: FileFunction, budget: Budget) -> FilePairReader:
  """Returns a reader of both functions, which stays in the worker."""
  budget.begin("comparing the file's weights with the reference's")
  # The two sides must know the same about which input and output is which.
  if len(reference.inputs) != len(target.inputs) or len(reference.outputs) != len(target.outputs):
    raise Undecided("the two files do not have the same inputs and outputs")
  sides = {"reference": _to_read(reference), "target": _to_read(target)}
  reader = cast(FilePairReader, FileInWorker(_PAIR_READER, target.program, budget, **sides))
  budget.check_memory(FLOAT32_BYTES * _COPIES * reader.largest())
  return reader


def _comparison(
  reference: FileFunction, target: FileFunction, budget: Budget
) -> conclusion.FunctionComparison:
  return lambda: open_pair(reference, target, budget).compare(_name_of(target))


def _name_of(function: FileFunction) -> str:
  """Returns the file's own name for a function, which its program may know by another."""
  layout = function.program.options.get("layouts", {}).get(function.name)
  return str(layout["function"]) if layout else function.name


def _to_read(function: FileFunction) -> FunctionToRead:
  program = function.program
  return FunctionToRead(
    reader=f"{program.opener}.reader",
    path=str(program.file),
    runtime=program.runtime,
    options=program.options,
    name=function.name,
    inputs=list(function.inputs),
    outputs=list(function.outputs),
  )


def _one_sided(
  in_reference: Collection[str], in_target: Collection[str]
) -> Iterator[ComparedFunction]:
  for names, is_in_reference in ((in_reference, True), (in_target, False)):
    for name in names:
      yield ComparedFunction(
        conclusion.one_name(name), [WeightFinding(SignatureOnOneSide(is_in_reference))]
      )


class _PairConclusion(WeightsConclusion):
  """Draws the conclusion for a file whose reference is a file. It names layers by their tensors."""

  is_against_file = True

  def _diagnose_differences(self, functions: Sequence[ComparedFunction]) -> Diagnosis:
    function, *other_functions = functions
    first, *later = function.differences
    assert first.step
    name = conclusion.short_name(first.step)
    names = dict.fromkeys(conclusion.short_name(each.step) for each in later if each.step)
    fact = ReferenceDiffers(
      place=self._place(first, function),
      how=first.what,
      all_layers=function.layers if function.do_all_layers_differ else None,
      other_layers=tuple(f"'{each}'" for each in names if each != name),
      is_rest_confirmed=not other_functions and len(function.findings) == 1,
      other_functions=tuple(self._place(each.differences[0], each) for each in other_functions),
    )
    return dataclasses.replace(
      self._failure(fact), op_type=first.step.type, op_name=name, layer=name
    )
