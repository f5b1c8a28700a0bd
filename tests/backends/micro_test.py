"""The runtime `micro`, on TensorFlow Lite Micro's real interpreter."""

import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tflite_micro import runtime as bare

from pyiree_tf_support.backends.litert_runtimes import micro, micro_candidates, micro_resolver
from pyiree_tf_support.backends.litert_runtimes.micro_refusals import OpTrial
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from tests import harness
from tests import stock_tools as stock
from tests.harness import module_of, statuses
from tests.small_files import ROW, Running, X, classifier, classify, running

RANDOM = np.random.default_rng(0)
SERIES = np.float32(RANDOM.standard_normal((16, 32, 4)))
WIDE = np.float32(RANDOM.standard_normal((8, 256)))
ONE_ROW = tf.TensorSpec([1, 8])


def on_micro(path, samples, **options):
  """Returns the one outcome of a file on Micro, by default against itself on `cpu`."""
  if "expected" not in options:
    options["reference"] = str(path)
  (outcome,) = validate(PrebuiltBackend(path, runtime="micro"), samples, **options).values()
  return outcome


def refusal_of(path, samples, **options):
  outcome = on_micro(path, samples, **options)
  assert outcome.status == "unsupported"
  return outcome.summary


def dilated():
  keras.utils.set_random_seed(0)
  layer = keras.layers.Conv1D(8, 3, dilation_rate=2, padding="causal", name="dilated")
  return keras.Sequential([keras.Input((32, 4)), layer])


def dilated_in_int8(folder, batch_size):
  signature = [tf.TensorSpec([batch_size, 32, 4])]
  dilated().export(folder / "saved", input_signature=signature, verbose=False)
  return stock.tflite(folder / "saved", folder / "model.tflite", samples=SERIES)


@pytest.fixture(scope="module")
def open_batch(tmp_path_factory):
  return dilated_in_int8(tmp_path_factory.mktemp("open"), batch_size=None)


def test_a_dilated_conv_with_an_open_batch_passes_on_cpu_and_is_wrong_on_micro(open_batch):
  model = dilated()
  assert harness.validate(lambda: model, SERIES, harness.shipped(open_batch))
  report = harness.validate(lambda: model, SERIES, harness.shipped(open_batch, runtime="micro"))
  assert statuses(report) == {"shipped": "mismatch"}
  assert report["shipped"].diagnosis.verdict == "fault"
  assert "The runtime's SPACE_TO_BATCH_ND is wrong" in str(report)
  assert "Convert with a batch size of 1" in str(report)
  assert "Undetermined" not in str(report)


def test_that_fault_is_found_with_no_source_and_its_reproducer_shows_it(open_batch):
  diagnosis = on_micro(open_batch, SERIES).diagnosis
  assert (diagnosis.verdict, diagnosis.op_type) == ("fault", "SPACE_TO_BATCH_ND")
  script = f"{diagnosis.reproducer}/run.sh"
  run = subprocess.run(["env", f"PYTHON={sys.executable}", script], capture_output=True, text=True)
  assert run.returncode == 1, run.stdout + run.stderr
  assert "Traceback" not in run.stderr


@pytest.mark.parametrize(
  ("printed", "has_crashed", "is_refused"),
  [
    ("Type INT64 (4) not supported.", True, True),
    ("Type BOOL is not currently supported", True, True),
    ("input->type != kTfLiteFloat32 (9 != 1)", False, True),
    ("Assertion failed [with T = float; size_type = int]", True, False),
    ("index 7 is out of bounds", False, False),
  ],
)
def test_a_crash_is_a_refusal_only_if_micro_has_said_so(
  open_batch, printed, has_crashed, is_refused
):
  op = micro_candidates.in_file(str(open_batch))[0]
  assert OpTrial(op, "call", has_crashed, [printed]).is_refused == is_refused


