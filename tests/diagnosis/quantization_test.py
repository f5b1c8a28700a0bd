"""Why a `.tflite` file is off, on files that the stock converter has made."""

import functools
import subprocess
from typing import NamedTuple

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from benchmarks import faulty_kernels, seeded_faults
from benchmarks.quantization import changed, integer_results
from benchmarks.quantization_models import FakeQuantized, converter_of
from pyiree_tf_support import module_utils
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.outcome import Outcome
from tests import stock_tools as stock
from tests.harness import compare, module_of, shipped, validate

RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.uniform(0, 1, (90, 6, 6, 2)).astype(np.float32)
CALIBRATION, SAMPLES = IMAGES[24:], IMAGES[:24]
X = RANDOM.normal(size=(90, 8)).astype(np.float32)
W = RANDOM.normal(size=(8, 4)).astype(np.float32)
LOOSE = {"cosine": -1}  # It always holds, so only a diagnosis can fail a file.


def drawn():
  return np.random.default_rng(2)


def small_cnn(prefix="", activation="relu"):
  keras.utils.set_random_seed(0)
  model = keras.Sequential(
    [
      keras.Input([6, 6, 2], name="image"),
      layers.Conv2D(8, 3, name=f"{prefix}stem"),
      layers.BatchNormalization(name=f"{prefix}norm"),
      layers.ReLU(),
      layers.Flatten(),
      layers.Dense(16, activation, name=f"{prefix}hidden"),
      layers.LayerNormalization(name=f"{prefix}layer_norm"),
      layers.Dense(4, name=f"{prefix}head"),
    ]
  )
  random = np.random.default_rng(1)
  weights = []
  for array in model.get_weights():
    shift = random.uniform(0, 0.3, array.shape)
    weights.append(array + shift if array.ndim == 1 else array)  # Biases and norms start trivial.
  model.set_weights(weights)
  return model


@pytest.fixture(scope="module")
def model():
  return small_cnn()


@pytest.fixture(scope="module")
def file_of(model, tmp_path_factory):
  folder = tmp_path_factory.mktemp("files")
  model.export(str(folder / "saved"), verbose=False)

  @functools.cache
  def convert(scheme, factor=1):
    path = folder / f"{scheme}_{factor}.tflite"
    path.write_bytes(converter_of(folder / "saved", scheme, CALIBRATION * factor).convert())
    return path

  return convert


class Examined(NamedTuple):
  outcome: Outcome
  diagnosis: Diagnosis
  message: str


def examined(source, file, samples=SAMPLES, require=LOOSE, **flags):
  if isinstance(file, module_utils.PrebuiltBackend):
    module_utils.register_backend("shipped", file, by_default=False)
  else:
    shipped(file)
  outcome = validate(source, samples, "shipped", flags, require=require)["shipped"]
  return Examined(outcome, outcome.diagnosis, "\n".join(outcome.diagnosis.lines))


@pytest.mark.parametrize("scheme", ["float16", "dynamic", "int8", "per_tensor", "uint8_io"])
def test_a_sound_file_passes_as_ordinary_loss_with_no_requirement(model, file_of, scheme):
  outcome, found, said = examined(model, file_of(scheme), require=None)
  assert outcome and (found.verdict, found.causes) == ("quantization", ("quantization",))
  assert "The weights are the source's" in said and found.layer is None
  assert found.layers[-1]["layer"] == "Dense 'head'"
  assert found.layers[-1]["snr_db"] == pytest.approx(outcome.metrics["output"]["snr_db"], abs=4)


def test_the_table_is_in_the_terminal_and_whole_in_the_json(model, file_of, tmp_path):
  report = validate(model, SAMPLES, shipped(file_of("int8")))
  rows = report["shipped"].diagnosis.layers
  assert (
    report and f"The worst 5 of its {len(rows)} ops" in str(report) and "own SNR" in str(report)
  )
  assert (rows[0]["layer"], rows[0]["clipped"]) == ("input", 0)
  assert rows[0]["range"] == pytest.approx([0, 1], abs=0.01)
  assert rows[0]["data_range"] == [SAMPLES.min(), SAMPLES.max()]
  of_uniform_noise = 20 * np.log10(255 * 2)
  assert rows[0]["own_snr_db"] == pytest.approx(of_uniform_noise, abs=0.5)
  results.save(report, tmp_path / "saved.json")
  assert results.load(tmp_path / "saved.json")["shipped"].diagnosis == report["shipped"].diagnosis


