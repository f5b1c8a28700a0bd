"""The functions of `tf.math`, on static and dynamic shapes, with ordinary and edge inputs.

A small sample is defined by default, and every function with `PYIREE_TF_SLOW=1`.
"""

import dataclasses
import os
from collections.abc import Callable

import numpy as np
import tensorflow as tf
from absl.testing import flagsaver

from pyiree_tf_support import tf_test_utils, tf_utils
from pyiree_tf_support.support import flags

SAMPLE = ("exp", "pow", "reduce_max", "top_k")
# The sample runs on every backend. The rest takes long, so it runs on these unless you name others.
SWEPT_BACKENDS = ["tf_eager", "tf_xla", "iree_llvmcpu", "tflite", "tflite_reference"]

EDGES = 24  # `edge_values` needs this many elements to hold every value.
WIDE, POSITIVE, WITHIN_ONE, PROBABILITY = (-3, 3), (0.25, 3), (-0.95, 0.95), (0.05, 0.95)
SEGMENT_IDS = np.array([0, 0, 1, 2, 2, 2], np.int32)


@dataclasses.dataclass(frozen=True)
class Case:
  """How to call a function.

  Attributes:
    ordinary, edge: Each returns the arguments. Both give the same shapes, so they share a program.
    call: Takes the function and those arguments.
  """

  ordinary: Callable
  edge: Callable | None = None
  call: Callable = lambda function, *args: function(*args)


def floats(shape, bounds=WIDE):
  return tf_utils.uniform(shape, np.float32, *bounds)


def edge_pairs():
  """Every ordered pair of edge values, so that the verdict does not depend on the seed."""
  return np.meshgrid(*[tf_utils.edge_values([EDGES])] * 2)


