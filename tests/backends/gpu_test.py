"""LiteRT's GPU accelerator, on lavapipe: what passes there, and what only fell back to the CPU."""

import json
import os

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import file_test_utils, module_utils
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert_runtimes import gpu, gpu_placement
from tests import stock_tools as stock
from tests.harness import compare, flags_set, module_of, validate

pytestmark = pytest.mark.usefixtures("gpu_driver")

RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.standard_normal((20, 8)))
WEIGHTS = np.float32(RANDOM.standard_normal((8, 8)) / 3)
ROW, ROWS = tf.TensorSpec([1, 8]), tf.TensorSpec([None, 8])
SIX_AXES = [1, 2, 1, 2, 1, 2]  # The accelerator takes no tensor with so many.


def dense(x):
  return tf.tanh(x @ WEIGHTS)


def partly(x):
  return tf.reduce_sum(tf.reshape(dense(x), SIX_AXES), [1, 2, 3]) * 3


def on_gpu(function, spec, folder, **options):
  """Validates a function's file on the GPU, against the function's own answers."""
  path = stock.tflite(module_of(function, spec)(), folder / "model.tflite", **options)
  file = file_test_utils.PrebuiltBackend(path, runtime="gpu")
  with flags_set(diagnose=True):
    report = file_test_utils.validate(
      {"file": file}, X, expected=lambda x: function(tf.constant(x)).numpy(), batch_size=8
    )
  return report["file"]


def test_a_file_with_an_open_batch_runs_whole_and_says_where(tmp_path, capfd):
  outcome = on_gpu(dense, ROWS, tmp_path)
  assert outcome.status == "match"
  [note] = [note for note in outcome.notes if "GPU" in note]
  assert note.startswith("Every op ran on the GPU, which is llvmpipe")
  assert note.endswith(", a software one.")
  [figures] = json.loads(json.dumps(outcome.runtime_figures))
  assert (figures["ops_on_gpu"], figures["ops_on_cpu"]) == (2, 0)
  assert "WebGPU" not in "".join(capfd.readouterr())


def test_the_ops_that_fell_back_are_named():
  outcome = compare(module_of(partly, ROW), lambda m: m.f(X[:1]), "gpu")["gpu"]
  assert outcome.status == "match"
  [note] = [note for note in outcome.notes if "fell back" in note]
  assert note.startswith("3 of 5 ops fell back to the CPU: 1 RESHAPE (Tensor ")
  assert note.endswith("size: 6); and 1 MUL, which those cut off from the GPU's part.")


def test_a_file_that_wholly_fell_back_does_not_pass():
  x = X[0].reshape(SIX_AXES)
  source = module_of(lambda x: tf.tanh(x) + 1, tf.TensorSpec(SIX_AXES))
  outcome = compare(source, lambda m: m.f(x), "gpu")["gpu"]
  assert outcome.status == "inconclusive"
  assert "All of the file fell back to the CPU" in outcome.summary


def test_nor_does_one_whose_values_the_gpu_only_moved():
  def function(x):
    return tf.reduce_sum(tf.reshape(tf.reverse(x, [1]), SIX_AXES), [1, 2])

  outcome = compare(module_of(function, ROW), lambda m: m.f(X[:1]), "gpu")["gpu"]
  assert outcome.status == "inconclusive"
  assert "The GPU took 1 op of the file, and none that is known to compute" in outcome.summary


def test_the_body_of_a_loop_counts():
  def function(x):
    return tf.while_loop(lambda i, _: i < 3, lambda i, y: (i + 1, dense(y)), (0, x))[1]

  outcome = compare(module_of(function, ROW), lambda m: m.f(X[:1]), "gpu")["gpu"]
  assert outcome.status == "match"
  assert outcome.runtime_figures[0]["fell_back"] == [
    {"function": "f", "type": "WHILE", "count": 1, "reasons": ["Operation is not supported"]}
  ]


def test_a_shape_that_is_worked_out_in_the_call_is_refused_with_the_remedy(tmp_path):
  def flattened(x):
    return tf.reshape(tf.tanh(x[:, :, None] * [1.0, 2.0]), [tf.shape(x)[0], 16])

  outcome = on_gpu(flattened, ROWS, tmp_path)
  assert outcome.status == "unsupported"
  assert "Convert it with a fixed batch size" in outcome.summary