@pytest.mark.parametrize(
  ("scheme", "layer", "weight", "size", "phrase"),
  [
    ("int8", "hidden", 0, 1e-4, "of its 2,048 weights differ by more than rounding"),
    ("int8", "norm", 0, 0.01, "The factor that it gives each channel differs"),
    ("int8", "head", 1, 1e-3, "Its bias differs by up to 0.00"),
    ("int8", "layer_norm", 0, 0.1, "From the same input, its result is off"),
    ("float32", "stem", 0, 1e-3, "weights differ"),
  ],
)
def test_one_stale_layer_is_named_however_good_the_metrics(
  model, file_of, scheme, layer, weight, size, phrase
):
  variable, path = model.get_layer(layer).weights[weight], file_of(scheme)
  with changed(model, [variable], [size * np.float32(drawn().choice([-1, 1], variable.shape))]):
    outcome, found, said = examined(model, path)
  assert not outcome and found.verdict == "different_model" and found.layer.endswith(f"'{layer}'")
  assert phrase in said and "The rest of the file is the source's" in said


def test_a_source_that_was_trained_on_differs_in_all_layers(model, file_of):
  path, weights = file_of("dynamic"), model.trainable_weights
  with changed(model, weights, [np.float32(drawn().normal(0, 1e-3, w.shape)) for w in weights]):
    outcome, found, said = examined(model, path)
  assert not outcome and found.layer == "Conv2D 'stem'" and "All 3 layers with weights" in said


@pytest.mark.parametrize(("steps", "verdict"), [(0.45, "quantization"), (0.55, "different_model")])
def test_a_weight_may_be_half_a_step_away(tmp_path_factory, steps, verdict):
  weights = np.float32(np.arange(-127, 129, 8).reshape(8, 4).clip(max=127) / 127)
  weights[0] = -1  # So that each channel's step is 1/127.
  path = tmp_path_factory.getbasetemp() / "on_the_grid.tflite"
  if not path.exists():
    stock.tflite(module_of(lambda x: x @ weights, tf.TensorSpec([None, 8]))(), path, X)
  weights[3, 2] += steps / 127
  assert (
    examined(module_of(lambda x: x @ weights, tf.TensorSpec([None, 8])), path, X).diagnosis.verdict
    == verdict
  )


def test_names_need_not_match_and_another_activation_is_found(file_of):
  assert examined(small_cnn("new_"), file_of("int8")).diagnosis.verdict == "quantization"
  outcome, found, _ = examined(small_cnn("new_", "elu"), file_of("int8"))
  assert not outcome and (found.verdict, found.layer) == ("different_model", "Dense 'new_hidden'")


def with_fault(path, name, **fault):
  tensor = next(each for each in integer_results(path) if name in each)
  return faulty_kernels.with_fault(module_utils.PrebuiltBackend(path), tensor=tensor, **fault)


def test_two_steps_in_one_channel_of_the_delegate_are_a_fault(model, file_of):
  sound = with_fault(file_of("int8"), "stem", steps=0)
  assert examined(model, sound).diagnosis.verdict == "quantization"
  wrong = with_fault(file_of("int8"), "stem", steps=2, channel=3, in_delegate=True)
  outcome, found, said = examined(model, wrong)
  assert not outcome and (found.verdict, found.layer) == ("fault", "Conv2D 'stem'")
  assert "CONV_2D is wrong" in said and "Without the delegate it is right" in said


def test_a_fault_in_a_dynamic_range_kernel(model, file_of):
  rows = examined(model, file_of("dynamic")).diagnosis.layers
  row = next(row for row in rows if row["layer"] == "Dense 'hidden'")
  backend = module_utils.PrebuiltBackend(file_of("dynamic"))
  faulty_kernels.with_fault(backend, tensor=row["tensor"], steps=row["data_range"][1] * 3 / 255)
  outcome, found, _ = examined(model, backend)
  assert not outcome and (found.verdict, found.layer) == ("fault", "Dense 'hidden'")


def test_litert_divides_int8_wrongly_and_one_op_shows_it(tmp_path):
  data = {"a": drawn().uniform(-4, 4, (60, 8)), "b": drawn().uniform(0.5, 4.5, (60, 8))[::-1]}
  data["a"][:, :2] = 0.03, -0.03  # One step, which gives the least quotients.
  source = module_of(lambda a, b: a / b, tf.TensorSpec([None, 8]), tf.TensorSpec([None, 8]))
  outcome = validate(source, data, "tflite_int8", require=LOOSE, calibration=data)["tflite_int8"]
  found, said = outcome.diagnosis, "\n".join(outcome.diagnosis.lines)
  assert not outcome and (found.verdict, found.op_type, found.scope) == ("fault", "RealDiv", "op")
  assert "DIV is wrong" in said and "Without the delegate it is wrong too" in said
  assert "quantization_test.py" in found.source
  ran = subprocess.run([f"{found.reproducer}/run.sh"], capture_output=True, text=True)
  assert ran.returncode == 1 and "elements are wrong" in ran.stdout