def test_a_kernel_that_turns_a_type_down_in_silence_is_a_refusal(tmp_path):
  module = module_of(
    lambda x: tf.pad(x, [[0, 0], [1, 1]], "REFLECT"), tf.TensorSpec([1, 4], "int64")
  )
  path = stock.tflite(module(), tmp_path / "model.tflite")
  assert "this MIRROR_PAD on int64" in refusal_of(path, np.arange(8).reshape(2, 4))


def test_with_a_batch_of_one_it_passes(tmp_path):
  outcome = on_micro(dilated_in_int8(tmp_path, batch_size=1), SERIES)
  assert outcome.status == "match"
  (figures,) = outcome.runtime_figures
  assert f"an arena of {figures['arena_bytes']:,} bytes, in this 64-bit build" in outcome.notes[0]
  assert "\n    resolver.AddConv2D();\n" in outcome.notes[1]


@pytest.mark.parametrize("io", [None, "int8", "int16"])
def test_a_sound_file_with_an_open_batch_passes(tmp_path, io):
  path = stock.tflite(classifier(), tmp_path / "model.tflite", X if io else None, io)
  assert on_micro(path, X, expected=classify).status == "match"


def test_the_arena_is_the_least_that_loads_and_the_lines_register_each_op(open_batch):
  runtime = micro.on_micro()
  remarks = runtime.remarks_on(runtime.make_program(open_batch, {"output_dtypes": {}}))
  size = remarks.figures["arena_bytes"]
  bare.Interpreter.from_file(str(open_batch), arena_size=size).invoke()
  load = f"from tflite_micro import runtime as r; r.Interpreter.from_file({str(open_batch)!r}, "
  too_small = [sys.executable, "-c", f"{load}arena_size={size - 32})"]
  assert subprocess.run(too_small, capture_output=True).returncode != 0
  first, *calls = remarks.figures["resolver"]
  assert first == f"static tflite::MicroMutableOpResolver<{len(calls)}> resolver;"
  assert {"resolver.AddConv2D();", "resolver.AddSpaceToBatchNd();"} < set(calls)


@pytest.mark.parametrize(
  ("op", "method"),
  [
    ("L2_POOL_2D", "AddL2Pool2D"),
    ("RELU6", "AddRelu6"),
    ("SELECT_V2", "AddSelectV2"),
    ("PADV2", "AddPadV2"),
    ("SignalPCAN", "AddPCAN"),
    ("CIRCULAR_BUFFER", "AddCircularBuffer"),
  ],
)
def test_the_methods_have_micros_spelling(op, method):
  assert micro_resolver.lines_for([op])[1] == f"resolver.{method}();"


@pytest.mark.parametrize(
  ("weights", "lack"),
  [
    ("dynamic-range", "FULLY_CONNECTED with dynamic-range weights, in dense"),
    ("float16", "DEQUANTIZE with float16 weights"),
  ],
)
def test_a_refusal_lists_all_that_is_lacking(tmp_path, weights, lack):
  def model(x):
    with tf.name_scope("dense"):
      x = x @ WIDE
    with tf.name_scope("activation"):
      x = tf.nn.gelu(x)
    return tf.math.top_k(tf.tanh(x), 3).values

  saved = stock.saved(module_of(model, ONE_ROW)(), tmp_path / "saved")
  converter = tf.lite.TFLiteConverter.from_saved_model(str(saved))
  converter.optimizations = [tf.lite.Optimize.DEFAULT]
  converter.target_spec.supported_types = [tf.float16] if weights == "float16" else []
  (tmp_path / "model.tflite").write_bytes(converter.convert())
  summary = refusal_of(tmp_path / "model.tflite", X[:4])
  assert "lacks 3 things" in summary and "TANH" not in summary
  assert lack in summary and "Quantise it fully to int8" in summary
  assert "the op GELU, in activation" in summary and "the op TOPK_V2" in summary


def test_an_op_in_a_loop_is_named_and_the_loop_is_not(tmp_path):
  def model(x):
    return tf.while_loop(lambda y: tf.reduce_sum(y) < 99, lambda y: [tf.nn.gelu(y) + 2], [x])[0]

  path = stock.tflite(module_of(model, ONE_ROW)(), tmp_path / "model.tflite")
  summary = refusal_of(path, X[:2])
  assert "lacks the op GELU" in summary and "WHILE" not in summary