def test_compiling_the_shaders_moves_no_state():
  class Running(tf.Module):
    def __init__(self):
      self.total = tf.Variable(tf.zeros([1, 8]))

    @tf.function(input_signature=[ROW])
    def f(self, x):
      return self.total.assign(self.total + dense(x))

  assert compare(Running, lambda m: [m.f(row[None]) for row in X[:3]], "gpu")["gpu"]


def test_sound_int8_kernels_pass(tmp_path):
  outcome = on_gpu(dense, ROWS, tmp_path, samples=X, io="int8")
  assert (outcome.status, outcome.diagnosis.verdict) == ("match", "quantization")


def test_an_int16_file_is_left_to_the_cpu_and_fails_its_validation(tmp_path):
  outcome = on_gpu(dense, ROWS, tmp_path, samples=X, io="int16")
  assert outcome.status == "inconclusive"
  assert "All of the file fell back to the CPU" in outcome.details[0]


def test_a_fault_of_the_accelerator_is_found_at_its_op(tmp_path):
  """LiteRT 2.4's accelerator is wrong for ATAN2 with a constant of several rows."""

  def function(x):
    return tf.reshape(tf.math.atan2(tf.transpose(dense(x)) * [1.0, 2.0], WEIGHTS[:, :2]), [1, 16])

  source = module_of(function, ROW)
  path = stock.tflite(source(), tmp_path / "model.tflite")
  backend = file_test_utils.PrebuiltBackend(path, runtime="gpu")
  module_utils.register_backend("shipped", backend, by_default=False)
  outcome = validate(source, X, "shipped")["shipped"]
  assert (outcome.status, outcome.diagnosis.verdict) == ("mismatch", "fault")
  assert "ATAN2" in outcome.diagnosis.lines[0]


def test_work_that_the_gpu_rejects_neither_passes_nor_blames_an_op():
  """LiteRT 2.4's shader for an int32 PAD does not compile, and all results are then zeros."""

  def function(x, counts):
    return tf.square(x), tf.pad(counts, [[0, 0], [0, 0], [0, 1], [0, 0]])

  counts = np.ones([1, 2, 1, 3], np.int32)
  source = module_of(function, ROW, tf.TensorSpec(counts.shape, tf.int32))
  wrong = compare(source, lambda m: m.f(X[:1], counts), "gpu")["gpu"]
  right_by_luck = compare(source, lambda m: m.f(X[:1] * 0, counts * 0), "gpu")["gpu"]
  for outcome in (wrong, right_by_luck):
    assert outcome.status == "error"
    assert "the GPU rejected the accelerator's work" in outcome.summary
  assert "parsing WGSL" in wrong.summary


STARTED = "Initializing WebGPU-based API from graph.\n"
LACKS = STARTED + "ERROR: Following operations are not supported by GPU delegate:\n"
NONE_OF = "No operations will run on the GPU, and all {} operations will run on the CPU.\n"


@pytest.fixture(scope="module")
def dense_file(tmp_path_factory):
  path = stock.tflite(module_of(dense, ROW)(), tmp_path_factory.mktemp("dense") / "model.tflite")
  return flatbuffer.shared(str(path))


@pytest.mark.parametrize(
  ("printed", "on_gpu"),
  [
    (STARTED, 2),
    ("", 0),
    (LACKS + "TANH: No.\nThe CPU has both.\n", 0),
    (LACKS + "TANH: No.\n" + NONE_OF.format(5), 0),
    (LACKS + "RENAMED: No.\n" + NONE_OF.format(2), 0),
  ],
  ids=["sound", "silent", "other_words", "other_count", "other_type"],
)
def test_an_account_that_is_not_understood_puts_no_op_on_the_gpu(dense_file, printed, on_gpu):
  placement = gpu_placement.placement_in(printed, dense_file, 0)
  assert (placement.on_gpu, placement.computes_on_gpu) == (on_gpu, bool(on_gpu))


def test_with_no_device_it_says_what_to_install(monkeypatch):
  assert gpu.on_gpu().unavailable_reason() is None
  monkeypatch.setenv("VK_ICD_FILENAMES", os.devnull)
  reason = gpu.on_gpu().unavailable_reason()
  assert reason.startswith("LiteRT's GPU accelerator finds no device (LiteRT says: ")
  assert "No adapters found" in reason and "Mesa 25" in reason