@pytest.mark.parametrize(
  ("factor", "phrases"),
  [
    (255, ["'image' in [0, 255]", "lie in [0, 1]", "inputs of 0 to 255, where these are 0 to 1"]),
    (0.1, ["'image' in [0, 0.1]", "90% of the values are clipped", "10 times smaller"]),
  ],
)
def test_bad_calibration_with_its_likely_slip(model, file_of, factor, phrases):
  outcome, found, said = examined(model, file_of("int8", factor), require=None)
  assert not outcome and (found.verdict, found.layer) == ("calibration", "Conv2D 'stem'")
  assert [phrase for phrase in phrases if phrase not in said] == []
  promised = float(said.partition("would give about ")[2].split()[0])
  after = validate(model, SAMPLES, "tflite_int8", {"diagnose": False}, calibration=SAMPLES)
  assert promised == pytest.approx(after["tflite_int8"].metrics["output"]["snr_db"], abs=2)


@pytest.mark.parametrize(("share", "verdict"), [(0.7, "quantization"), (0.3, "calibration")])
def test_a_range_may_be_too_wide_by_less_than_a_bit(share, verdict):
  source = module_of(lambda x: x * 3, tf.TensorSpec([None, 6, 6, 2]))
  report = validate(source, SAMPLES * share, "tflite_int8", calibration=CALIBRATION, require=LOOSE)
  assert report and report["tflite_int8"].diagnosis.verdict == verdict
  assert ("badly calibrated" in "".join(report.warnings)) == (verdict == "calibration")


def test_two_causes_are_both_reported(model, file_of):
  path, kernel = file_of("int8", 0.1), model.get_layer("head").kernel
  with changed(model, [kernel], [kernel * 0.1]):
    outcome, found, said = examined(model, path)
  assert not outcome and found.causes == ("different_model", "calibration")
  assert found.layer == "Dense 'head'" and "Badly calibrated" in said


def test_the_advice_for_a_masked_softmax_works_when_it_is_followed(tmp_path):
  source = module_of(
    lambda x: tf.nn.softmax(3 * tf.tanh(x @ W) + [0, 0, 0, -1e4]), tf.TensorSpec([None, 8])
  )
  converter = converter_of(stock.saved(source(), tmp_path / "saved"), "int8", X)
  (path := tmp_path / "masked.tflite").write_bytes(converter.convert())
  outcome, found, said = examined(source, path, X, require=None)
  assert not outcome and (found.verdict, found.op_type) == ("quantization", "AddV2")
  assert "whose range is 1e+04 wide" in said and "Converted that way, it gave" in said
  names = {"tf": tf, "converter": converter_of(tmp_path / "saved", "int8", X)}
  code = said.partition("use them:\n")[2].partition("Converted")[0]
  exec("if True:\n" + code, names)
  path.write_bytes(names["content"])
  after = validate(source, X, shipped(path), require=LOOSE)["shipped"]
  assert after and after.metrics["output"]["snr_db"] > outcome.metrics["output"]["snr_db"] + 20


@pytest.mark.parametrize("verdict", ["quantization", "calibration"])
def test_the_file_that_the_advice_built_is_kept_and_gives_its_figures(tmp_path, verdict):
  mask, factor = (-1e4, 1) if verdict == "quantization" else (0, 100)
  source = module_of(
    lambda x: tf.nn.softmax(3 * tf.tanh(x @ W) + [0, 0, 0, mask]), tf.TensorSpec([None, 8])
  )
  converter = converter_of(stock.saved(source(), tmp_path / "saved"), "int8", X * factor)
  (path := tmp_path / "m.tflite").write_bytes(converter.convert())
  _, found, said = examined(source, path, X, require=None)
  kept = found.advised_file
  assert found.verdict == verdict
  assert f"{kept['size_bytes']:,} bytes, and was kept: {kept['path']}" in said
  promised = {"size_bytes": kept["size_bytes"], "snr_db": kept["snr_db"] - 3}
  after = validate(source, X, shipped(kept["path"]), require=promised)
  assert after["shipped"].metrics["output"]["snr_db"] == pytest.approx(kept["snr_db"], abs=3)
  assert after, after["shipped"].summary
  too_large = promised | {"size_bytes": kept["size_bytes"] - 1}
  assert not validate(source, X, shipped(kept["path"]), require=too_large)


