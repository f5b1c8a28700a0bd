import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, tf_test_utils, tf_utils, trace_utils
from tests import harness

unit_test = tf_test_utils.tf_function_unit_test
from_signatures = tf_test_utils.unit_test_specs_from_signatures
VECTOR = [tf.TensorSpec([3])]


class Examples(tf_test_utils.TestModule):
  @unit_test(input_signature=VECTOR)
  def drawn(self, x):
    return x + x

  @unit_test(input_signature=[tf.TensorSpec([None])], input_generator=tf_utils.ndarange)
  def unknown_size(self, x):
    return x + x

  @unit_test(
    input_signature=[tf.TensorSpec([None])],
    static_signature=VECTOR,
    input_generator=tf_utils.ndarange,
    name="renamed",
  )
  def static_size(self, x):
    return x + x

  @unit_test(input_signature=VECTOR, input_args=[[4.0, 5.0, 6.0]], atol=1.5)
  def given(self, x):
    return x + x

  @tf.function(input_signature=[])
  def no_test(self):
    return 1.0


def generate(module_class):
  class Generated(tf_test_utils.TracedModuleTestCase):
    pass

  Generated.generate_unit_tests(module_class)
  return Generated


@pytest.fixture
def inputs_of(artifacts):
  def run(name, module_class=Examples, **flag_values):
    case = generate(module_class)(f"test_{name}")
    with harness.flags_set(target_backends="tf_eager", **flag_values):
      getattr(case, f"test_{name}")()  # With no `setUp`.
    (call,) = trace_utils.Trace.load(artifacts / module_class.__name__ / "tf_eager/traces" / name)
    return call.inputs

  return run


def test_finds_the_tests_of_this_module_only(inputs_of):
  class Other(tf_test_utils.TestModule):
    @unit_test(input_signature=[tf.TensorSpec([5], tf.int32)])
    def drawn(self, x):
      return x

  assert Examples.get_tf_function_unit_tests() == ["drawn", "unknown_size", "renamed", "given"]
  assert Other.get_tf_function_unit_tests() == ["drawn"]
  assert inputs_of("drawn", Other)[0].shape == (5,)


@pytest.mark.parametrize(
  "name, expected", [("unknown_size", [0, 1]), ("renamed", [0, 1, 2]), ("given", [4, 5, 6])]
)
def test_calls_with_the_right_inputs(inputs_of, name, expected):
  np.testing.assert_array_equal(inputs_of(name), [expected])


def test_the_seed_decides_the_inputs(inputs_of):
  class Drawing(tf_test_utils.TestModule):
    @unit_test(input_signature=VECTOR, input_args=lambda: [tf_utils.uniform([3])])
    def drawn(self, x):
      return x

  for module_class in (Examples, Drawing):
    first, again, other = (inputs_of("drawn", module_class, seed=seed) for seed in (1, 1, 2))
    assert np.array_equal(first, again) and not np.array_equal(first, other)


def test_a_wrong_backend_fails_with_the_seed_unless_the_tolerance_allows_it():
  case = generate(Examples)("test_drawn")
  with harness.flags_set(target_backends="off_by_one", diagnose=False, seed=7):
    with pytest.raises(AssertionError, match=r"(?s)off_by_one disagrees.*--seed=7"):
      case.test_drawn()
    case.test_given()


def test_edge_values_expose_a_backend_that_ordinary_ones_do_not():
  class Saturates(module_utils.IreeBackend):
    def rewrite(self, graph):
      return lambda x: [tf.where(y > 1e9, 1e9, y) for y in graph.function(x)]

  class Negation(tf_test_utils.TestModule):
    def __init__(self):
      for generator in (tf_utils.uniform, tf_utils.edge_values):
        decorate = unit_test(generator, input_signature=[tf.TensorSpec([23])])
        setattr(self, generator.__name__, decorate(tf.negative))

  module_utils.register_backend("saturates", Saturates("vmvx"), by_default=False)
  case = generate(Negation)("test_uniform")
  with harness.flags_set(target_backends="saturates", diagnose=False):
    case.test_uniform()
    with pytest.raises(AssertionError, match="3 of 23 elements differ"):
      case.test_edge_values()


