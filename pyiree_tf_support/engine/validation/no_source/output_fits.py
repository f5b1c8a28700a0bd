"""Matching the user's expected outputs to a file's, and giving them its shapes and dtypes."""

import contextlib
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.runtimes.file_reader import Tensor
from pyiree_tf_support.engine.validation import channel_order, shaping
from pyiree_tf_support.engine.validation.calls import Call, Key
from pyiree_tf_support.engine.validation.no_source import file_ends
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.no_source.file_ends import InterfaceSide, MethodEnds
from pyiree_tf_support.engine.validation.no_source.given_outputs import RowsByKey
from pyiree_tf_support.engine.validation.reference import BadReferenceError
from pyiree_tf_support.engine.validation.specs import OutputSpec, Sizes
from pyiree_tf_support.support.errors import BackendError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import conversion, dtypes, text


@dataclasses.dataclass(frozen=True)
class OutputForm:
  """How the lead gives one output.

  Attributes:
    tensor: As the file declares it.
    sizes: The shapes that one sample may have: that of the first, and the declared one.
    has_rows: It has a batch axis.
  """

  tensor: Tensor
  spec: OutputSpec
  sizes: Sequence[Sizes]
  has_rows: bool

  def fitted(self, rows: np.ndarray) -> np.ndarray | None:
    """Returns samples in this shape, if that takes no more than axes of size 1 or a folded row."""
    for loosely in (False, True):
      for sizes in self.sizes:
        shape = shaping.fitting_shape(rows.shape[1:], sizes, loosely)
        if shape is not None:
          return rows.reshape(len(rows), *shape)
    return None

  def channels_of(self, rows: np.ndarray) -> channel_order.ChannelsAt | None:
    """Returns where samples have their channels, if this has them at the other end."""
    given = [size for size in rows.shape[1:] if size != 1]
    return channel_order.of_misfit(given, [size for size in self.sizes[0] or () if size != 1])

  def is_own_integers(self, rows: np.ndarray) -> bool:
    return bool(self.tensor.scale) and rows.dtype == self.tensor.dtype


def forms_of(lead: BoundFile, first: Call) -> list[OutputForm]:
  """Returns the form of each output. It runs the file, which may not declare their shapes."""
  answer = {}
  with contextlib.suppress(BackendError):  # It fails again as a target, and is reported then.
    answer = lead.run(first.inputs, CallRecord())
  lead.reset()
  forms = []
  outputs = zip(lead.ends.output_names, lead.returns, lead.ends.specs.outputs, strict=True)
  for name, tensor, spec in outputs:
    sizes = [spec.shape if first.samples.whole else shaping.less_the_batch(spec.shape)]
    has_rows = not first.samples.whole
    if name in answer:
      has_rows = first.has_rows(answer[name])
      seen = answer[name].shape[1:] if has_rows else answer[name].shape
      sizes = [seen] if spec.shape is None else [seen, *sizes]
    forms.append(OutputForm(tensor, spec, sizes, has_rows))
  return forms


