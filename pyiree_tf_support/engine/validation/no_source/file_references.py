"""The two references that take all they know from a compiled file: that file, and the labels."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.reference import Reference
from pyiree_tf_support.engine.validation.specs import Interface, MethodSpecs
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values.origin import Origin


class FileReference(Reference):
  """A compiled file whose answers count as right. `targets` are matched to it."""

  kind = ReferenceKind.FILE
  may_reuse_arrays = False
  may_refuse_batches = True
  runs_apart = True

  def __init__(self, bound: BoundFile, targets: Sequence[BoundFile]) -> None:
    self.bound = bound
    self._targets = targets
    self.id = bound.file.id
    self.name = bound.file.name
    self.specs = _with_borrowed_names(bound, targets)
    self.has_low_precision = not bound.is_float32
    self.may_hide_state = not bound.file.backend.shows_tensors
    self.takes_one_core = bound.file.backend.runtime.takes_one_core

  def answer(self, call: Call) -> Outputs:
    return self.bound.for_call(call).run(call.inputs, CallRecord())

  def reset(self) -> None:
    self.bound.reset()

  def writes_state(self) -> bool:
    return self.bound.writes_state

  def copy_for(self, lane: object) -> Reference:
    return FileReference(self.bound.in_lane(lane), self._targets)

  def origins(self) -> Mapping[str, Origin]:
    return self.bound.origins()

  def interface(self) -> Interface:
    return self.bound.ends.interface

  def input_scales(self) -> Mapping[int, InputScale]:
    return self.bound.input_scales()


class LabelsReference(Reference):
  """The samples' labels, where there is nothing else. `LabelScore` does not read its answers."""

  id = "labels"
  name = "the labels"
  kind = ReferenceKind.LABELS
  may_reuse_arrays = False
  shows_state = False

  def __init__(self, targets: Sequence[BoundFile]) -> None:
    self._targets = targets
    self.specs = _with_borrowed_names(targets[0], targets)

  def answer(self, call: Call) -> Outputs:
    labels = call.samples.labels
    return {"labels": np.zeros(0) if labels is None else labels}

  def input_scales(self) -> Mapping[int, InputScale]:
    return self._targets[0].input_scales()


def _with_borrowed_names(bound: BoundFile, others: Sequence[BoundFile]) -> MethodSpecs:
  """Returns a file's specs, in which each input also has the names that other files give it."""
  specs = bound.ends.specs
  inputs = []
  for position, wanted in enumerate(specs.inputs):
    theirs = [other.binding.takes_in_source_order[position].name for other in others]
    names = dict.fromkeys([*wanted.names, *(name for name in theirs if name)])
    inputs.append(dataclasses.replace(wanted, names=list(names)))
  return dataclasses.replace(specs, inputs=inputs)