def test_no_test_is_lost_in_silence():
  class Overwrites(tf_test_utils.TestModule):
    def __init__(self):
      for name in ("first", "second"):
        self.f = unit_test(input_signature=VECTOR, name=name)(tf.abs)

  class SameName(tf_test_utils.TestModule):
    def __init__(self):
      self.f, self.g = (unit_test(input_signature=VECTOR, name="a")(tf.abs) for _ in range(2))

  for module_class, message in [
    (Overwrites, "first but does not keep it"),
    (SameName, "two unit tests named a"),
    (tf_test_utils.TestModule, "has no tests"),
  ]:
    with pytest.raises(ValueError, match=message):
      generate(module_class)
  with pytest.raises(ValueError, match="has a test_drawn already"):
    generate(Examples).generate_unit_tests(Examples)


@pytest.mark.parametrize(
  "mistake, message",
  [
    (lambda: unit_test(tf_utils.uniform, [1.0]), "not both"),
    (lambda: unit_test(), "has no inputs"),
    (lambda: unit_test(lambda self, x: x), "needs arguments"),
    (lambda: unit_test(input_signature=VECTOR)(lambda x: x), "Pass name="),
    (lambda: unit_test(input_signature=VECTOR, atol=-1), "atol must be"),
    (lambda: from_signatures([[2, 3]]), "no list of shapes"),
    (lambda: from_signatures([]), "no test would be generated"),
    (lambda: from_signatures([[[2]]], [np.float32]), "Use a tf.DType"),
    (lambda: from_signatures([[[2]]], input_generators=[lambda s, d: 0]), "Pass a dict"),
    (lambda: from_signatures([[[2]]], kwargs_to_values={"padding": "same"}), "Put it in a list"),
    (lambda: tf_test_utils.unit_test_specs_from_args([[1.0]]), "must be a dict"),
  ],
)
def test_mistakes_are_named(mistake, message):
  with pytest.raises((TypeError, ValueError), match=message):
    mistake()


def test_crosses_shapes_dtypes_generators_and_options():
  specs = from_signatures(
    [[[2, 3], [3]]], [tf.float32, tf.uint8], {"counting": tf_utils.ndarange}, {"axis": [1, -1]}
  )
  assert [str(spec) for spec in specs] == [
    f"2x3_3__{dtype}__counting__axis_{axis}" for dtype in ("f32", "u8") for axis in ("1", "neg1")
  ]
  last = specs[-1].with_name("a b")
  assert last.input_signature == [tf.TensorSpec([2, 3], tf.uint8), tf.TensorSpec([3], tf.uint8)]
  assert (str(last), last.kwargs, last.input_generator) == ("a_b", {"axis": -1}, tf_utils.ndarange)


def test_values_that_read_alike_keep_their_own_tests():
  specs = tf_test_utils.unit_test_specs_from_args({"ints": [[1, 2]]}, {"k": [[1, 2], 1.2, tf.abs]})
  assert [str(spec) for spec in specs] == ["ints__k_1_2", "ints__k_1_2__2", "ints__k_abs"]
  specs = tf_test_utils.unit_test_specs_from_args({"ints": [np.array([1, 2], np.int32)]})
  assert specs[0].input_signature == [tf.TensorSpec([2], tf.int32)]


def test_rewrites_signatures():
  signature = [tf.TensorSpec([1], tf.complex128), tf.TensorSpec([], tf.int32)]
  assert tf_utils.is_complex([signature]) and not tf_utils.is_complex(signature[1])
  function, parts = tf_utils.rewrite_complex_signature(lambda z, n: (z * z, n), signature)
  assert parts == [tf.TensorSpec([1], tf.float64)] * 2 + signature[1:]
  (real, imaginary), n = tf.function(function, parts)([1.0], [2.0], 5)
  assert (real.numpy(), imaginary.numpy(), n.numpy()) == (-3, 4, 5)
  assert tf_utils.make_dims_dynamic(signature[0]) == tf.TensorSpec([None], tf.complex128)
