"""A `.tflite` is read without LiteRT's interpreter, and just as that would read it."""

import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert.tools import flatbuffer_utils

from pyiree_tf_support.backends.litert import signatures, steps
from pyiree_tf_support.backends.litert.input_ranges import RangeReader
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes
from tests import stock_tools as stock
from tests.harness import module_of
from tests.shipped_forms import BIAS, WEIGHTS

TYPES = "float32 float16 float64 int8 int16 int32 int64 uint8 uint32 bool string complex64".split()  # noqa: SIM905


@pytest.fixture(scope="module")
def int8(tmp_path_factory):
  dense = module_of(lambda x: x @ WEIGHTS + BIAS, tf.TensorSpec([None, 3]))
  samples = np.linspace(-1, 1, 60).reshape(20, 3)
  return stock.tflite(dense(), tmp_path_factory.mktemp("files") / "m.tflite", samples, io="int8")


def changed(path, folder, change):
  model = flatbuffer_utils.read_model_with_mutable_tensors(str(path))
  change(model)
  flatbuffer_utils.write_model(model, str(folder / "changed.tflite"))
  return folder / "changed.tflite"


def assert_as_the_interpreter(path):
  runtime = LiteRtRuntime(str(path), delegates=False, output_dtypes={})
  ((name, function),) = signatures.read(path).functions.items()
  _, *sides = runtime._signature(name)
  for ours, theirs in zip((function.inputs, function.outputs), sides, strict=True):
    assert [tensor.name for tensor in ours] == list(theirs)
    for tensor, details in zip(ours, theirs.values(), strict=True):
      assert tensor.dtype == dtypes.dtype_name(np.dtype(details["dtype"]))
      assert [size or -1 for size in tensor.shape or ()] == list(details["shape_signature"])
      assert (tensor.scale or (0, 0)) == details["quantization"]
  return function


def test_every_kind_of_value(tmp_path):
  specs = [tf.TensorSpec([None, 2], dtype) for dtype in TYPES]
  specs += [tf.TensorSpec([]), tf.TensorSpec(None)]
  path = stock.tflite(module_of(lambda *values: values, *specs)(), tmp_path / "m.tflite")
  shapes = [tensor.shape for tensor in assert_as_the_interpreter(path).inputs]
  assert [] in shapes and None in shapes


def test_scales_and_a_file_with_no_signature(int8, tmp_path):
  def unnamed(model):
    model.signatureDefs = None
    model.subgraphs[0].outputs = [*model.subgraphs[0].outputs] * 2

  assert assert_as_the_interpreter(int8).is_quantized
  function = assert_as_the_interpreter(changed(int8, tmp_path, unnamed))
  assert [tensor.name[-2:] for tensor in function.outputs] == ["#0", "#1"]


def test_a_file_that_litert_refuses_is_still_read(int8, tmp_path):
  def from_the_future(model):
    model.operatorCodes[0].version = 99

  path = str(changed(int8, tmp_path, from_the_future))
  with pytest.raises(ValueError, match="version"):
    LiteRtRuntime(path, delegates=False, output_dtypes={})
  file = PrebuiltBackend(path).read()
  ((name, _),) = file.functions.items()
  options = file.for_weights().options
  assert RangeReader.input_ranges(path, options, name, [0])[0]["high"] == pytest.approx(1, abs=0.01)
  found = steps.TfliteReader(path, options).steps(name, [0], [0])
  assert "FULLY_CONNECTED" in [step.type for step in found.steps]


def test_a_file_that_is_cut_off_anywhere_cannot_be_read(int8, tmp_path):
  content, path = int8.read_bytes(), tmp_path / "cut.tflite"
  for length in [*range(0, len(content), 7), len(content) - 1]:
    path.write_bytes(content[:length])
    with pytest.raises(UsageError, match="cannot read .*cut.tflite .*Copy it or compile it again"):
      PrebuiltBackend(path).read()
