"""The conclusion on a file's weights, in the names by which the user knows its source."""

from collections.abc import Sequence

from pyiree_tf_support.diagnosis.files.differences import FilePlace, ModelDiffers
from pyiree_tf_support.diagnosis.files.source_names import SourceNames
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.weights.conclusion import (
  ComparedFunction,
  WeightFinding,
  WeightsConclusion,
)
from pyiree_tf_support.models.model import Model


class SourceConclusion(WeightsConclusion):
  """Draws the conclusion for a file whose reference is a TensorFlow model."""

  def __init__(self, model: Model, is_prebuilt: bool, has_several: bool) -> None:
    super().__init__(has_several, is_prebuilt)
    self._names = SourceNames(model)

  def _diagnose_differences(self, functions: Sequence[ComparedFunction]) -> Diagnosis:
    function, *other_functions = functions
    first, *later = function.differences
    fact = ModelDiffers(
      is_prebuilt=self._is_prebuilt,
      place=self._place(first, function),
      how=first.what,
      all_layers=function.layers if function.do_all_layers_differ else None,
      other_layers=self._names.layers(each.node for each in later),
      is_rest_confirmed=not other_functions and len(function.findings) == 1,
      other_functions=tuple(self._place(each.differences[0], each) for each in other_functions),
    )
    return self._names.blaming(first.node, self._failure(fact))

  def _place(self, finding: WeightFinding, function: ComparedFunction) -> FilePlace:
    """Returns where a finding is: at the source's op, if it has one."""
    if not finding.node:
      return super()._place(finding, function)
    return FilePlace(self._names.op(finding.node), function.name if self._has_several else None)
