"""How far a float may be from the reference.

A finite element matches when `|target - reference| <= atol + rtol * |reference|`.
"""

import dataclasses
import math
import numbers

import numpy as np

from pyiree_tf_support.values import dtypes

# Both rtol and atol, by the reference's dtype. Any other float gets its own epsilon.
DEFAULTS = {
  "float64": 1e-7,  # Just below float32's epsilon.
  "complex128": 1e-7,
  "float32": 1e-5,  # About 80 epsilons, which leaves room for sums in another order.
  "complex64": 1e-5,
  "float16": 1e-3,  # About one epsilon.
  "bfloat16": 1.6e-2,  # About two.
}


@dataclasses.dataclass(frozen=True)
class Tolerance:
  """An rtol and an atol. Either may be None, which means that it was not given.

  `otherwise` fills such a gap from another tolerance, and `resolve` from the dtype's default.
  """

  rtol: float | None = None
  atol: float | None = None

  def __post_init__(self) -> None:
    for name in ("rtol", "atol"):
      value = getattr(self, name)
      if value is None:
        continue
      if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value.item()
      if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
        raise ValueError(f"{name} must be a finite number that is not negative, not {value!r}.")
      object.__setattr__(self, name, float(value))

  def otherwise(self, fallback: "Tolerance") -> "Tolerance":
    """Returns this tolerance, with what it leaves open taken from `fallback`."""
    if self.rtol is None and self.atol is None:
      return fallback
    return Tolerance(
      fallback.rtol if self.rtol is None else self.rtol,
      fallback.atol if self.atol is None else self.atol,
    )

  def resolve(self, dtype: np.dtype) -> tuple[float, float]:
    """Returns rtol and atol for a float or complex reference."""
    default = DEFAULTS.get(dtypes.dtype_name(dtype))
    if default is None:
      default = float(dtypes.float_info(dtype).eps)
    return (
      default if self.rtol is None else self.rtol,
      default if self.atol is None else self.atol,
    )


BY_DTYPE = Tolerance()
EXACT = Tolerance(0.0, 0.0)
# For a trace on a runtime that computes in float16. It is ten epsilons and not one, since there
# every op of the model rounds, and so does each step of a sum.
IN_HALF_PRECISION = Tolerance(1e-2, 1e-2)