def test_a_type_that_is_refused_only_in_a_call_is_a_refusal(tmp_path):
  module = module_of(lambda x: tf.cast(x * 9, tf.int64), ONE_ROW)()
  summary = refusal_of(stock.tflite(module, tmp_path / "model.tflite"), X[:2])
  assert "CAST on float32 and int64" in summary and "Use int32" in summary


def test_strings_are_refused(tmp_path):
  module = module_of(lambda x: tf.gather(["no", "yes"], x), tf.TensorSpec([1], tf.int32))()
  summary = refusal_of(stock.tflite(module, tmp_path / "model.tflite"), np.int32([[0], [1]]))
  assert "Turn text into numbers" in summary


def test_a_file_that_needs_too_large_an_arena_is_refused(tmp_path):
  def model(x):
    return tf.reduce_max(tf.reshape(tf.broadcast_to(x, [9_000_000, 8]), [1, -1]), axis=1)

  path = stock.tflite(module_of(model, ONE_ROW)(), tmp_path / "model.tflite")
  assert "an arena of over 256 MiB" in refusal_of(path, X[:1], expected=X[:1].max(axis=1))


def test_a_refusal_needs_no_further_diagnosis(tmp_path):
  source = module_of(tf.nn.gelu, ONE_ROW)
  path = stock.tflite(source(), tmp_path / "model.tflite")
  report = harness.validate(source, X[:2], harness.shipped(path, runtime="micro"))
  assert statuses(report) == {"shipped": "unsupported"}
  assert "lacks the op GELU" in str(report) and "Undetermined" not in str(report)


def test_an_open_size_is_refused(tmp_path):
  module = module_of(tf.tanh, tf.TensorSpec([1, None]))()
  summary = refusal_of(stock.tflite(module, tmp_path / "model.tflite"), X[:2])
  assert "takes [1, 1], and not [1, 8]. Convert it with every size fixed" in summary


def test_state_is_kept_and_can_be_reset(tmp_path):
  path = stock.tflite(Running(), tmp_path / "model.tflite")
  assert on_micro(path, X[:8], expected=running(X[:8])).status == "match"
  assert on_micro(path, X[:8], expected=X[:8] * 1.5, reset_state=True).status == "match"
  assert on_micro(path, X[:8], expected=X[:8] * 1.5).status != "match"


class TwoFunctions(tf.Module):
  @tf.function(input_signature=[ROW])
  def first(self, x):
    return tf.tanh(x)

  @tf.function(input_signature=[ROW])
  def second(self, x):
    return x * x


def test_only_the_first_signature_of_a_users_file_runs(tmp_path):
  module = TwoFunctions()
  saved = stock.saved(module, tmp_path / "saved", first=module.first, second=module.second)
  path = stock.tflite(saved, tmp_path / "model.tflite")
  assert on_micro(path, X[:4], method="first").status == "match"
  assert "which is first and not second" in refusal_of(path, X[:4], method="second")


def test_as_a_backend_it_runs_each_method_at_any_batch_size():
  def calls(module):
    module.second(X[:3])
    module.first(X[:2])

  assert statuses(harness.compare(TwoFunctions, calls, "micro")) == {"micro": "match"}


def test_either_of_the_signatures_that_keras_exports_runs(tmp_path):
  module = classifier()
  saved = stock.saved(module, tmp_path / "saved", serve=module.f, serving_default=module.f)
  path = stock.tflite(saved, tmp_path / "model.tflite")
  for method in ("serve", "serving_default"):
    assert on_micro(path, X[:4], method=method).status == "match"


def test_a_failure_on_one_value_is_no_refusal(tmp_path):
  module = module_of(lambda index: tf.gather(WIDE, index), tf.TensorSpec([1], tf.int32))()
  path = stock.tflite(module, tmp_path / "model.tflite")
  outcome = on_micro(path, np.int32([0, 2**22]), expected=WIDE[:2])
  assert outcome.status == "error"
