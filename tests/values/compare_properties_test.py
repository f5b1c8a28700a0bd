"""The comparator against exact arithmetic, on generated values."""

import math
from fractions import Fraction

import hypothesis
import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from pyiree_tf_support.values import elements, structure
from pyiree_tf_support.values.compare import check_same, differences
from pyiree_tf_support.values.tolerance import BY_DTYPE

seeded = hypothesis.settings(derandomize=True, database=None, deadline=None, max_examples=150)

SHAPES = hnp.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=3)
DTYPES = st.sampled_from(["?", "i1", "i8", "u1", "u8", "f2", "f4", "f8", "c8", "c16", "U3"])
TOLERANCES = st.sampled_from([0.0, 1e-7, 1e-3, 0.5])
NESTED = st.recursive(
  hnp.arrays(DTYPES, SHAPES),
  lambda inner: (
    st.lists(inner, max_size=3)
    | st.tuples(inner, inner)
    | st.dictionaries(st.sampled_from("abc"), inner)
  ),
  max_leaves=5,
)


def matches_exactly(expected, actual, rtol, atol):
  if not (math.isfinite(expected) and math.isfinite(actual)):
    return expected == actual or (math.isnan(expected) and math.isnan(actual))
  distance = abs(Fraction(actual) - Fraction(expected))
  limit = Fraction(atol) + Fraction(rtol) * abs(Fraction(expected))
  hypothesis.assume(distance == limit or abs(distance - limit) > limit / 10**12)
  return distance <= limit


@seeded
@hypothesis.given(st.data(), st.sampled_from(["f2", "f4", "f8"]), SHAPES, TOLERANCES, TOLERANCES)
def test_floats_follow_the_formula(data, dtype, shape, rtol, atol):
  reference = data.draw(hnp.arrays(dtype, shape))
  error = data.draw(hnp.arrays("f8", shape, elements=st.floats(-2, 2)))
  with np.errstate(all="ignore"):
    near = np.asarray(reference + error * (atol + rtol * np.abs(reference)), dtype)
  target = data.draw(st.just(near) | hnp.arrays(dtype, shape))
  wrong = [
    index
    for index in np.ndindex(shape)
    if not matches_exactly(float(reference[index]), float(target[index]), rtol, atol)
  ]
  assert check_same(reference, target, rtol, atol) == (not wrong)
  if wrong:
    found = elements.find_mismatches(reference, target, rtol, atol)
    assert found.count == len(wrong)
    assert found.index in wrong


@seeded
@hypothesis.given(NESTED)
def test_a_value_matches_its_copy_with_no_tolerance(value):
  assert check_same(value, structure.snapshot(value), 0, 0)


@seeded
@hypothesis.given(NESTED, st.data())
def test_one_changed_element_is_found_wherever_it_is(value, data):
  changed = structure.snapshot(value)
  leaves = [(path, leaf) for path, leaf in structure.walk(changed, "value") if leaf.size]
  hypothesis.assume(leaves)
  path, leaf = leaves[data.draw(st.integers(0, len(leaves) - 1))]
  position = data.draw(st.integers(0, leaf.size - 1))
  old = leaf.flat[position]
  if leaf.dtype.kind in "fc":
    leaf.flat[position] = np.nan if np.isfinite(old) else 0
  elif leaf.dtype.kind == "U":
    leaf.flat[position] = "y" if old == "x" else "x"
  else:
    leaf.flat[position] = ~old
  (difference,) = differences(value, changed, BY_DTYPE, "value")
  assert difference.path == path
  assert difference.mismatches.index == np.unravel_index(position, leaf.shape)
