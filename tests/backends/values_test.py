"""Every kind of argument and result reaches each backend and comes back whole."""

import collections

import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import tf_utils
from tests.harness import compare, module_of, statuses

Pair = collections.namedtuple("Pair", "left right")
DTYPES = [np.bool_, np.int8, np.uint8, np.int16, np.uint16, np.int32, np.uint32, np.int64]
DTYPES += [np.uint64, np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.complex64]
DTYPES += [np.complex128]


@pytest.mark.parametrize("route", ["saved_model", "xla"])
def test_every_dtype_goes_to_iree_and_back(route):
  specs = [tf.TensorSpec([24], dtype) for dtype in DTYPES]
  source = module_of(lambda values: [tf.concat([x, x], 0) for x in values], specs)

  def echoes(module):
    values = [tf_utils.edge_values([24], dtype) for dtype in DTYPES]
    for given, result in zip(values, module.f(values, rtol=0, atol=0), strict=True):
      assert result.dtype == given.dtype

  report = compare(source, echoes, iree_import=route)
  assert report, report
  assert report["iree_llvmcpu"].route == route


class Nested(tf.Module):
  @tf.function(
    input_signature=[
      {"z": tf.TensorSpec([2]), "a": [tf.TensorSpec([], tf.int32), tf.TensorSpec([None, 2])]},
      Pair(tf.TensorSpec([2]), tf.TensorSpec([], tf.bool)),
    ]
  )
  def f(self, tree, pair, scale=2.0):
    many = [tree["z"] + i for i in range(12)]
    return Pair({"many": many, "none": None}, (tree["a"][0] + 1, tree["a"][1] * scale, ~pair.right))


def test_nested_values_keep_their_structure_everywhere():
  def nests(module):
    strided = np.arange(12, dtype=np.float32).reshape(2, 6).T[::2]
    tree = {"a": (3, strided), "z": tf.constant([1.0, 2.0])}
    result = module.f(pair=Pair([0, 1], True), tree=tree)
    assert isinstance(result, Pair) and result.left["none"] is None
    assert [x[0] for x in result.left["many"]] == list(range(1, 13))
    assert result.right[0] == 4 and result.right[2].dtype == bool and not result.right[2]
    np.testing.assert_array_equal(result.right[1], strided * 2)
    tree["a"] = [np.int32(0), np.zeros((0, 2), ">f4")]
    assert module.f(tree, Pair([0, 1], False)).right[1].shape == (0, 2)

  report = compare(Nested, nests, "tf_eager,tf_xla,iree_llvmcpu,iree_vmvx,tflite_reference")
  assert report, report


ADD = module_of(
  lambda x, n: x + tf.cast(n, tf.float32), tf.TensorSpec([None, 2]), tf.TensorSpec([], tf.int8)
)
ROW = [[1.0, 2.0]]


@pytest.mark.parametrize(
  ("args", "kwargs", "message"),
  [
    (([[1, 2, 3]], 1), {}, "argument x must be float32[?,2], not int64[1,3]"),
    (([1, 2], 1), {}, "argument x must be float32[?,2], not int64[2]"),
    (([[1, 2], [3]], 1), {}, "its rows differ in length"),
    ((ROW, 1.5), {}, "argument n must be int8[], not float64[]"),
    ((ROW, 128), {}, "argument n must be int8[]"),
    (([[1e39, 0.0]], 1), {}, "may change its values"),
    (([["a", "b"]], 1), {}, "argument x must be float32[?,2]"),
    ((None, 1), {}, "argument x must be float32[?,2], not None"),
    ((ROW,), {}, "argument n is missing. It takes 2 arguments: (x, n)"),
    ((ROW, 1, 2), {}, "it was given 3 arguments"),
    ((ROW, 1), {"n": 1}, "argument n was given twice"),
    ((ROW, 1), {"m": 1}, "it has no argument m"),
  ],
)
def test_a_bad_argument_blames_the_call_once(args, kwargs, message):
  report = compare(ADD, lambda m: m.f(*args, **kwargs), "iree_vmvx,tf_eager")
  assert set(statuses(report).values()) == {"inconclusive"}
  assert str(report).startswith("A bad call in the trace function")
  assert str(report).count(message) == 1


def test_arguments_convert_as_they_do_in_tensorflow():
  def converts(module):
    np.testing.assert_array_equal(module.f(np.array([[1, 2]]), 127), [[128, 129]])
    np.testing.assert_array_equal(
      module.f(np.array([[0.5, np.inf]]), np.int64(-128)), [[-127.5, np.inf]]
    )

  assert compare(ADD, converts, "iree_vmvx")


def test_strings_are_unsupported_where_a_backend_has_none():
  source = module_of(lambda words: tf.gather(words, [1]), tf.TensorSpec([2], tf.string))

  def picks(module):
    assert module.f(["a", "né"]).tolist() == ["né".encode()]

  assert statuses(compare(source, picks, "tf_eager,tf_xla,iree_vmvx,tflite")) == {
    "tf_eager": "match",
    "tf_xla": "unsupported",
    "iree_vmvx": "unsupported",
    "tflite": "match",
  }


def test_an_empty_result_of_a_fixed_shape_comes_back():
  source = module_of(lambda e, x: (e + 1, x[:0], x * 2), tf.TensorSpec([0, 2]), tf.TensorSpec([2]))
  report = compare(source, lambda m: m.f(np.ones((0, 2)), [1, 2]), "tflite,tflite_reference")
  assert report, str(report)
