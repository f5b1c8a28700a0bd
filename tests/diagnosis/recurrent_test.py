"""The verdicts on quantised loops, fused LSTMs and files with variables."""

import functools

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

from benchmarks.quantization_models import converter_of
from pyiree_tf_support import file_test_utils
from pyiree_tf_support.backends.litert.opened import OpenedTflite
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime
from pyiree_tf_support.diagnosis.quantization.examiner import FileExaminer
from tests import stock_tools as stock
from tests.harness import flags_set, module_of, shipped, validate

STEPS, WIDTH = 5, 40
RANDOM = np.random.default_rng(0)
X = np.float32(RANDOM.uniform(-1, 1, (224, STEPS, 8)))
KERNEL = np.float32(RANDOM.normal(0, 0.3, (8, 4 * WIDTH)))
RECURRENT = np.float32(RANDOM.normal(0, 0.1, (WIDTH, 4 * WIDTH)))
HEAD = np.float32(RANDOM.normal(0, 0.3, (WIDTH, 4)))
STALE = 1.1  # The factor by which a stale file's recurrent weights are off.


def gru_cell(x, hidden, cell, recurrent):
  update, reset, new, _ = tf.split(x @ KERNEL, 4, axis=1)
  old_update, old_reset, old, _ = tf.split(hidden @ recurrent, 4, axis=1)
  kept = tf.sigmoid(update + old_update)
  return kept * hidden + (1 - kept) * tf.tanh(new + tf.sigmoid(reset + old_reset) * old), cell


def lstm_cell(x, hidden, cell, recurrent):
  admit, keep, new, show = tf.split(x @ KERNEL + hidden @ recurrent, 4, axis=1)
  cell = tf.sigmoid(keep) * cell + tf.sigmoid(admit) * tf.tanh(new)
  return tf.sigmoid(show) * tf.tanh(cell), cell


def rounding_cell(x, hidden, cell, recurrent):
  """A cell that states its ranges, which makes its loop int8 with no calibration."""
  rounded = functools.partial(tf.quantization.fake_quant_with_min_max_args, min=-4, max=4)
  kernel = rounded(KERNEL[:, :WIDTH], narrow_range=True)
  return rounded(rounded(rounded(x) @ kernel) + rounded(hidden)), cell


def looping(cell, factor, unroll=False):
  def f(x):
    def body(step, *state):
      return step + 1, *cell(tf.gather(x, step, axis=1), *state, RECURRENT * factor)

    values = (0, tf.zeros([1, WIDTH]), tf.zeros([1, WIDTH]))
    if not unroll:
      return tf.while_loop(lambda step, *_: step < STEPS, body, values)[1] @ HEAD
    for _ in range(STEPS):
      values = body(*values)
    return values[1] @ HEAD

  return module_of(f, tf.TensorSpec([1, STEPS, 8], name="x"))


def fused(factor):
  tf_keras.utils.set_random_seed(0)
  layer = tf_keras.layers.LSTM(WIDTH)
  model = tf_keras.Sequential([tf_keras.Input([STEPS, 8], 1, name="x"), layer])
  layer.set_weights([KERNEL, RECURRENT * factor, layer.get_weights()[2]])
  return model


def hybrid(factor):
  """The converter gives an LSTM int8 weights only if those for its input are many too."""
  tf_keras.utils.set_random_seed(0)
  layers = [tf_keras.layers.Dense(WIDTH), tf_keras.layers.LSTM(WIDTH)]
  return tf_keras.Sequential([tf_keras.Input([STEPS, 8], 1, name="x"), *layers])


def streaming(factor):
  class Streaming(tf.Module):
    def __init__(self):
      self.state = tf.Variable(tf.zeros([1, 4 * WIDTH]), name="state")

    @tf.function(input_signature=[tf.TensorSpec([1, 8], name="x")])
    def f(self, x):
      hidden = tf.tanh(x @ KERNEL + self.state[:, :WIDTH] @ (RECURRENT * factor))
      self.state.assign(hidden)
      return hidden

  return Streaming


MODELS = {
  "gru": functools.partial(looping, gru_cell),
  "lstm": functools.partial(looping, lstm_cell),
  "rounding": functools.partial(looping, rounding_cell),
  "unrolled": functools.partial(looping, gru_cell, unroll=True),
  "fused": fused,
  "hybrid": hybrid,
  "streaming": streaming,
}
FUSED = ["fused", "hybrid"]
# The converter crashes when it calibrates a loop, so a calibrated GRU is an unrolled one.
CALIBRATED = ["unrolled", "fused", "streaming"]
FILES = [(model, "int8") for model in CALIBRATED] + [("gru", "dynamic"), ("lstm", "dynamic")]


def data_of(model):
  return X[:, 0] if model == "streaming" else X


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
  folder = tmp_path_factory.mktemp("recurrent")

  @functools.cache
  def saved(model, factor):
    source, path = MODELS[model](factor), folder / f"{model}_{factor}"
    source.save(path) if model in FUSED else stock.saved(source(), path)
    return path

  @functools.cache
  def convert(model, scheme, factor=1, scale=1):
    path = folder / f"{model}_{scheme}_{factor}_{scale}.tflite"
    converter = converter_of(saved(model, factor), scheme, data_of(model)[24:] * scale)
    path.write_bytes(converter.convert())
    return path

  return convert