def unary(bounds=WIDE):
  shape = (4, EDGES // 4)
  return Case(lambda: [floats(shape, bounds)], lambda: [tf_utils.edge_values(shape)])


def binary(first=WIDE, second=WIDE, **fields):
  shape = (EDGES, EDGES)
  return Case(lambda: [floats(shape, first), floats(shape, second)], edge_pairs, **fields)


def comparison():
  """Whole numbers, so that ties and zeros are common."""
  return Case(lambda: list(np.round(floats((2, EDGES, EDGES)))), edge_pairs)


def along_rows(bounds=WIDE, **options):
  """Each edge row repeats one value and ends in another, which leaves little room for rounding."""

  def edge():
    x, y = edge_pairs()
    return [np.stack([x.ravel(), x.ravel(), y.ravel()], axis=1)]

  return Case(
    lambda: [floats((EDGES**2, 3), bounds)], edge, lambda function, x: function(x, **options)
  )


def booleans(count, **options):
  return Case(
    lambda: list(tf_utils.uniform((count, 16, 3), bool)),
    call=lambda function, *args: function(*args, **options),
  )


def complex_parts():
  return binary(call=lambda function, real, imag: function(tf.complex(real, imag)))


def segments(ids, *options):
  return Case(lambda: [floats((6, 4)), ids], call=lambda function, *args: function(*args, *options))


def labels(count):
  return tf_utils.uniform([count], np.int32, 0, 4)


def each(names, case):
  return dict.fromkeys(names.split(), case)


CASES = {
  **each(
    "abs asinh atan bessel_i0 bessel_i0e bessel_i1 bessel_i1e ceil cos cosh erf erfc exp expm1 "
    "floor is_finite is_inf is_nan log_sigmoid negative reciprocal reciprocal_no_nan rint round "
    "sigmoid sign sin sinh softplus softsign square tanh",
    unary(),
  ),
  **each("acos asin atanh erfinv log1p tan", unary(WITHIN_ONE)),
  **each("digamma lgamma log rsqrt sqrt", unary(POSITIVE)),
  **each("erfcinv ndtri", unary(PROBABILITY)),
  "acosh": unary((1.1, 4)),
  **each(
    "add atan2 divide floordiv floormod maximum minimum mod multiply nextafter squared_difference "
    "subtract truediv",
    binary(),
  ),
  **each("xdivy xlog1py xlogy", binary(WIDE, POSITIVE)),
  **each("igamma igammac", binary(POSITIVE, POSITIVE)),
  "pow": binary(POSITIVE, WIDE),
  "zeta": binary((1.5, 4), (1, 3)),
  **each("accumulate_n add_n", binary(call=lambda function, x, y: function([x, y]))),
  "polyval": binary(call=lambda function, x, y: function([x, y], x)),
  **each(
    "divide_no_nan equal greater greater_equal less less_equal multiply_no_nan not_equal",
    comparison(),
  ),
  **each("angle conj imag real", complex_parts()),
  **each(
    "argmax argmin cumprod cumsum cumulative_logsumexp l2_normalize log_softmax "
    "reduce_euclidean_norm reduce_logsumexp reduce_max reduce_mean reduce_min reduce_prod "
    "reduce_std reduce_sum reduce_variance softmax",
    along_rows(axis=1),
  ),
  "lbeta": along_rows(POSITIVE),
  "top_k": along_rows(k=2),
  "count_nonzero": dataclasses.replace(
    along_rows(axis=1), ordinary=lambda: [np.round(floats((EDGES**2, 3)))]
  ),
  "zero_fraction": dataclasses.replace(unary(), ordinary=lambda: [np.round(floats((4, 6)))]),
  **each(
    "is_non_decreasing is_strictly_increasing",
    Case(lambda: [np.sort(floats([6])), floats([6])], call=lambda f, x, y: (f(x), f(y))),
  ),
  "logical_not": booleans(1),
  **each("logical_and logical_or logical_xor", booleans(2)),
  **each("reduce_all reduce_any", booleans(1, axis=1)),
  **each("segment_max segment_mean segment_min segment_prod segment_sum", segments(SEGMENT_IDS)),
  **each(
    "unsorted_segment_max unsorted_segment_mean unsorted_segment_min unsorted_segment_prod "
    "unsorted_segment_sqrt_n unsorted_segment_sum",
    segments(np.roll(SEGMENT_IDS, 2), 3),
  ),
  "betainc": Case(lambda: [*floats((2, 4, 6), POSITIVE), floats((4, 6), PROBABILITY)]),
  "bincount": Case(lambda: [labels(12)], call=lambda f, x: f(x, minlength=4, maxlength=4)),
  "confusion_matrix": Case(lambda: [labels(12), labels(12)], call=lambda f, x, y: f(x, y, 4)),
  "in_top_k": Case(lambda: [labels(6), floats((6, 4))], call=lambda f, x, y: f(x, y, 2)),
  "invert_permutation": Case(lambda: [tf_utils.random_permutation([8], np.int32)]),
  "polygamma": Case(lambda: [np.round(floats((4, 6), (1, 3))), floats((4, 6), (1, 3))]),
  "scalar_mul": Case(lambda: [floats(()), floats((4, 6))]),
}


class MathTest(tf_test_utils.TracedModuleTestCase):
  def setUp(self):
    super().setUp()
    function = self._testMethodName.removeprefix("test_").split("__")[0]
    if function not in SAMPLE and not flags.current_settings().target_backends:
      self.enter_context(flagsaver.flagsaver(target_backends=SWEPT_BACKENDS))
    # XLA gives its wrong answer after some 20 s, so near that limit the status would vary.
    if function == "igamma" and self._testMethodName.endswith("__edge"):
      self.enter_context(flagsaver.flagsaver(run_timeout=3))


def add_test(name, function, call, make_args, dynamic):
  """Gives each test a module of its own, so that only what runs is compiled."""
  signature = [tf.TensorSpec(np.shape(arg), arg.dtype) for arg in make_args()]
  if dynamic:
    signature = tf_utils.apply_function(signature, tf_utils.make_dims_dynamic)

  @tf_test_utils.tf_function_unit_test(
    name=name, input_signature=signature, input_args=make_args, autograph=False
  )
  def run(self, *args):
    return call(function, *args)

  MathTest.generate_unit_tests(type(name, (tf_test_utils.TestModule,), {"run": run}))


for function_name in sorted(CASES) if os.environ.get("PYIREE_TF_SLOW") == "1" else SAMPLE:
  case = CASES[function_name]
  for shapes in ("static", "dynamic"):
    for inputs in ("ordinary", "edge"):
      if make_args := getattr(case, inputs):
        name = f"{function_name}__{shapes}__{inputs}"
        add_test(name, getattr(tf.math, function_name), case.call, make_args, shapes == "dynamic")


if __name__ == "__main__":
  tf.test.main()