class OutputFits:
  """Which of the lead's outputs each expected one is.

  Args:
    name: What messages call the expected outputs.
    first: Those of the first sample.

  Attributes:
    ends: The lead's inputs, and the expected outputs in its shapes and dtypes.
  """

  def __init__(
    self, name: str, first: RowsByKey, lead: BoundFile, forms: Sequence[OutputForm]
  ) -> None:
    self._name = name
    self._file_name = lead.file.name
    if len(first) > len(forms):
      raise BadReferenceError(
        f"There are {len(first)} outputs in {name}, {text.describe(first)}, and "
        f"{lead.file.name} gives {len(forms)}. Leave out those that the file is not meant to have."
      )
    interface = {**lead.ends.interface, "outputs": _side_of(list(first))}
    as_given = [_spec_to_match_by(rows, forms) for rows in first.values()]
    specs = dataclasses.replace(lead.ends.specs, outputs=as_given)
    matched = BoundFile(lead.file, MethodEnds(specs, interface), lead.job)
    form_at = dict(zip(lead.binding.outputs, forms, strict=True))
    self._forms = dict(zip(first, (form_at[at] for at in matched.binding.outputs), strict=True))
    outputs = [form.spec for form in self._forms.values()]
    self.ends = MethodEnds(dataclasses.replace(specs, outputs=outputs), interface)
    for key, rows in first.items():
      self._require_the_shape(key, rows)

  def forms(self) -> Mapping[str, OutputForm]:
    return dict(zip(self.ends.output_names, self._forms.values(), strict=True))

  def outputs(self, given: RowsByKey, call: Call) -> dict[str, np.ndarray]:
    """Returns the expected outputs as the file would give them for a call."""
    outputs = {}
    for name, (key, form) in zip(self.ends.output_names, self._forms.items(), strict=True):
      if key not in given:
        continue  # The stream reports that.
      fitted = form.fitted(given[key])
      rows = self._converted(name, given[key] if fitted is None else fitted, form)
      outputs[name] = call.filled(rows) if form.has_rows else rows[0, ...]
    return outputs

  def _require_the_shape(self, key: Key, rows: np.ndarray) -> None:
    """Raises unless the first sample's output can be given the shape that the file gave it."""
    form = self._forms[key]
    if dataclasses.replace(form, sizes=form.sizes[:1]).fitted(rows) is not None:
      return
    name = self.ends.output_names[list(self._forms).index(key)]
    theirs = Tensor(None, form.spec.dtype, form.sizes[0]).type
    shapes = (
      f"For one sample, {name} is {text.describe(rows[0, ...])} in {self._name}, and {theirs} in "
      f"{self._file_name}"
    )
    at = form.channels_of(rows)
    if at:
      raise BadReferenceError(
        f"{shapes}: it has {at.against('the file')}. Transpose it, as {at.move} does."
      )
    if rows.ndim > 1 and form.fitted(rows[0]) is not None:
      raise BadReferenceError(
        f"{shapes}, so the count of samples differs. Give one row for each, along the first axis."
      )
    if rows.size == 1 and rows.dtype.kind in "iu":
      raise BadReferenceError(f"{shapes}. If those are classes, give them as --labels.")
    raise BadReferenceError(f"{shapes}. Give this model's outputs.")

  def _converted(self, name: str, rows: np.ndarray, form: OutputForm) -> np.ndarray:
    """Returns samples in the dtype that the file's stand for. Only floats may be rounded."""
    rows = conversion.to_native(rows)
    if form.tensor.scale and form.is_own_integers(rows):
      return dtypes.dequantize(rows, *form.tensor.scale)
    dtype = np.dtype(object) if form.spec.dtype == "string" else dtypes.as_dtype(form.spec.dtype)
    converted = conversion.convert(rows, dtype)
    if converted is None and rows.dtype.kind in "biuf" and dtype.kind in "biuf":
      with np.errstate(all="ignore"):  # Whole numbers may have been saved as floats.
        cast = rows.astype(dtype)
      converted = cast if np.array_equal(cast, rows) else None
    if converted is None:
      raise BadReferenceError(
        f"In {self._name}, {name} has {dtypes.dtype_name(rows.dtype)} values that the "
        f"{form.spec.dtype} of {self._file_name} cannot hold. Give this model's outputs."
      )
    return converted


def _side_of(keys: Sequence[Key]) -> InterfaceSide:
  if all(isinstance(key, int) for key in keys):
    return file_ends.counted_side(len(keys), "output", ["function", matching.OWN_ORDER])
  return file_ends.named_side([str(key) for key in keys])


def _spec_to_match_by(rows: np.ndarray, forms: Sequence[OutputForm]) -> OutputSpec:
  """Returns an expected output's type, in the shape of the file's outputs that it could be."""
  alike = [form for form in forms if form.fitted(rows) is not None]
  alike = alike or [form for form in forms if form.channels_of(rows)]
  exact = [form for form in alike if form.sizes[0] == rows.shape[1:]]
  shapes = [form.spec.shape for form in exact or alike]
  is_clear = bool(shapes) and all(shape == shapes[0] for shape in shapes)
  return OutputSpec(dtypes.dtype_name(rows.dtype), shapes[0] if is_clear else None)