@pytest.fixture(params=[pytest.param("source", marks=pytest.mark.slow), "float file"])
def examined(request, file_of):
  def examine(model, path):
    samples, options = data_of(model)[:24], {"reset_state": model in FUSED}
    if request.param == "source":
      outcome = validate(MODELS[model](1), samples, shipped(path), **options)["shipped"]
    else:
      reference = str(file_of(model, "float32"))
      with flags_set(diagnose=True):
        report = file_test_utils.validate(str(path), samples, reference=reference, **options)
      (outcome,) = report.outcomes.values()
    return outcome, outcome.diagnosis, "\n".join(outcome.diagnosis.lines)

  return examine


@pytest.mark.parametrize(("model", "scheme"), [*FILES, ("hybrid", "dynamic")])
def test_a_sound_file_has_ordinary_loss(file_of, examined, model, scheme):
  outcome, found, said = examined(model, file_of(model, scheme))
  assert outcome and found.verdict == "quantization", said


@pytest.mark.parametrize(("model", "scheme"), FILES)
def test_a_stale_file_is_of_another_model(file_of, examined, model, scheme):
  outcome, found, said = examined(model, file_of(model, scheme, factor=STALE))
  assert not outcome and found.verdict == "different_model", said


@pytest.mark.parametrize("model", CALIBRATED)
@pytest.mark.parametrize("examined", ["source", "float file"], indirect=True)
def test_bad_calibration_names_the_input(file_of, examined, model):
  outcome, found, said = examined(model, file_of(model, "int8", scale=100))
  assert not outcome and found.verdict == "calibration", said
  assert "The file expects 'x' in" in said


class Summing(tf.Module):
  """Its state depends on the order of the samples, and on how many came since a reset."""

  def __init__(self, keep):
    self.keep, self.total = keep, tf.Variable(tf.zeros([1, WIDTH]))

  @tf.function(input_signature=[tf.TensorSpec([1, 8], name="x")])
  def f(self, x):
    total = self.keep * self.total + x @ KERNEL[:, :WIDTH]
    self.total.assign(total)
    return total @ HEAD


def against_its_float_file(module, calibration, samples, folder, **options):
  saved = stock.saved(module, folder / "saved")
  for scheme in ("int8", "float32"):
    (folder / f"{scheme}.tflite").write_bytes(converter_of(saved, scheme, calibration).convert())
  with flags_set(diagnose=True):
    report = file_test_utils.validate(
      str(folder / "int8.tflite"), samples, reference=str(folder / "float32.tflite"), **options
    )
  (outcome,) = report.outcomes.values()
  return outcome, outcome.diagnosis, "\n".join(outcome.diagnosis.lines)


def test_the_state_of_samples_out_of_their_order_is_no_bad_calibration(tmp_path):
  waves = np.float32(np.sin(np.arange(600)[:, None] / 30 + np.arange(8)))
  outcome, found, said = against_its_float_file(Summing(0.9), waves, waves, tmp_path)
  assert outcome and found.verdict == "quantization", said
  assert "calibrating on these samples" not in said


def test_the_state_of_many_clips_in_a_row_is_no_bad_calibration(tmp_path):
  def clip(module, frames):
    return [module.f(frame[None]) for frame in frames]

  clips = np.abs(X[:40].reshape(20, 10, 8))
  calibration = np.abs(X[40:52, 0])
  outcome, found, said = against_its_float_file(Summing(1), calibration, clips, tmp_path, run=clip)
  assert outcome and found.verdict == "quantization", said


def test_advice_for_a_file_with_variables_says_why_it_was_not_tried(file_of):
  target = shipped(file_of("streaming", "int8"))
  outcome = validate(streaming(1), X[:24, 0], target, require={"snr_db": 70})["shipped"]
  said = "\n".join(outcome.diagnosis.lines)
  assert not outcome and "For a file with variables, what that gains is not known." in said


class OffInside(OpenedTflite):
  """A file whose loop or LSTM gives results that are a tenth too small."""

  def run(self, inputs):
    tensors = super().run(inputs)
    for op in self.graph.ops:
      for index in op.outputs if op.hides_steps else ():
        tensors[index] = (tensors[index] * 0.9).astype(tensors[index].dtype)
    return tensors


@pytest.mark.parametrize(
  ("model", "scheme"),
  [("gru", "dynamic"), ("rounding", "dynamic"), ("hybrid", "dynamic"), ("fused", "int8")],
)
@pytest.mark.parametrize(("opener", "is_right"), [(OpenedTflite, True), (OffInside, False)])
def test_steps_that_rounding_does_not_explain_are_seen(file_of, model, scheme, opener, is_right):
  path = str(file_of(model, scheme))
  ((function, names),) = tf.lite.Interpreter(path).get_signature_list().items()
  examiner = FileExaminer(
    path,
    f"{opener.__module__}:{opener.__name__}",
    runtime=f"{LiteRtRuntime.__module__}:LiteRtRuntime",
    options={
      "delegates": True,
      "output_dtypes": {},
      "layouts": {"f": names | {"function": function}},
    },
    function="f",
    inputs=[0],
    outputs=[0],
  )
  examiner.check_kernels([X[:1]])
  assert list(examiner.right_inside().values()) == [is_right]
