"""Turning the samples that were kept of a target into what its outcome stores for the page."""

import dataclasses
import json
from typing import Any

import numpy as np

from pyiree_tf_support.datasets.dataset import Dataset
from pyiree_tf_support.engine.tasks.task import TaskBatch
from pyiree_tf_support.engine.validation import kept_samples
from pyiree_tf_support.engine.validation.kept_samples import KeptSample, SampleKeeper
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.sample_source import SampleSource
from pyiree_tf_support.reports.samples import arrays, listings, panels
from pyiree_tf_support.reports.samples.arrays import ArrayHints
from pyiree_tf_support.reports.samples.panels import Panel, PanelGroup, PanelRole, ShownSample
from pyiree_tf_support.values.origin import UNKNOWN

# So many inputs of a sample are shown, and so many outputs, which is about a screenful.
MAX_ARRAYS = 4
# What one target's samples may add to a result. It has room for 25 thumbnails of pure noise.
MAX_BYTES = 5 << 20


class SampleShower:
  """Makes the panels of one target's worst samples."""

  def __init__(
    self, keeper: SampleKeeper, reference: Reference, source: SampleSource, dataset: Dataset
  ) -> None:
    self._kept = keeper.kept
    self._score = keeper.score
    self._reference = reference
    # Arrays are kept as they were stored, so only the pixels of image files have been scaled.
    self._hints = ArrayHints(is_picture=dataset.holds_images, scaling=dataset.scaling)
    self._has_pixels = source.scaling is not None

  def stored(self) -> dict[str, Any]:
    """Returns an outcome's `samples`, as JSON values."""
    shown: list[str] = []
    for kept in self._kept:
      sample = json.dumps(dataclasses.asdict(self._shown(kept)))
      if shown and sum(map(len, [*shown, sample])) > MAX_BYTES:
        break
      shown.append(sample)
    return {
      "format_version": panels.FORMAT_VERSION,
      "reference_kind": str(self._reference.kind),
      "scored": self._score.samples,
      "worst": [json.loads(sample) for sample in shown],
    }

  def _shown(self, kept: KeptSample) -> ShownSample:
    wanted = self._reference.specs.inputs
    inputs = []
    for position, array in enumerate(kept.sample.arrays[:MAX_ARRAYS]):
      name = wanted[position].names[0] if wanted else f"input {position}"
      hints = self._hints
      if self._has_pixels and array.dtype.kind in "iu":
        hints = ArrayHints(is_picture=True)
      inputs.append(PanelGroup(name, arrays.panels_of({PanelRole.INPUT: array}, hints)))
    of_tasks = self._groups_of_tasks(kept)
    taken = {name for names in of_tasks for name in names}
    groups = list(of_tasks.values())
    others = [name for name in self._telling_first(kept) if name not in taken]
    room = max(0, MAX_ARRAYS - len(groups))
    groups += [PanelGroup(name, self._panels_of(name, kept)) for name in others[:room]]
    left_out = len(kept.sample.arrays) - len(inputs) + len(others[room:])
    return ShownSample(kept.sample.name(0), inputs, groups, left_out)

  def _groups_of_tasks(self, kept: KeptSample) -> dict[tuple[str, ...], PanelGroup]:
    """Returns the panels of each task that has its own, by the outputs that they stand for."""
    groups = {}
    for each in self._score.tasks:
      labels = kept.sample.labels if each.is_labelled else None
      batch = TaskBatch(kept.expected, kept.actual, labels, kept.sample.arrays, kept.sample.name)
      own = each.task.panels(batch, kept.place)
      if own:
        groups[tuple(each.task.outputs)] = PanelGroup(each.lead, own)
    return groups

  def _telling_first(self, kept: KeptSample) -> list[str]:
    """Returns the outputs' names. If some must be left out, those are the least wrong."""
    if len(kept.actual) <= MAX_ARRAYS or kept.expected is None:
      return list(kept.actual)
    return sorted(kept.actual, key=lambda name: kept.errors[name], reverse=True)

  def _panels_of(self, name: str, kept: KeptSample) -> list[Panel]:
    score = self._score
    sides = {} if kept.expected is None else {PanelRole.REFERENCE: kept.expected[name]}
    sides[PanelRole.FILE] = kept.actual[name]
    if kept_samples.chooses_a_class(score, name, list(sides.values())):
      return self._class_panels(name, sides, kept.sample.labels)
    labels = kept_samples.labels_like(score, name, kept.sample, kept.actual[name])
    if labels is not None:
      sides[PanelRole.LABEL] = labels
    origin = score.origins.get(name, UNKNOWN)
    is_like_the_input = kept.actual[name].shape == kept.sample.arrays[0].shape
    hints = ArrayHints(is_signal=is_like_the_input or not origin.is_from_a_vector)
    return arrays.panels_of(sides, hints)

  def _class_panels(
    self, name: str, sides: dict[PanelRole, np.ndarray], labels: np.ndarray | None
  ) -> list[Panel]:
    score, output = self._score, self._score.outputs[name]
    chosen = {role: kept_samples.chosen_classes(score, name, rows) for role, rows in sides.items()}
    if output.accuracy and labels is not None:
      sides[PanelRole.LABEL] = chosen[PanelRole.LABEL] = labels
    are_for_another_output = (output.classes or 2) != len(score.class_names)
    is_the_class_itself = sides[PanelRole.FILE].dtype.kind != "f"
    names = () if are_for_another_output and not is_the_class_itself else score.class_names
    return listings.class_panels(sides, chosen, names)
