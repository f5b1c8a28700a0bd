"""Walking and copying nested values."""

import collections

import numpy as np
import pytest

from pyiree_tf_support.values import structure


class Box(collections.namedtuple("Box", "width height")):
  def __new__(cls, side):
    return super().__new__(cls, side, side)


def test_walk_gives_each_leafs_path():
  assert list(structure.walk({"a": [1, Box(2)]}, "x")) == [
    ("x['a'][0]", 1),
    ("x['a'][1].width", 2),
    ("x['a'][1].height", 2),
  ]


def test_apply_function_keeps_each_containers_kind():
  doubled = structure.apply_function({"a": [1, (2,), Box(3)]}, lambda leaf: 2 * leaf)
  assert doubled == {"a": [2, (4,), Box(6)]}
  assert type(doubled["a"][2]) is Box


def test_fill_skips_none():
  assert structure.fill([0, None, {"a": 0}], "xy") == ["x", None, {"a": "y"}]


def test_convert_to_numpy_keeps_none_and_trailing_zero_bytes():
  number, nothing, data = structure.convert_to_numpy([1.5, None, b"a\0"])
  assert (number.shape, nothing, data.item()) == ((), None, b"a\0")


def test_a_snapshot_is_apart_from_its_original():
  original = {"x": [np.zeros((2, 3)).T]}
  copy = structure.snapshot(original)
  original["x"].pop()[:] = 1
  assert copy["x"][0].flags.c_contiguous
  assert not copy["x"][0].any()


def test_a_snapshot_leaves_a_dtype_argument_alone():
  assert structure.snapshot([np.int32])[0] is np.int32


def test_nesting_has_a_limit():
  value = 1
  for _ in range(structure.MAX_DEPTH):
    value = [value]
  assert structure.leaves(structure.snapshot(value)) == [1]
  for function in (structure.leaves, structure.snapshot):
    with pytest.raises(ValueError, match="Flatten it"):
      function([value])
