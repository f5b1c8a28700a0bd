"""What a validation leaves of the user's samples, and who can read it."""

import stat
import tempfile

import numpy as np
import tensorflow as tf

from pyiree_tf_support.engine import artifacts
from tests.harness import module_of, validate


def test_only_the_default_folder_is_closed_to_other_users(tmp_path, monkeypatch):
  monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
  default = artifacts.claim(tmp_path / "iree" / "modules", "model", "owner")
  assert stat.S_IMODE(default.stat().st_mode) == 0o700
  chosen = artifacts.claim(tmp_path / "chosen", "model", "owner")
  assert chosen.stat().st_mode == chosen.parent.stat().st_mode


def test_an_answer_is_not_quoted_where_the_reference_fails():
  def checked(x):
    with tf.control_dependencies([tf.debugging.Assert(tf.reduce_all(x < 100), ["too large"])]):
      return x + 0.5

  samples = np.full((4, 2), 4321, np.float32)
  report = validate(module_of(checked, tf.TensorSpec([None, 2])), samples, "tflite")
  assert report["tflite"].summary == "returned an answer"