def test_16x8_with_two_signatures_inputs_and_outputs_and_a_batch_of_one(tmp_path):
  module, spec = tf.Module(), tf.TensorSpec([1, 8])
  module.f = tf.function(
    lambda a, b: {"z": tf.tanh(a @ W), "y": (a - b) @ W}, input_signature=[spec, spec]
  )
  module.g = tf.function(lambda a: {"z": a @ W[::-1]}, input_signature=[spec])
  saved = stock.saved(module, tmp_path / "saved", f=module.f, g=module.g)
  rows = [("f", {"a": x[None], "b": x[None, ::-1]}) for x in X] + [("g", {"a": x[None]}) for x in X]
  (path := tmp_path / "two.tflite").write_bytes(converter_of(saved, "16x8", rows).convert())

  def calls(compiled):
    compiled.f(X[:1], X[:1, ::-1])
    compiled.g(X[1:2])

  assert (
    compare(module, calls, shipped(path), diagnose=True)["shipped"].diagnosis.verdict
    == "quantization"
  )
  module.g = tf.function(lambda a: {"z": a @ W}, input_signature=[spec])
  found = compare(module, calls, "shipped", diagnose=True)["shipped"].diagnosis
  assert (found.verdict, found.op_type, found.call) == ("different_model", "MatMul", 2)


def test_quantisation_aware_models_keep_their_own_ranges(tmp_path):
  def aware(high):
    keras.utils.set_random_seed(0)
    first = layers.Lambda(lambda x: tf.quantization.fake_quant_with_min_max_args(x, -40, 40))
    body = [first, FakeQuantized(8, 0, high, name="hidden"), layers.Softmax()]
    return keras.Sequential([keras.Input([8]), *body])

  aware(6).export(str(tmp_path / "saved"), verbose=False)
  (path := tmp_path / "aware.tflite").write_bytes(
    converter_of(tmp_path / "saved", "int8", X).convert()
  )
  assert examined(aware(6), path, X).diagnosis.verdict == "quantization"
  _, found, said = examined(aware(1), path, X)
  assert found.layer == "FakeQuantized 'hidden'" and "another range than" in said


def test_a_quantised_loop_is_examined_step_by_step(tmp_path):
  square = np.float32(drawn().normal(0, 0.1, (40, 40)))

  def source(last):
    def recurrent(x):
      body = lambda i, h: (i + 1, tf.tanh(h @ square))  # noqa: E731
      return tf.while_loop(lambda i, _: i < 3, body, (0, x))[1] @ last

    return module_of(recurrent, tf.TensorSpec([1, 40]))

  path = stock.tflite(
    source(square.T)(), tmp_path / "m.tflite", optimizations=[tf.lite.Optimize.DEFAULT]
  )
  outcome, found, said = examined(source(square.T), path, square, require=None)
  assert outcome and (found.verdict, found.weights) == ("quantization", "confirmed")
  assert "every op is right" in said and "cannot be examined" not in said
  assert examined(source(square.T * 1.1), path, square).diagnosis.verdict == "different_model"


def test_a_wrong_conversion_of_our_own_is_a_fault_and_no_other_model():
  backend = module_utils.LiteRtBackend(
    converter_options={"optimizations": [tf.lite.Optimize.DEFAULT]}
  )
  faulty = seeded_faults.faulty(backend, seeded_faults.scaled("Tanh", 1.05))
  module_utils.register_backend("miscompiles", faulty, by_default=False)
  wide = np.tile(W, 40)
  source = module_of(lambda x: tf.tanh(x @ wide), tf.TensorSpec([None, 8]))
  found = validate(source, X, "miscompiles", require=LOOSE)["miscompiles"].diagnosis
  assert (found.verdict, found.op_type) == ("fault", "Tanh")


@pytest.mark.parametrize("limit", ["diagnosis_memory_mb", "diagnosis_timeout"])
def test_a_diagnosis_that_meets_a_limit_is_no_pass(model, file_of, limit):
  outcome, found, said = examined(model, file_of("int8"), require=None, **{limit: 0.01})
  assert not outcome and found.verdict == "undetermined" and f"--{limit}" in said


def stale_constant(tmp_path, function, old, new, data, scheme="int8", spec=None):
  """Validates a file of `function` with the `old` constant against a source with the `new`."""
  spec = spec or tf.TensorSpec([None, *data.shape[1:]], data.dtype)
  was, now = (
    module_of(lambda x: function(x, old), spec),
    module_of(lambda x: function(x, new), spec),
  )
  converter = converter_of(stock.saved(was(), tmp_path / "saved"), scheme, data)
  (path := tmp_path / "stale.tflite").write_bytes(converter.convert())
  assert examined(was, path, data).diagnosis.verdict == "quantization"
  return examined(now, path, data)


