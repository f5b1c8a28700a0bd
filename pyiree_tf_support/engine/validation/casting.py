"""Giving samples the dtype of the input that they are for."""

import numpy as np

from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation import specs
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import conversion, dtypes, text


def fitted(array: np.ndarray, wanted: Wanted, samples: Samples) -> np.ndarray:
  """Returns a call's array as the input takes it. `samples` are for an error's message."""
  native = conversion.to_native(array)
  in_dtype = converted(native, wanted.dtype)
  has_the_shape = specs.fits(native.shape, wanted.shape)
  if in_dtype is not None and has_the_shape:
    return in_dtype
  fix = "Convert it yourself, since that may change its values" if has_the_shape else "Reshape it"
  raise UsageError(
    f"The input {wanted.names[0]}, from sample {samples.name(0)}, must be "
    f"{specs.describe_type(wanted)}, not {text.describe(array)}. {fix}."
  )


def converted(array: np.ndarray, dtype_name: str | None) -> np.ndarray | None:
  """Returns None if converting would do more to a value than round a float."""
  if dtype_name == "string":
    return conversion.convert(array, np.dtype(object))
  if dtype_name in (None, dtypes.dtype_name(array.dtype)):
    return array
  try:
    dtype = dtypes.as_dtype(dtype_name)
  except TypeError:  # numpy has no such dtype, so only the reference can tell what fits it.
    return array
  return conversion.convert(array, dtype)
