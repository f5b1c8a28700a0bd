import ml_dtypes
import numpy as np
import pytest

from pyiree_tf_support.reports import error_map
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import Tolerance

ABSOLUTE = Tolerance(0, 1.0)


def measure(expected, actual, tolerance=ABSOLUTE):
  difference = first_difference(np.asarray(expected), np.asarray(actual), tolerance, "output")
  found = error_map.measure(difference, tolerance)
  assert sum(found["counts"]) == np.size(expected)
  assert sum(found["counts"][4:]) == difference.mismatches.count
  return found


def test_each_grade():
  errors = [0, 0.005, 0.05, 1, 5, 50, 500, 5000, 1e9, np.nan]
  assert measure(np.zeros(10), errors)["rows"] == ["0123456789"]


@pytest.mark.parametrize(
  "expected, actual, row",
  [
    ([np.nan, np.inf, np.inf, 1.0], [np.nan, np.inf, -np.inf, np.inf], "0099"),
    (np.uint8([1, 2, 0]), np.uint8([1, 1, 255]), "046"),
    ([2**62, 0], [2**62 + 1, 0], "40"),
    ([True, False], [True, True], "04"),
    ([b"a", b"b"], [b"a", b"c"], "04"),
    ([1j, 0j], [1j, 30 + 40j], "05"),
    (np.array([0, 0], ml_dtypes.bfloat16), np.array([0, 2], ml_dtypes.bfloat16), "04"),
    (1.0, 3.0, "4"),
  ],
)
def test_every_kind_of_value(expected, actual, row):
  assert measure(expected, actual)["rows"] == [row]


def test_a_tolerance_of_zero():
  assert measure([0.0, 1.0], [0.0, 1.5], Tolerance(0, 0))["rows"] == ["08"]


def test_one_wrong_element_of_a_large_tensor_shows_in_its_place():
  expected = np.zeros((4, 250, 1000, 1), np.float32)
  actual = expected.copy()
  actual[3, 249, 20] = 5
  found = measure(expected, actual)
  assert (found["layout"], found["block"]) == ([1000, 1000], [32, 16])
  assert found["rows"] == ["0" * 63] * 31 + ["04" + "0" * 61]


def test_there_is_no_map_of_a_difference_in_shape():
  difference = first_difference(np.zeros(2), np.zeros(3), ABSOLUTE, "output")
  assert error_map.measure(difference, ABSOLUTE) is None
