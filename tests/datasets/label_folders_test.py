"""A folder that happens to have the name of an array or a column does not replace it."""

import pathlib

import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.datasets import loading
from pyiree_tf_support.datasets.dataset import Wanted

ARRAYS = {"x": np.zeros((2, 1)), "labels": np.array([1, 0])}
ROWS = [{"x": np.zeros(1), "labels": label} for label in (1, 0)]


@pytest.mark.parametrize("data", ["val.npz", "val.csv", ARRAYS, ROWS])
@pytest.mark.parametrize("file", ["0.png", "0.txt"])
def test_the_data_sets_own_labels_win(tmp_path, monkeypatch, data, file):
  monkeypatch.chdir(tmp_path)
  np.savez("val.npz", **ARRAYS)
  pathlib.Path("val.csv").write_text("x,labels\n0,1\n0,0\n")
  pathlib.Path("labels").mkdir()
  Image.new("L", (2, 2)).save(f"labels/{file}", "PNG")
  wanted = [Wanted(["x"], "float32", (None, 1))]
  dataset, apart = loading.open_dataset(data, "labels", wanted, [].append)
  assert apart is None
  assert list(np.hstack([part.labels for part in dataset.parts()])) == [1, 0]
