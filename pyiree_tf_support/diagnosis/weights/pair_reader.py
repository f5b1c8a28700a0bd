"""A file and its reference, read and compared in the worker, so that no weights have to travel."""

import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from pyiree_tf_support.backends.core.opened_file import FileReader, FileStep
from pyiree_tf_support.diagnosis.weights.conclusion import ComparedFunction, WeightFinding
from pyiree_tf_support.diagnosis.weights.pair_alignment import PairAlignment
from pyiree_tf_support.diagnosis.weights.pair_facts import PairedLayer, ReferenceLostWeights
from pyiree_tf_support.diagnosis.weights.pair_findings import PairJudge
from pyiree_tf_support.diagnosis.weights.pair_flow import PairFlow
from pyiree_tf_support.diagnosis.weights.pair_ops import OpPair


class FunctionToRead(NamedTuple):
  """A `FileFunction` in a form that can be sent to a worker. `reader` is a `module:name`."""

  reader: str
  path: str
  runtime: str
  options: Mapping[str, Any]
  name: str
  inputs: Sequence[int]
  outputs: Sequence[int]

  def flow(self) -> PairFlow:
    reader: FileReader = pkgutil.resolve_name(self.reader)(self.path, self.runtime, self.options)
    return PairFlow(reader.steps(self.name, self.inputs, self.outputs), reader)


class FilePairReader:
  """One function of two files.

  `FileInWorker` also passes the target's path, runtime and options, which `target` has already.
  """

  def __init__(
    self, path: str, reference: FunctionToRead, target: FunctionToRead, **_: object
  ) -> None:
    with np.errstate(all="ignore"):
      self._reference = reference.flow()
      self._target = target.flow()

  def largest(self) -> int:
    """Returns the most elements that one constant of either file has."""
    return max(self._reference.file.largest, self._target.file.largest)

  def compare(self, name: str) -> ComparedFunction:
    """Returns the findings, under this name for the function."""
    if self._target.file.unassigned:
      return ComparedFunction(name, unassigned=self._target.file.unassigned)
    if self._reference.file.unassigned:
      return ComparedFunction(name, [WeightFinding(ReferenceLostWeights())])
    with np.errstate(all="ignore"):
      findings = PairJudge(PairAlignment(self._reference, self._target)).findings()
    layers = sum(step.weights is not None for step in self._target.steps)
    return ComparedFunction(name, findings, layers=layers)

  def paired_layers(self) -> list[PairedLayer]:
    with np.errstate(all="ignore"):
      alignment = PairAlignment(self._reference, self._target)
    judge = PairJudge(alignment)
    found = []
    for pair in alignment.pairs:
      if not pair.target.tensors or pair.target.result is None or pair.reference.result is None:
        continue
      finding = judge.of_constants(pair)
      layer = PairedLayer(
        target_result=pair.target.result,
        reference_result=pair.reference.result,
        constants=self._stand_ins(pair),
        is_confirmed=not finding,
        difference=finding.what if finding and finding.is_different else None,
      )
      found.append(layer)
    return found

  def _stand_ins(self, pair: OpPair) -> dict[int, int]:
    """Returns the reference's tensor for each of the target's, if all could take their places."""
    reference, target = pair.reference, pair.target
    is_folded = pair.folded_in_reference or pair.folded_in_target or pair.has_ops_before
    if is_folded or _layout(reference) != _layout(target) or pair.constant:
      return {}
    found = {}
    for ours, theirs in zip(_numbers(target), _numbers(reference), strict=False):
      if ours in target.tensors and theirs in reference.tensors:
        if self._target.shape_of(ours) != self._reference.shape_of(theirs):
          return {}
        found[target.tensors[ours]] = reference.tensors[theirs]
    return found


def _layout(step: FileStep) -> tuple[str, int, int]:
  return step.type, step.channel_axis, step.rotation


def _numbers(step: FileStep) -> list[int]:
  """Returns the numbers of an op's weights, bias and other constants, with -1 for what it lacks."""
  return [-1 if each is None else each for each in (step.weights, step.bias, *step.constants)]
