"""From the findings on each function of a file to the diagnosis of its weights."""

import abc
import dataclasses
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS, FileStep
from pyiree_tf_support.diagnosis.budget import Undecided, Unfinished
from pyiree_tf_support.diagnosis.files.differences import CompiledOp, FilePlace
from pyiree_tf_support.diagnosis.result import (
  BackendPart,
  Because,
  Diagnosis,
  Verdict,
  Weights,
  undetermined,
)
from pyiree_tf_support.diagnosis.weights.weight_facts import (
  FirstWeightDoubt,
  VariablesUnassigned,
  WeightDoubt,
  WeightsLost,
  WeightsNotConfirmed,
)
from pyiree_tf_support.support.errors import BackendError, summarize_exception
from pyiree_tf_support.support.facts import Fact, Statement

if TYPE_CHECKING:
  from pyiree_tf_support.diagnosis.graph.dataflow import Node


@dataclasses.dataclass(frozen=True)
class WeightFinding:
  """Something that keeps a file's weights from being confirmed.

  Attributes:
    node, step: Where it is in the source and in the file, as far as each has it.
    is_different: It shows that they are not the source's. Otherwise it is only a doubt.
  """

  what: Statement
  node: "Node | None" = None
  step: FileStep | None = None
  is_different: bool = False


@dataclasses.dataclass(frozen=True)
class ComparedFunction:
  """What was found in one function of a file.

  Attributes:
    name: That of the source's method, or of the file's signature.
    layers: How many of its ops have weights.
    unassigned: The variables that it reads, and that nothing assigns.
  """

  name: str
  findings: Sequence[WeightFinding] = ()
  layers: int = 0
  unassigned: Sequence[str] = ()

  @property
  def differences(self) -> list[WeightFinding]:
    return [each for each in self.findings if each.is_different]

  @property
  def gravity(self) -> tuple[int, int, int]:
    """A key that is greater for a function with graver findings."""
    return len(self.unassigned), len(self.differences), len(self.findings)

  @property
  def do_all_layers_differ(self) -> bool:
    """Whether it has several layers with weights, and every one of them differs.

    That suggests that the source was trained further after the file was made.
    """
    steps = [each.step for each in self.differences if each.step]
    differing = [step for step in steps if step.weights is not None]
    return self.layers > 1 and len(differing) == self.layers


FunctionComparison = Callable[[], ComparedFunction]


def whatever_happens(compare: Callable[[], Diagnosis]) -> Diagnosis:
  """Returns what a comparison finds. If it raises, the weights are unconfirmed."""
  try:
    return compare()
  except Unfinished as error:
    return _not_compared(str(error), unfinished=True)
  except (Undecided, BackendError) as error:
    return _not_compared(str(error), unfinished=False)
  except Exception as error:  # A bug of ours must neither end the validation nor pass the file.
    return _not_compared(f"the comparison crashed ({summarize_exception(error)})", unfinished=True)


def _not_compared(message: str, unfinished: bool) -> Diagnosis:
  """Returns the diagnosis for a comparison that an error with this message has stopped."""
  found = undetermined(Undecided(f"its weights were not compared: {message}"))
  return dataclasses.replace(found, weights=Weights.UNCONFIRMED, unfinished=unfinished)


def compare_each(
  comparisons: Sequence[tuple[str, FunctionComparison]],
) -> dict[str, ComparedFunction]:
  """Makes the comparison of each function, and returns them by `one_name`.

  Of two that then share a name, the one with the graver findings is kept.
  """
  kept: dict[str, ComparedFunction] = {}
  for name, compare in comparisons:
    try:
      function = compare()
    except Unfinished:
      if any(each.differences for each in kept.values()):
        break  # A difference has been found, which the other functions cannot undo.
      raise
    except Undecided as error:
      if len(comparisons) == 1:
        raise
      # This function stays a doubt, and the others may still show a difference.
      function = ComparedFunction(name, [WeightFinding(str(error))])
    key = one_name(name)
    if key not in kept or function.gravity > kept[key].gravity:
      kept[key] = function
  return kept


def one_name(function: str) -> str:
  """Returns a function's name, with the two names of Keras's export as one."""
  return KERAS_EXPORTS[0] if function in KERAS_EXPORTS else function


def short_name(step: FileStep) -> str:
  """Returns the name of an op's result: the first, where a fused op has those of its parts."""
  return step.name.partition(";")[0]


class WeightsConclusion(abc.ABC):
  """Draws the conclusion for one file.

  Args:
    has_several: The file has more than one function, so a place must say which it is in.
  """

  is_against_file = False

  def __init__(self, has_several: bool, is_prebuilt: bool = True) -> None:
    self._is_prebuilt = is_prebuilt
    self._has_several = has_several

  def diagnosis(self, functions: Sequence[ComparedFunction]) -> Diagnosis:
    """Returns the gravest that applies: lost weights, a difference, doubts, or confirmation."""
    for function in functions:
      if function.unassigned:
        return self._failure(
          WeightsLost(tuple(function.unassigned)), Because(VariablesUnassigned())
        )
    different = [function for function in functions if function.differences]
    if different:
      return self._diagnose_differences(different)
    doubts = []
    for function in functions:
      doubts += [WeightDoubt(self._place(each, function), each.what) for each in function.findings]
    if doubts:
      facts = (
        WeightsNotConfirmed(tuple(doubts), self.is_against_file),
        Because(FirstWeightDoubt(doubts[0])),
      )
      return Diagnosis(facts=facts, weights=Weights.UNCONFIRMED)
    return Diagnosis(weights=Weights.CONFIRMED)

  def _failure(self, *facts: Fact) -> Diagnosis:
    """Returns the diagnosis for weights that are not the source's.

    A user's file is then another model. In a conversion of our own, the converter is at fault.
    """
    verdict = Verdict.DIFFERENT_MODEL if self._is_prebuilt else Verdict.FAULT
    return Diagnosis(
      verdict,
      facts=facts,
      causes=(verdict,),
      at_fault=None if self._is_prebuilt else BackendPart.CONVERTER,
      weights=Weights.DIFFERENT,
    )

  @abc.abstractmethod
  def _diagnose_differences(self, functions: Sequence[ComparedFunction]) -> Diagnosis:
    """Describes the first difference in full, and names the places of the others."""

  def _place(self, finding: WeightFinding, function: ComparedFunction) -> FilePlace:
    """Returns where a finding is: at the file's op, or else in the function."""
    signature = function.name if self._has_several else None
    if finding.step:
      return FilePlace(CompiledOp(finding.step.type, short_name(finding.step)), signature)
    return FilePlace(signature=function.name)