def test_a_difference_that_few_samples_show_in_a_second_output(tmp_path):
  def function(x, slope):
    return {"a": x @ W, "b": tf.nn.leaky_relu(x[:, :1] - X[:, 0].min() - 0.2, slope)}

  outcome, found, _ = stale_constant(tmp_path, function, 0.1, 0.9, X, "float16")
  assert not outcome and (found.verdict, found.op_type) == ("different_model", "LeakyRelu")


def test_a_stale_map_of_classes(tmp_path):
  def function(x, table):
    return {"class": tf.gather(table, tf.argmax(x @ W, -1)), "scores": x @ W}

  outcome, found, _ = stale_constant(tmp_path, function, [0, 50, 7, 8], [0, 50, 8, 7], X)
  assert not outcome and found.verdict == "different_model"


def test_rows_of_a_table_that_no_sample_looks_up(tmp_path):
  old = np.float32(drawn().normal(size=(60, 32)))
  new, ids = np.concatenate([-old[:20, ::-1], old[20:]]), np.int32(drawn().integers(20, 60, (9, 3)))
  _, found, said = stale_constant(tmp_path, lambda x, c: tf.gather(c, x), old, new, ids, "dynamic")
  assert found.verdict == "different_model" and "of its 1,920 weights differ" in said


@pytest.mark.parametrize("function", [lambda x, c: tf.matmul(c, x), lambda x, c: tf.tanh(x) * c])
def test_one_element_of_a_constant_that_is_no_layers_weights(tmp_path, function):
  old = np.float32(drawn().normal(size=(6, 6)))
  new = old.copy()
  new[1, 1] += 3 * np.ptp(old) / 255  # Three steps.
  _, found, said = stale_constant(tmp_path, function, old, new, IMAGES[..., 0])
  assert found.verdict == "different_model" and "1 of its 36 constants differ" in said


def test_a_16_bit_table_is_held_to_its_own_precision(tmp_path):
  source = module_of(lambda x: tf.tanh(x @ W) @ W.T, tf.TensorSpec([None, 8]))
  converter = converter_of(stock.saved(source(), tmp_path / "saved"), "16x8", X)
  (path := tmp_path / "wide.tflite").write_bytes(converter.convert())
  for steps, verdict in ((0, "quantization"), (40, "fault")):
    backend = faulty_kernels.with_fault(
      module_utils.PrebuiltBackend(path), tensor="Tanh", steps=steps
    )
    assert examined(source, backend, X).diagnosis.verdict == verdict


def test_a_few_clipped_samples_that_cost_much_are_bad_calibration():
  source = module_of(lambda x: tf.nn.relu(x @ W) @ W.T, tf.TensorSpec([None, 8]))
  samples = np.concatenate([X, X[:2] * 8, X[:2] * -8])
  report = validate(source, samples, "tflite_int8", calibration=X, require=LOOSE)
  assert report["tflite_int8"].diagnosis.verdict == "calibration"


def test_a_file_that_the_delegate_fails_on_is_examined_without_it(tmp_path):
  """Calibrated on inputs for which its first layer is always zero."""
  model = keras.Sequential(
    [keras.Input([8], name="x"), layers.Dense(4, "relu"), layers.Dense(4, "relu"), layers.Dense(2)]
  )
  model.set_weights([abs(W), np.full(4, -50.0), abs(W[:4]), np.zeros(4), W[:4, :2], np.ones(2)])
  model.export(str(tmp_path / "saved"), verbose=False)
  content = converter_of(tmp_path / "saved", "int8", abs(X)).convert()
  (path := tmp_path / "dead.tflite").write_bytes(content)
  outcome, found, said = examined(model, path, abs(X[:24]) * 255)
  assert not outcome and outcome.status == "error" and "XNNPACK" in outcome.summary
  assert found.verdict == "calibration" and "without the delegate it runs" in said
  assert "The file expects 'x' in [0, " in said


@pytest.mark.parametrize(("factor", "warns"), [(0.997, False), (0.97, True)])
def test_a_little_clipping_is_usual_in_a_sound_file(model, file_of, factor, warns):
  report = validate(model, SAMPLES, shipped(file_of("uint8_io", factor)), require=LOOSE)
  assert report["shipped"].diagnosis.verdict == "quantization" and report["shipped"].clipped_inputs
  assert any("another scaling" in line for line in report.warnings) == warns
