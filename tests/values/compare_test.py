"""The comparator: both sides of each limit, and what it says."""

import collections

import ml_dtypes
import numpy as np
import pytest

from pyiree_tf_support.values.compare import check_same, differences
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

Pair = collections.namedtuple("Pair", "left right")
Span = collections.namedtuple("Span", "start stop")

DEFAULT_TOLERANCES = [
  (np.float64, 1e-7),
  (np.complex128, 1e-7),
  (np.float32, 1e-5),
  (np.complex64, 1e-5),
  (np.float16, 1e-3),
  (ml_dtypes.bfloat16, 1.6e-2),
]


def message(*args, **kwargs):
  same, text = check_same(*args, **kwargs)
  assert not same
  return text


@pytest.mark.parametrize(("dtype", "tolerance"), DEFAULT_TOLERANCES)
def test_default_atol_follows_the_dtype(dtype, tolerance):
  zero = np.zeros(1, dtype)
  assert check_same(zero, np.array([0.98 * tolerance], dtype))
  assert not check_same(zero, np.array([1.02 * tolerance], dtype))


@pytest.mark.parametrize(("dtype", "tolerance"), DEFAULT_TOLERANCES)
def test_default_rtol_follows_the_dtype(dtype, tolerance):
  reference = np.array([1024], dtype)
  assert check_same(reference, np.array([1024 * (1 + 0.95 * tolerance)], dtype))
  assert not check_same(reference, np.array([1024 * (1 + 1.5 * tolerance)], dtype))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_limit_itself_matches_and_the_next_float_does_not(sign):
  limit = 8.0 + sign * (0.5 + 0.25 * 8)
  assert check_same(8.0, limit, rtol=0.25, atol=0.5)
  assert not check_same(8.0, np.nextafter(limit, sign * np.inf), rtol=0.25, atol=0.5)


def test_rtol_and_atol_default_separately():
  reference = np.float32([0, 1000])
  assert "[0]" in message(reference, np.float32([5e-6, 1000.005]), atol=0)
  assert "[1]" in message(reference, np.float32([5e-6, 1000.005]), rtol=0)


def test_each_leaf_gets_its_own_default():
  reference = [np.float32(0), np.float64(0)]
  assert message(reference, [np.float32(1e-6), np.float64(1e-6)]).startswith("at value[1]:")


def test_rtol_scales_with_the_reference_and_not_the_target():
  assert check_same(2.0, 1.0, rtol=0.5, atol=0)
  assert not check_same(1.0, 2.0, rtol=0.5, atol=0)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_one_step_of_a_narrow_float_matches(dtype):
  reference = np.array([1, 100], dtype)
  assert check_same(reference, np.nextafter(reference, np.array(np.inf, dtype)))


def test_a_complex_error_is_measured_by_magnitude():
  assert check_same(0j, 3 + 4j, rtol=0, atol=5)
  assert not check_same(0j, 3 + 4j, rtol=0, atol=4.99)


@pytest.mark.parametrize("dtype", [dtype for dtype, _ in DEFAULT_TOLERANCES])
def test_nan_and_infinities_match_only_themselves(dtype):
  values = np.array([np.nan, np.inf, -np.inf, 0, 60000], dtype)
  for i, expected in enumerate(values):
    for j, actual in enumerate(values):
      if min(i, j) < 3:
        assert check_same(expected, actual, rtol=1e300, atol=1e300) == (i == j), (expected, actual)


def test_a_nan_in_one_part_does_not_excuse_the_other():
  assert check_same(complex(np.nan, 1), complex(np.nan, 1 + 1e-9))
  assert not check_same(complex(np.nan, 1), complex(np.nan, 2))


def test_overflow_does_not_hide_a_difference():
  largest = np.finfo(np.float64).max
  assert not check_same(largest, -largest)
  assert not check_same(complex(largest, largest), 0j)
  assert check_same(complex(largest, largest), complex(largest, largest * (1 - 1e-9)))


@pytest.mark.parametrize(
  ("reference", "target"),
  [
    (np.int64(2**62), np.int64(2**62 + 1)),
    (np.uint64(2**64 - 1), np.uint64(2**64 - 2)),
    (np.int8(-128), np.int8(127)),
    (np.array(1, ml_dtypes.int4), np.array(2, ml_dtypes.int4)),
    (2**80, 2**80 + 1),
    (True, False),
    ("a", "b"),
    ("a\0", "a"),
    (b"a\0", b"a"),
  ],
)
def test_integers_booleans_and_strings_ignore_the_tolerance(reference, target):
  assert check_same(reference, reference)
  assert "compared exactly" in message(reference, target, rtol=1e3, atol=1e3)


