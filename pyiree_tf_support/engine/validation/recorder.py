"""Saving a reference's answers, with all that it takes to stand in for that reference later."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.datasets import pixel_scaling
from pyiree_tf_support.datasets.dataset import Dataset, Wanted
from pyiree_tf_support.datasets.folders import ImageFolder
from pyiree_tf_support.datasets.recordings import RecordedRows, RecordingWriter
from pyiree_tf_support.diagnosis.reference_facts import OutputsRecorded, ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.integer_samples import InputScale
from pyiree_tf_support.engine.validation.reference import BadReferenceError, Reference, StateSeen
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.specs import Interface, MethodSpecs, OutputSpec
from pyiree_tf_support.values import dtypes, sketch
from pyiree_tf_support.values.origin import Origin


@dataclasses.dataclass(frozen=True)
class RecordedMethod:
  """What a recording says of one method, besides its samples.

  Attributes:
    model: The reference's name.
    options: The value of each option that changes the reference's answers, as it is typed.
    pillow: The release that decoded the samples, if they were images.
    has_low_precision, gives_float16, was_run_in_float32: As in `Reference`.
  """

  model: str
  specs: MethodSpecs
  interface: Interface
  input_scales: Mapping[int, InputScale]
  options: Mapping[str, str]
  origins: Mapping[str, Origin] = dataclasses.field(default_factory=dict)
  state: StateSeen = StateSeen.UNKNOWN
  pillow: str | None = None
  has_low_precision: bool = False
  gives_float16: bool = False
  was_run_in_float32: bool = False

  @property
  def output_names(self) -> Sequence[str]:
    return self.interface["outputs"]["names"][0]

  @classmethod
  def from_fields(cls, fields: Mapping[str, Any]) -> "RecordedMethod":
    """Takes what `dataclasses.asdict` and JSON have made of one."""
    inputs = [Wanted(**each) for each in fields["specs"]["inputs"]]
    outputs = [OutputSpec(**each) for each in fields["specs"]["outputs"]]
    origins = {
      name: Origin(**{**origin, "position_axes": tuple(origin["position_axes"])})
      for name, origin in fields["origins"].items()
    }
    return cls(
      model=fields["model"],
      specs=MethodSpecs(**{**fields["specs"], "inputs": inputs, "outputs": outputs}),
      interface=fields["interface"],
      input_scales={int(key): InputScale(*each) for key, each in fields["input_scales"].items()},
      options=dict(fields["options"]),
      origins=origins,
      state=StateSeen(fields["state"]),
      pillow=fields["pillow"],
      has_low_precision=bool(fields.get("has_low_precision", fields["input_scales"])),
      gives_float16=bool(fields.get("gives_float16")),
      was_run_in_float32=bool(fields.get("was_run_in_float32")),
    )


class Recorder:
  """Takes each batch of each method in turn, and then saves them all.

  Attributes:
    methods_ended: How many methods have had all of their samples.
  """

  def __init__(self, request: Request) -> None:
    assert request.save_expected is not None
    self._options = options_of(request)
    self._writer = RecordingWriter(request.save_expected)
    self._method: RecordedMethod | None = None
    self._samples = 0
    self._has_images = False
    self.methods_ended = 0

  def add(self, reference: Reference, call: Call, expected: Outputs) -> None:
    if self._method is None:
      self._method = _described(reference, call, expected, self._options)
    names = self._method.output_names
    if set(expected) != set(names):
      raise BadReferenceError(
        f"{reference.name} has other outputs for {call.samples.name(0)} than for the first sample, "
        "so they cannot be recorded. Record each kind of sample on its own."
      )
    rows = RecordedRows(
      sketches=sketches_of(call),
      outputs=[call.rows(name, expected[name]) for name in names],
      has_rows=[call.has_rows(expected[name]) for name in names],
    )
    self._writer.add(rows)
    self._samples += len(call.samples)

  def end_method(self, origins: Mapping[str, Origin], state: StateSeen, dataset: Dataset) -> None:
    assert self._method
    self._has_images = dataset.holds_images
    pillow = pillow_version() if dataset.holds_images else None
    method = dataclasses.replace(self._method, origins=origins, state=state, pillow=pillow)
    self._writer.end_method(dataclasses.asdict(method))
    self._method = None
    self.methods_ended += 1

  def save(self) -> OutputsRecorded:
    self._writer.save()
    return OutputsRecorded(str(self._writer.path), self._samples, self._has_images)

  def close(self) -> None:
    self._writer.close()


def sketches_of(call: Call) -> np.ndarray:
  """Returns, by sample and input, the number of its elements and then its sketch."""
  found = []
  for rows in call.input_rows():
    found.append(np.column_stack([np.full(len(rows), rows[:1].size), sketch.of_rows(rows)]))
  return np.stack(found, axis=1)


def options_of(request: Request) -> dict[str, str]:
  """Returns the value of each option that a recording depends on, by its name, if it is given."""
  data = request.dataset
  has_own_scaling = isinstance(data, ImageFolder) and data.pixel_range is not None
  stated = data if has_own_scaling else request
  scaling = pixel_scaling.stated(stated.pixel_range, stated.mean, stated.std)
  options = {"reset_state": "given"} if request.reset_state else {}
  if request.run is not None:  # A loop resets the state anyway.
    options = {"run": "given"}
  if scaling:
    options["pixel_range"] = _as_typed([scaling.low, scaling.high])
    if set(scaling.mean) != {0}:
      options["mean"] = _as_typed(scaling.mean if len(set(scaling.mean)) > 1 else scaling.mean[:1])
    if set(scaling.std) != {1}:
      options["std"] = _as_typed(scaling.std if len(set(scaling.std)) > 1 else scaling.std[:1])
  return options


def _as_typed(numbers: Sequence[float]) -> str:
  return ",".join(f"{number:g}" for number in numbers)


def pillow_version() -> str:
  import PIL

  return PIL.__version__


def _described(
  reference: Reference, call: Call, expected: Outputs, options: Mapping[str, str]
) -> RecordedMethod:
  """Returns what a reference's first call shows of it."""
  specs, interface = reference.specs, reference.interface()
  if not specs.inputs:  # It has no input signature, so the samples stand for one.
    names = [key if isinstance(key, str) else f"input_{key}" for key in call.keys]
    inputs = [
      Wanted([name], dtypes.dtype_name(array.dtype), [None] * array.ndim)
      for name, array in zip(names, call.inputs, strict=True)
    ]
    outputs = [OutputSpec(dtypes.dtype_name(array.dtype)) for array in expected.values()]
    specs = dataclasses.replace(specs, inputs=inputs, outputs=outputs)
    if any(isinstance(key, str) for key in call.keys):  # Its graph may have them in another order.
      interface["inputs"] = {"names": [names], "signature": None, "function": None, "own": None}
  interface = {key: interface[key] for key in ("functions", "others", "inputs", "outputs")}
  is_narrow = any(dtypes.is_narrow_float(array.dtype) for array in expected.values())
  has_low_precision = reference.has_low_precision or is_narrow
  # A `.vmfb` may hide a low precision as it does its state, and so may a function or arrays.
  is_a_readable_file = reference.kind == ReferenceKind.FILE and not reference.may_hide_state
  can_be_seen = reference.kind == ReferenceKind.MODEL or is_a_readable_file
  return RecordedMethod(
    model=reference.name,
    specs=specs,
    interface=interface,
    input_scales=reference.input_scales(),
    options=options,
    has_low_precision=has_low_precision,
    gives_float16=reference.gives_float16,
    was_run_in_float32=reference.was_run_in_float32 or (can_be_seen and not has_low_precision),
  )
