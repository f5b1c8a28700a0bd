"""A target's score where the labels are the only reference."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import Basis
from pyiree_tf_support.engine.pass_rule.requirements import Requirement
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.label_reading import LabelReader
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.scoring import Score
from pyiree_tf_support.engine.validation.target import TargetAnswer, ValidationTarget
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.output_batch import SampleErrors
from pyiree_tf_support.values.own_metrics import OwnMetrics


class LabelScore(Score):
  """Scores a target against its own outputs, and keeps only the figures that the labels give."""

  def __init__(
    self,
    target: ValidationTarget,
    request: Request,
    stated: Sequence[Requirement],
    labels: LabelReader,
    class_names: Sequence[str],
  ) -> None:
    super().__init__(target, dataclasses.replace(request, metrics={}), stated, labels, class_names)
    self._own_names = list(request.metrics)
    self.basis = Basis.LABELS
    self.requirements = list(stated)  # A backend's own tolerance has nothing to apply to.
    self._own: dict[str, OwnMetrics] = collections.defaultdict(lambda: OwnMetrics(request.metrics))

  def add(self, call: Call, expected: Outputs, answer: TargetAnswer) -> None:
    """Scores one batch. The user's own metrics get each sample's label as what is expected."""
    if call.samples.labels is not None:
      for name, output in answer.outputs.items():
        self._own[name].add(call.samples.labels, call.rows(name, output), call.samples.labels)
    own = {name: _without_nan(output) for name, output in answer.outputs.items()}
    super().add(call, own, answer)

  def _ranked(self, name: str, errors: SampleErrors) -> SampleErrors:
    """Ranks the samples that the target gets wrong as its worst."""
    accuracy = self.outputs[name].accuracy
    if not accuracy:
      return errors
    is_wrong = errors.is_wrong | accuracy.latest_misses
    sizes = is_wrong.astype(float)
    return SampleErrors(is_wrong, largest=sizes, for_its_size=sizes, for_its_channel=sizes)

  def _figures_of(self, name: str) -> dict[str, float]:
    output = self.outputs[name]
    figures: dict[str, float] = {"samples": output.samples}
    if output.accuracy:
      figures["accuracy"] = output.accuracy.results()["accuracy"]
      figures["worst_class_accuracy"] = output.accuracy.worst_class_accuracy
    return figures | self._own[name].results()


def _without_nan(output: np.ndarray) -> np.ndarray:
  """Returns an output with zeros for its NaNs, which are then on one side alone, and so fail."""
  if not dtypes.is_inexact(output.dtype):
    return output
  return np.where(np.isnan(output), np.zeros((), output.dtype), output)
