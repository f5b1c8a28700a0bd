"""A file is parsed once, and what is kept is never stale."""

import os

from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert import flatbuffer


def write(path, description):
  model = schema.ModelT()
  model.description = description
  path.write_bytes(flatbuffer.packed(model))
  os.utime(path, (0, 0))


def test_a_file_that_keeps_its_size_and_time_is_parsed_again_if_it_has_changed(tmp_path):
  path = tmp_path / "model.tflite"
  write(path, "old")
  assert flatbuffer.shared(path) is flatbuffer.shared(path)
  write(path, "new")
  assert flatbuffer.shared(path).model.description == b"new"


def test_a_large_file_is_not_kept(tmp_path, monkeypatch):
  path = tmp_path / "model.tflite"
  write(path, "large")
  monkeypatch.setattr(flatbuffer, "_MAX_KEPT_BYTES", path.stat().st_size)
  assert flatbuffer.shared(path) is flatbuffer.shared(path)
  monkeypatch.setattr(flatbuffer, "_MAX_KEPT_BYTES", path.stat().st_size - 1)
  assert flatbuffer.shared(path) is not flatbuffer.shared(path)
