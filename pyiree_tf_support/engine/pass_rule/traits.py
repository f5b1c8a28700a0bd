"""What kind of thing a target is."""

import dataclasses

from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance


@dataclasses.dataclass(frozen=True)
class TargetTraits:
  """What the engine and the rule need to know of a target, besides its answers.

  Attributes:
    tolerance: Its own, for a validation that states none.
    is_prebuilt: It is a file that was made elsewhere, perhaps of another model.
    can_be_read: Its weights and tensors can be looked at.
    quantizes: It was told to give up precision.
    computes_in_float32: Neither its file nor its runtime shows anything that is quantised or in
      half precision.
    is_in_half_precision: Its runtime computes float32 ops in float16.
    has_quantized_activations: It is accurate only on data like that which it was calibrated on.
    runs_apart: Another thread can make its calls while the reference makes its own.
    takes_one_core: It runs on one core and on no device, so several such calls can run at once.
  """

  tolerance: Tolerance = BY_DTYPE
  is_prebuilt: bool = False
  can_be_read: bool = False
  quantizes: bool = False
  computes_in_float32: bool = False
  is_in_half_precision: bool = False
  has_quantized_activations: bool = False
  runs_apart: bool = False
  takes_one_core: bool = False
