"""Reading a mapped file leaves none of it in memory, and loses no change to it."""

import numpy as np
import psutil

from pyiree_tf_support.datasets import mapped_files

ROWS = np.arange(64 << 17, dtype=np.float32).reshape(64, -1)  # 32 MiB.


def test_the_pages_that_were_read_are_let_go(tmp_path):
  np.save(tmp_path / "rows.npy", ROWS)
  rows = np.asarray(np.load(tmp_path / "rows.npy", mmap_mode="r"))
  for start in range(0, len(rows), 4):
    assert np.array_equal(mapped_files.joined([rows[start : start + 4]]), ROWS[start : start + 4])
  (mapped,) = [m for m in psutil.Process().memory_maps() if m.path == str(tmp_path / "rows.npy")]
  assert mapped.rss < ROWS.nbytes / 8


def test_changes_to_a_private_mapping_are_kept(tmp_path):
  np.save(tmp_path / "rows.npy", ROWS[:2])
  rows = np.load(tmp_path / "rows.npy", mmap_mode="c")
  rows += 1
  mapped_files.joined([rows])
  assert np.array_equal(rows, ROWS[:2] + 1)
