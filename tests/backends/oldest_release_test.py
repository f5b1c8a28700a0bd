"""The oldest release that a file needs, read from the file alone."""

import ctypes
import pathlib

import flatbuffers
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.litert_runtimes import op_releases
from pyiree_tf_support.backends.litert_runtimes.oldest_release import OldestRelease, oldest_release

OPS = schema.BuiltinOperator
TYPES = schema.TensorType


def file_of(folder, ops, recorded=None, weights=TYPES.FLOAT32, scales=0, is_appended=False):
  """Writes a file that declares these ops and versions, and applies the first to some weights."""
  codes = [schema.OperatorCodeT(min(op, 127), None, version, op) for op, version in ops]
  quantization = schema.QuantizationParametersT(scale=[0.5] * scales)
  tensors = [schema.TensorT(), schema.TensorT(type=weights, quantization=quantization)]
  graph = schema.SubGraphT(tensors, operators=[schema.OperatorT(inputs=[0, 1], outputs=[0])])
  model = schema.ModelT(3, codes, [graph], buffers=[schema.BufferT()])
  if recorded:
    model.buffers.append(schema.BufferT(np.frombuffer(recorded.ljust(16, b"\0"), np.uint8)))
    model.metadata = [schema.MetadataT("min_runtime_version", 1)]
  if is_appended:
    model.buffers.append(schema.BufferT(offset=8, size=8))
  builder = flatbuffers.Builder()
  builder.Finish(model.Pack(builder), b"TFL3")
  (folder / "m.tflite").write_bytes(builder.Output())
  return folder / "m.tflite"


DENSE = OPS.FULLY_CONNECTED
PER_CHANNEL = {"weights": TYPES.INT8, "scales": 2}
NEW_DENSE = OldestRelease("2.17.0", "FULLY_CONNECTED", 12)
CASES = {
  "no metadata": ([(DENSE, 12), (OPS.GELU, 1)], PER_CHANNEL, NEW_DENSE),
  "right metadata": ([(DENSE, 12)], {"recorded": b"2.17.0"}, NEW_DENSE),
  "stale metadata": ([(DENSE, 12)], {"recorded": b"2.9.0"}, NEW_DENSE),
  "damaged metadata": ([(DENSE, 12)], {"recorded": b"9.\xff"}, NEW_DENSE),
  "later metadata": ([(DENSE, 12)], {"recorded": b"2.18.0"}, OldestRelease("2.18.0")),
  "a code past 127": ([(DENSE, 1), (OPS.GELU, 1)], {}, OldestRelease("2.9.0", "GELU", 1)),
  "a custom op": ([(DENSE, 12), (OPS.CUSTOM, 1)], {}, NEW_DENSE),
  "only a custom op": ([(OPS.CUSTOM, 1)], {}, None),
  "an unknown version": ([(DENSE, 99)], {"recorded": b"2.17.0"}, None),
  "an unknown op": ([(DENSE, 1), (999, 1)], {}, None),
  "a newer converter": ([(DENSE, 99)], {"recorded": b"9.0.0"}, OldestRelease("9.0.0")),
  "quantised by another tool": ([(OPS.CONV_2D, 1)], {"weights": TYPES.INT8, "scales": 1}, None),
  "per channel in an older version": ([(DENSE, 9)], PER_CHANNEL, None),
  "appended constants": ([(DENSE, 1)], {"is_appended": True}, None),
  "appended constants, and a new op": ([(DENSE, 12)], {"is_appended": True}, NEW_DENSE),
}


@pytest.mark.parametrize("case", CASES)
def test_it_is_known_only_where_the_file_tells(case, tmp_path):
  ops, options, expected = CASES[case]
  assert oldest_release(file_of(tmp_path, ops, **options)) == expected


def test_it_is_not_known_for_a_file_that_cannot_be_read(tmp_path):
  path = file_of(tmp_path, [(DENSE, 12)])
  content = path.read_bytes()
  for size in (0, 8, len(content) // 2):
    path.write_bytes(content[:size])
    assert oldest_release(path) is None
  assert oldest_release(tmp_path / "missing.tflite") is None


def test_the_table_agrees_with_the_converter():
  """It may lag behind a newer TensorFlow, which only makes more files unknown."""
  library = ctypes.CDLL(str(pathlib.Path(tf.__file__).with_name("libtensorflow_cc.so.2")))
  ask = library._ZN6tflite30FindMinimumRuntimeVersionForOpB5cxx11ENS_15BuiltinOperatorEi
  names = {code: name for name, code in vars(OPS).items() if name.isupper()}
  ours, theirs = {}, {}
  for code, name in names.items():
    for version in range(1, 20):
      if release := op_releases.first_release(code, version):
        ours[op_releases.name_of(code), version] = release
        string = (ctypes.c_void_p * 4)()  # A C++ string starts with its address and its length.
        ask(string, code, version)
        theirs[name, version] = ctypes.string_at(string[0], string[1] or 0).decode()
  assert len(ours) > 300 and ours == theirs
