"""A recording from `--save_expected` as a `Reference`, for the very samples that it was made on."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.datasets.recordings import RecordedRows, RecordingReader
from pyiree_tf_support.diagnosis.reference_facts import DecodedByAnotherPillow, ReferenceKind
from pyiree_tf_support.engine.validation import channel_order, recorder, specs
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.no_source import given_outputs, other_samples
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.no_source.file_ends import MethodEnds
from pyiree_tf_support.engine.validation.recorder import RecordedMethod
from pyiree_tf_support.engine.validation.reference import BadReferenceError, Reference, StateSeen
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.shaping import less_the_batch
from pyiree_tf_support.engine.validation.specs import Interface
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.origin import Origin


def methods_in(reader: RecordingReader) -> list[RecordedMethod]:
  with reader.reading():
    return [RecordedMethod.from_fields(fields) for fields in reader.methods]


def number_of(reader: RecordingReader, asked: str | None) -> int:
  """Returns the place among a recording's methods of the one that has this name."""
  methods = methods_in(reader)
  for number, method in enumerate(methods):
    if asked in (None, method.specs.name, *method.interface["functions"]):
      return number
  recorded = " and ".join(method.specs.name for method in methods)
  raise UsageError(
    f"{reader.path} was recorded for the method {recorded}, and --method is {asked}. Record that "
    "one, or leave out --method."
  )


class RecordedReference(Reference):
  """One method of a recording.

  Attributes:
    ends: What the targets are to be matched to, before they are given to `watch`.
    count: The number of its samples.
    needs_single_samples: Its outputs make no batches.
    warning: Set if images were let pass, though their pixels were not quite the recorded ones.
  """

  id = "expected"
  kind = ReferenceKind.OUTPUTS
  may_reuse_arrays = False

  def __init__(self, reader: RecordingReader, request: Request) -> None:
    self._reader = reader
    self._number = number_of(reader, request.method)
    self._method = methods_in(reader)[self._number]
    self.name = reader.path.name
    self.specs = dataclasses.replace(self._method.specs, own_name=f"the model of {self.name}")
    self.ends = MethodEnds(self.specs, self._method.interface)
    self.shows_state = self._method.state != StateSeen.UNKNOWN
    self.changed_when_repeated = self._method.state == StateSeen.CHANGES
    self.has_low_precision = self._method.has_low_precision
    self.gives_float16 = self._method.gives_float16
    self.was_run_in_float32 = self._method.was_run_in_float32
    with reader.reading():
      blocks = reader.methods[self._number]["blocks"]
      self._starts = list(itertools.accumulate((each["samples"] for each in blocks), initial=0))
      self.needs_single_samples = any(
        each["shapes"] != blocks[0]["shapes"] or not all(each["has_rows"]) for each in blocks
      )
    self.count = self._starts[-1]
    self.warning: DecodedByAnotherPillow | None = None
    self._latest: tuple[int, RecordedRows] | None = None
    self._require_the_options(recorder.options_of(request))

  def _require_the_options(self, now: Mapping[str, str]) -> None:
    then = self._method.options
    changed = [
      f"--{name} was {then.get(name, 'not given')}, and is now {now.get(name, 'not given')}"
      for name in sorted(then.keys() | now.keys())
      if then.get(name) != now.get(name)
    ]
    if changed:
      raise UsageError(
        f"{self.name} was recorded with another preprocessing: {'; '.join(changed)}. Give the same "
        "options, or record it again."
      )

  def watch(self, targets: Sequence[BoundFile]) -> None:
    """Raises if a target takes its samples at another size."""
    for target in targets:
      for wanted, tensor in zip(
        self.specs.inputs, target.binding.takes_in_source_order, strict=True
      ):
        ours, theirs = less_the_batch(wanted.shape), less_the_batch(tensor.shape)
        if (
          ours is not None and theirs is not None and not channel_order.could_be_equal(ours, theirs)
        ):
          raise UsageError(
            f"{self.name} was recorded with samples of {specs.describe_type(wanted)}, and "
            f"{target.file.name} takes {tensor.type}, so they would be resized in another way. "
            "Record the model that this file was made from."
          )

  def answer(self, call: Call) -> Outputs:
    indices = call.samples.indices
    if indices.max() >= self.count:
      raise given_outputs.wrong_count(self.name, self.count, samples=None)
    try:
      recorded = self._rows(indices)
      self._require_the_samples(call, recorded.sketches)
    except UsageError as error:  # A damaged file is no failure of a model.
      raise BadReferenceError(str(error)) from None
    outputs = {}
    for number, name in enumerate(self.ends.output_names):
      rows = _as_dtype(recorded.outputs[number], self.specs.outputs[number].dtype)
      outputs[name] = call.filled(rows) if recorded.has_rows[number] else rows[0, ...]
    return outputs

  def _rows(self, indices: np.ndarray) -> RecordedRows:
    """Returns the samples at these indices, from the blocks that they are in."""
    sketches, outputs = [], []
    numbers = itertools.groupby(indices.tolist(), lambda i: bisect.bisect(self._starts, i) - 1)
    for number, within in numbers:
      if self._latest is None or self._latest[0] != number:
        self._latest = number, self._reader.block(self._number, number)
      block = self._latest[1]
      rows = np.array(list(within)) - self._starts[number]
      sketches.append(block.sketches[rows])
      outputs.append([output[rows] for output in block.outputs])
    joined = [np.concatenate(parts) for parts in zip(*outputs, strict=True)]
    return RecordedRows(np.concatenate(sketches), joined, block.has_rows)

  def _require_the_samples(self, call: Call, recorded: np.ndarray) -> None:
    row = other_samples.first_unlike(call, recorded)
    if row is None:
      return
    then = self._method.pillow
    if then and then != recorder.pillow_version() and other_samples.are_near(call, recorded):
      self.warning = DecodedByAnotherPillow(then, installed=recorder.pillow_version())
      self.has_other_pixels = True
      return
    blocks = range(len(self._starts) - 1)
    every_sketch = (self._reader.sketches(self._number, block) for block in blocks)
    raise UsageError(other_samples.explanation(self.name, call, row, recorded[row], every_sketch))

  def check_use(self, samples: int, carries_state: bool) -> None:
    if samples != self.count:
      raise given_outputs.wrong_count(self.name, self.count, samples)

  def writes_state(self) -> bool:
    return self._method.state in (StateSeen.WRITTEN, StateSeen.CHANGES)

  def origins(self) -> Mapping[str, Origin]:
    return self._method.origins

  def interface(self) -> Interface:
    return self._method.interface

  def input_scales(self) -> Mapping[int, InputScale]:
    return self._method.input_scales


def _as_dtype(stored: np.ndarray, dtype: str) -> np.ndarray:
  if dtype == "string":
    return dtypes.as_bytes(stored)
  return stored.astype(dtypes.as_dtype(dtype), copy=False)