def test_strings_match_however_they_are_held():
  assert check_same(np.array(["é", "long"]), np.array(["é".encode(), b"long"], object))


@pytest.mark.parametrize(
  ("reference", "target", "expected"),
  [
    (np.ones(3), np.ones(()), "the shape differs: got float64[], expected float64[3]"),
    (np.ones(3), np.ones(2), "the shape differs: got float64[2], expected float64[3]"),
    (np.ones((0, 2)), np.ones(0), "the shape differs: got float64[0], expected float64[0,2]"),
    (np.float64(1), np.float32(1), "the dtype differs: got float32[], expected float64[]"),
    (np.True_, np.int8(1), "the dtype differs: got int8[], expected bool[]"),
    (1, 1.0, "the dtype differs: got float64[], expected int64[]"),
    ([1], (1,), "got a tuple of 1, expected a list of 1"),
    ([1], [1, 1], "got a list of 2, expected a list of 1"),
    ([1], np.array([1]), "got a tensor, expected a list of 1"),
    (None, 0, "got a tensor, expected None"),
    ({"a": 1}, {"b": 1}, "got a dict with keys ['b'], expected a dict with keys ['a']"),
    (Pair(1, 2), (1, 2), "got a tuple of 2, expected a named tuple with fields ['left', 'right']"),
    (Pair(1, 2), Span(1, 2), "got a named tuple with fields ['start', 'stop'], expected"),
  ],
)
def test_shape_dtype_and_structure_must_be_equal(reference, target, expected):
  assert expected in message(reference, target)


def test_dicts_are_matched_by_key():
  assert check_same({"a": 1, "b": 2}, {"b": 2, "a": 1})
  assert not check_same({"a": 1, "b": 2}, {"b": 1, "a": 2})


def test_the_message_gives_the_path_the_count_and_the_worst_element():
  reference = {"head": [Pair(None, np.float32([[1, 2], [3, 4]]))]}
  target = {"head": [Pair(None, np.float32([[1.5, 2], [7, 4]]))]}
  assert message(reference, target) == (
    "at value['head'][0].right: 2 of 4 elements differ (rtol=1e-05, atol=1e-05); "
    "worst at [1, 0]: 7.0, expected 3.0"
  )


def test_unsigned_distances_do_not_wrap():
  assert message(np.uint8([2, 10]), np.uint8([1, 15])).endswith("worst at [1]: 15, expected 10")


def test_a_nan_is_worse_than_any_number():
  assert "worst at [1]: nan" in message(np.zeros(3), np.array([1e300, np.nan, 1]))


def test_a_large_array_is_compared_to_its_last_element():
  reference = np.zeros((600, 1000), np.float32).T
  target = reference.copy()
  target[0, 0], target[-1, -1] = 1, 2
  assert "2 of 600000 elements differ" in message(reference, target)
  assert "worst at [999, 599]" in message(reference, target)


def test_differences_lists_every_leaf():
  found = differences([1, 2, 3], [0, 2, 0], BY_DTYPE, "output")
  assert [difference.path for difference in found] == ["output[0]", "output[2]"]


def test_a_result_is_both_a_verdict_and_a_pair():
  passed, failed = check_same(1, 1), check_same(1, 2)
  assert (bool(passed), bool(failed)) == (True, False)
  assert [passed, failed] == [True, False]
  assert passed == (True, None)
  assert failed[0] is False


def test_a_value_that_contains_itself_is_refused():
  value = []
  value.append(value)
  with pytest.raises(ValueError, match="contains itself"):
    check_same(value, value)


@pytest.mark.parametrize("bad", [-1e-9, np.nan, np.inf, "1e-3", [1e-3], 1j])
@pytest.mark.parametrize("name", ["rtol", "atol"])
def test_a_bad_tolerance_is_refused(name, bad):
  with pytest.raises(ValueError, match=f"{name} must be a finite number"):
    check_same(1.0, 1.0, **{name: bad})


def test_a_tolerance_of_zero_is_not_left_to_the_fallback():
  assert Tolerance(np.array(0.0), None).otherwise(Tolerance(1, 2)) == Tolerance(0, 2)
