"""Values and names as text."""

import ml_dtypes
import numpy as np
import pytest

from pyiree_tf_support.values import text


@pytest.mark.parametrize(
  ("dtype", "name"),
  [
    (np.int8, "i8"),
    (np.uint8, "ui8"),
    (bool, "i1"),
    (ml_dtypes.bfloat16, "bf16"),
    ("float64", "f64"),
    (np.complex64, "complex<f32>"),
  ],
)
def test_mlir_types(dtype, name):
  assert text.to_mlir_type(dtype) == name


def test_strings_have_no_mlir_type():
  with pytest.raises(TypeError, match="MLIR has no type"):
    text.get_shape_and_dtype(np.array(["a"]))
  assert text.get_shape_and_dtype(np.array(["a"]), True) == "1x<dtype '<U1'>"


def test_save_input_values(tmp_path):
  inputs = [np.int32([[1, 2]]), np.float32(0.1), np.array([True])]
  expected = "1x2xi32=1 2\nf32=0.1\n1xi1=1"
  assert text.save_input_values(inputs, str(tmp_path / "new")) == expected
  assert (tmp_path / "new/inputs.txt").read_text() == expected + "\n"


def test_describe_shows_types_and_cuts_long_lists():
  assert text.describe({"x": (np.zeros((8, 4), "f"), True)}) == "{'x': (float32[8,4], True)}"
  assert text.describe(list(range(8))) == "[0, 1, 2, 3, 4, 5, 6, 7]"
  assert text.describe(list(range(9))) == "[0, 1, 2, 3, 4, 5, 6, 7, ...]"


@pytest.mark.parametrize(
  ("value", "name"),
  [
    ("axis=1", "axis_1"),
    ("axis=-1", "axis_neg1"),
    ("axis_-1", "axis_neg1"),
    ("low=-inf", "low_neginf"),
    ("1e-20", "1eneg20"),
    ("top-5", "top_5"),
    ("add__[(2, 3)]__float32", "add__2_3__float32"),
  ],
)
def test_test_names_keep_signs_and_separators(value, name):
  assert text.remove_special_characters(value) == name


@pytest.mark.parametrize("name", ["", ".", "..", "../up", "<lambda>", "é" * 300])
def test_a_file_name_makes_one_new_folder(tmp_path, name):
  (tmp_path / text.file_name(name)).mkdir()
  assert len(list(tmp_path.iterdir())) == 1
