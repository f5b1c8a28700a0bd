"""Fitting a call's values to a file's function, and its results back: dtypes and batch sizes."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.runtimes.file_reader import Tensor
from pyiree_tf_support.support.errors import BackendError, Stage, Status
from pyiree_tf_support.values import dtypes, text


@dataclasses.dataclass(frozen=True)
class Binding:
  """A function of a file, matched to a method of the source.

  Attributes:
    takes, returns: The function's own values, in the file's order.
    inputs, outputs: For each of the source's values, its position among those.
    output_dtypes: What the source returns.
    may_split: Whether one call may become several, which is not so for a method with state.
  """

  function: str
  takes: Sequence[Tensor]
  returns: Sequence[Tensor]
  inputs: Sequence[int]
  outputs: Sequence[int]
  output_dtypes: Sequence[str | None]
  may_split: bool

  @property
  def takes_in_source_order(self) -> list[Tensor]:
    return [self.takes[place] for place in self.inputs]

  @property
  def input_scales(self) -> dict[int, tuple[str, float, int]]:
    """The dtype, scale and zero point of each quantised input, by its position in the source."""
    return {
      position: (str(tensor.dtype), *tensor.scale)
      for position, tensor in enumerate(self.takes_in_source_order)
      if tensor.scale
    }

  def in_file_order(self, inputs: Arrays) -> list[np.ndarray]:
    return [inputs[self.inputs.index(place)] for place in range(len(inputs))]


def needs_quantizing(array: np.ndarray, tensor: Tensor) -> bool:
  """Whether an array has the real values for a tensor that takes integers with a scale."""
  if not tensor.scale or dtypes.dtype_name(array.dtype) == tensor.dtype:
    return False
  return array.dtype.kind in "iu" or dtypes.is_float(array.dtype)


def converted(array: np.ndarray, tensor: Tensor) -> np.ndarray:
  """Returns an argument in the dtype that the file takes, or raises `ValueError`.

  A trace holds arguments as they were given, before the signature converted them.
  """
  if matching.fits(Tensor(None, None, array.shape), tensor):
    if tensor.dtype in (None, dtypes.dtype_name(array.dtype)):
      if tensor.dtype == "string":
        return dtypes.as_bytes(array)
      return array.astype(array.dtype.newbyteorder("="), copy=False)
    if _can_be_cast(array, tensor):
      return array.astype(dtypes.as_dtype(tensor.dtype))
  raise _misfit(array, tensor)


def _can_be_cast(array: np.ndarray, tensor: Tensor) -> bool:
  """Whether an array may be cast to the tensor's dtype: floats may round, but nothing else."""
  if tensor.dtype == "string" or dtypes.is_string(array.dtype):
    return False
  dtype = dtypes.as_dtype(tensor.dtype)
  if dtypes.is_inexact(dtype):
    return dtype.kind == "c" or array.dtype.kind != "c"
  if array.dtype.kind not in "iu" or dtype.kind not in "iu":
    return False
  # IREE's tensors have no name and its integers no sign, so one of the right width goes in as is.
  if not tensor.name and array.dtype.itemsize == dtype.itemsize:
    return True
  return np.array_equal(array.astype(dtype), array)


def _misfit(array: np.ndarray, tensor: Tensor) -> ValueError:
  return ValueError(f"it takes {tensor.type}, not {text.describe(array)}")


def in_batches(arrays: Arrays, binding: Binding) -> list[Arrays]:
  """Returns the inputs of each call, cutting them up if the file has a fixed batch size.

  For example, 5 samples for a batch size of 2 make three calls, and the last sample is repeated
  to fill the third. Raises `ValueError` if the inputs cannot be cut like that.
  """
  sizes = [tensor.shape[0] if tensor.shape else None for tensor in binding.takes]
  of_another_size = [
    i for i, size in enumerate(sizes) if size is not None and size != len(arrays[i])
  ]
  if not of_another_size:
    return [arrays]
  first = of_another_size[0]
  total, size = len(arrays[first]), sizes[first] or 0
  are_alike = all((len(arrays[i]), sizes[i]) == (total, size) for i in of_another_size)
  if not are_alike or not _can_be_split(binding, total, size):
    raise _misfit(arrays[first], binding.takes[first])
  # An input whose batch size is open is cut along with the others.
  batched = [
    i for i, array in enumerate(arrays) if sizes[i] is None and array.shape[:1] == (total,)
  ]
  return _cut(arrays, {*of_another_size, *batched}, total, size)


def _can_be_split(binding: Binding, total: int, size: int) -> bool:
  """Whether `total` samples can go in calls of `size`, whose results have a row for each."""
  if not binding.may_split or not total or not size:
    return False
  shapes = [binding.returns[place].shape for place in binding.outputs]
  known = [shape for shape in shapes if shape is not None]
  return all(shape and shape[0] in (None, size) for shape in known)


def _cut(arrays: Arrays, batched: set[int], total: int, size: int) -> list[Arrays]:
  """Returns each call's inputs: `size` rows of the `batched` arrays, and the others whole."""
  calls: list[Arrays] = []
  for start in range(0, total, size):
    rows: slice | np.ndarray = slice(start, start + size)  # A slice copies nothing.
    if start + size > total:
      rows = np.minimum(np.arange(start, start + size), total - 1)
    calls.append([array[rows] if i in batched else array for i, array in enumerate(arrays)])
  return calls


def joined(parts: Arrays, total: int, size: int) -> np.ndarray:
  """Returns one output for `total` samples, from the calls of `size` that they were cut into."""
  if any(part.shape != (size, *parts[0].shape[1:]) for part in parts):
    summary = f"the file takes batches of {size}, but returns {text.describe(parts[0])} for one"
    raise BackendError(Status.MISMATCH, Stage.RUN, summary)
  return np.concatenate(parts)[:total]


def as_the_source_has_it(output: np.ndarray, tensor: Tensor, wanted: str | None) -> np.ndarray:
  """Returns a file's output dequantised, or with its sign, as the source's dtype asks.

  `tensor` is the output as the file declares it, and `wanted` the source's dtype.
  """
  # Any other type may have another name in numpy, and a `.vmfb`'s values have no names.
  has_a_plain_type = tensor.name and tensor.dtype in ("float32", "int32", "int64", "bool")
  if (tensor.scale or has_a_plain_type) and output.dtype.name != tensor.dtype:
    summary = (
      f"the runtime returned {output.dtype.name} for {tensor.name}, and not the file's own "
      f"{tensor.dtype}"
    )
    raise BackendError(Status.MISMATCH, Stage.RUN, summary)
  if tensor.scale and wanted == "float32":
    return dtypes.dequantize(output, *tensor.scale)
  # IREE's tensors have no name and its integers no sign, so its int8 may be the source's uint8.
  is_signless = not tensor.name and wanted == f"u{output.dtype.name}"
  return output.view(dtypes.as_dtype(wanted)) if is_signless else output
