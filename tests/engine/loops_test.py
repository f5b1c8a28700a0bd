"""Validating by a user's own loop: a GRU's step over a clip, and prefill and decode."""

import json
import types

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import file_test_utils, module_utils
from pyiree_tf_support.cli import main
from pyiree_tf_support.engine.validation.loops import looped_sides, returned
from pyiree_tf_support.support.errors import UsageError
from tests import harness

WIDTH, UNITS, WORDS = 4, 8, 12


def weights(seed, *shape, scale=0.5):
  return tf.constant(np.random.default_rng(seed).normal(0, scale, shape), tf.float32)


class Gru(tf.Module):
  def __init__(self, seed=0):
    self.w = [weights(seed + i, WIDTH, UNITS, scale=0.25) for i in range(3)]
    self.u = [weights(seed + i + 3, UNITS, UNITS) for i in range(3)]
    self.out = weights(seed + 6, UNITS, 3)

  @tf.function(input_signature=[tf.TensorSpec([1, WIDTH]), tf.TensorSpec([1, UNITS])])
  def step(self, x, state):
    keep = tf.sigmoid(x @ self.w[0] + state @ self.u[0] + 1)
    reset = tf.sigmoid(x @ self.w[1] + state @ self.u[1])
    new = tf.tanh(x @ self.w[2] + (reset * state) @ self.u[2])
    state = keep * state + (1 - keep) * new
    return state @ self.out, state


class Talker(tf.Module):
  """Its state is a variable, which `prefill` sets and `decode` moves on."""

  def __init__(self, seed=0):
    self.words, self.mix = weights(0, WORDS, UNITS, scale=1), weights(1, UNITS, UNITS)
    self.head = weights(2 + seed, UNITS, WORDS)
    self.memory = tf.Variable(tf.zeros([1, UNITS]))

  @tf.function(input_signature=[tf.TensorSpec([None], tf.int32)])
  def prefill(self, tokens):
    self.memory.assign(tf.reduce_mean(tf.gather(self.words, tokens), 0, keepdims=True))
    return {"memory": self.memory + 0}

  @tf.function(input_signature=[tf.TensorSpec([1], tf.int32)])
  def decode(self, token):
    memory = tf.tanh(self.memory @ self.mix + tf.gather(self.words, token))
    self.memory.assign(memory)
    return {"logits": memory @ self.head}


def clip(module, frames):
  state = np.zeros([1, UNITS], np.float32)
  scores = []
  for frame in frames:
    score, state = module.step(frame[None], state)
    scores.append(score[0])
  return scores


def generate(module, prompt):
  module.prefill(prompt[:-1])
  tokens = [prompt[-1]]
  while len(tokens) < 8 and (len(tokens) == 1 or tokens[-1] > 1):
    tokens.append(np.argmax(module.decode(token=[tokens[-1]])["logits"]))
  return tokens[1:]


def clips(count=24, seed=1):
  random = np.random.default_rng(seed)
  return [random.normal(size=(10 + i % 7, WIDTH)).astype("float32") for i in range(count)]


def calls_of(model, samples):
  for frames in samples:
    state = np.zeros([1, UNITS], np.float32)
    for frame in frames:
      yield {"x": frame[None], "state": state}
      state = model.step(frame[None], state)[1].numpy()


def convert(folder, name, model, signatures, calibration=None):
  tf.saved_model.save(model, str(folder / name), signatures=signatures)
  converter = tf.lite.TFLiteConverter.from_saved_model(str(folder / name))
  if calibration:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: calibration
    converter.inference_input_type = converter.inference_output_type = tf.int8
  (folder / f"{name}.tflite").write_bytes(converter.convert())
  return folder / f"{name}.tflite"


@pytest.fixture(scope="module")
def gru(tmp_path_factory):
  folder = tmp_path_factory.mktemp("gru")
  model, old = Gru(), Gru(seed=50)
  real = list(calls_of(model, clips(30, seed=2)))
  zeros = [{**call, "state": 0 * call["state"]} for call in real]
  return types.SimpleNamespace(
    source=folder / "float",
    float=convert(folder, "float", model, model.step),
    sound=convert(folder, "sound", model, model.step, real),
    stale=convert(folder, "stale", old, old.step, real),
    zero=convert(folder, "zero", model, model.step, zeros),
    right=[np.stack(clip(model, frames)) for frames in clips()],
  )


@pytest.fixture(scope="module")
def talker(tmp_path_factory):
  folder = tmp_path_factory.mktemp("talker")
  files = {}
  for name, model in {"sound": Talker(), "stale": Talker(seed=9)}.items():
    files[name] = convert(folder, name, model, {"prefill": model.prefill, "decode": model.decode})
  prompts = [np.random.default_rng(i).integers(2, WORDS, 3 + i % 3) for i in range(12)]
  return types.SimpleNamespace(source=folder / "sound", prompts=prompts, **files)


def validate(files, dataset, **options):
  with harness.flags_set(diagnose=True):
    return file_test_utils.validate(files, dataset, **options)


@pytest.mark.parametrize("reference", ["source", "float"])
def test_a_gru_gets_its_verdict_when_sound_stale_and_calibrated_on_zero_state(gru, reference):
  files = [gru.sound, gru.stale, gru.zero]
  report = validate(files, clips(), reference=getattr(gru, reference), run=clip)
  verdicts = {name: (each.status, each.diagnosis.verdict) for name, each in report.items()}
  assert verdicts == {
    "sound.tflite": ("match", "quantization"),
    "stale.tflite": ("mismatch", "different_model"),
    "zero.tflite": ("mismatch", "calibration"),
  }, report
  steps = next(iter(report["zero.tflite"].steps.values()))
  assert [(each["step"], each["samples"]) for each in (steps[0], steps[-1])] == [(1, 24), (16, 3)]
  assert steps[0]["snr_db"] > 25 > 10 > steps[9]["snr_db"]
  assert "dB at step 1, " in str(report)


@pytest.mark.parametrize("reference", ["source", "sound"])
def test_prefill_and_decode_share_their_state(talker, reference):
  files = {"good": talker.sound, "old": talker.stale}
  report = validate(files, talker.prompts, reference=getattr(talker, reference), run=generate)
  assert report["good"].status == "match", report
  assert report["good"].metrics["output"]["agreement"] == 1
  assert report["old"].diagnosis.verdict == "different_model"
  assert report["old"].metrics["output"]["samples"] == 12
  assert (
    report["old"].steps["decode/logits" if reference == "source" else "decode/output"][0]["step"]
    == 2
  )
  assert "On old, the loop made another number of calls for" in str(report)
  assert report.methods == ["decode", "prefill"]


def test_expected_results_may_be_arrays_a_function_or_a_recording(gru, tmp_path):
  recording = tmp_path / "right.npz"
  assert validate([], clips(), reference=gru.float, run=clip, save_expected=recording)
  by_start = {frames.tobytes(): right for frames, right in zip(clips(), gru.right, strict=True)}
  for expected in (gru.right, lambda frames: by_start[frames.tobytes()], recording):
    report = validate([gru.float, gru.sound, gru.stale], clips(), expected=expected, run=clip)
    assert [bool(each) for each in report.values()] == [True, True, False], report
    assert len(report["sound.tflite"].steps["output"]) == 16
  with pytest.raises(UsageError, match="--run was given, and is now not given"):
    validate(gru.float, clips(), expected=recording)
  with pytest.raises(UsageError, match="outputs for 23 samples"):
    validate(gru.float, clips(), expected=gru.right[1:], run=clip)
  with pytest.raises(UsageError, match="but for other samples"):
    validate(gru.float, clips(), expected=gru.right[1:] + gru.right[:1], run=clip)


def test_labels_alone_judge_what_the_loop_returns(gru):
  def last(module, frames):
    return clip(module, frames)[-1]

  labels = [right[-1].argmax() for right in gru.right]
  files = [gru.float, gru.stale]
  report = validate(files, iter(clips()), labels=labels, run=last, require={"accuracy": 0.9})
  assert [bool(each) for each in report.values()] == [True, False], report
  assert report["float.tflite"].metrics["output"]["accuracy"] == 1


def test_a_task_scores_a_result_that_still_has_a_batch_axis(gru):
  def last(module, frames):
    return clip(module, frames)[-1][None]

  data = {"frames": np.stack([frames[:10] for frames in clips()])}
  data["y"] = np.array([right[9].argmax() for right in gru.right])
  report = validate(
    gru.float, data, reference=gru.float, labels="y", run=last, task="classification"
  )
  assert report["float.tflite"].metrics["output"]["accuracy"] == 1


def test_a_loop_that_goes_wrong_on_one_file_alone_ends_only_that_file(gru, monkeypatch):
  monkeypatch.setattr(looped_sides, "_LEAST_CALLS_ALLOWED", 50)
  first = gru.right[0][0]

  def waits(module, frames):
    scores = clip(module, frames[:1])
    while not np.allclose(scores[-1], first, atol=0.05):
      scores += clip(module, frames[:1])
    return scores

  def insists(module, frames):
    scores = clip(module, frames)
    assert np.allclose(np.sort(scores[0]), np.sort(first), atol=0.05)
    return scores

  def on_both(loop):
    report = validate([gru.float, gru.stale], clips(1), reference=gru.float, run=loop)
    assert report["float.tflite"].status == "match", report
    return report["stale.tflite"]

  assert "had not ended after 50 calls" in on_both(waits).summary
  assert on_both(insists).status == "inconclusive"


def test_a_file_on_another_runtime_is_held_to_itself_on_cpu(gru):
  on_micro = module_utils.PrebuiltBackend(gru.sound, runtime="micro")
  report = validate({"micro": on_micro}, clips(6), run=clip)
  assert report["micro"].status == "match", report


def divides_by_zero(module, frames):
  return clip(module, frames)[0] * (1 // (len(frames) - 12))


def ignores_the_module(module, frames):
  clip(module, frames)
  return frames


def forgets_the_batch_axis(module, frames):
  return module.step(frames[0], np.zeros([1, UNITS], np.float32))


@pytest.mark.parametrize("reference", ["source", "float"])
@pytest.mark.parametrize(
  "loop, message",
  [
    (divides_by_zero, r"sample #2 at loops_test.py:\d+ \(return clip.*ZeroDivisionError"),
    (forgets_the_batch_axis, r"at loops_test.py:\d+ \(return module.step.*does not fit"),
    (ignores_the_module, "does not depend on the module's answers"),
    (lambda module, x: clip(module, x) and None, "returns nothing"),
    (lambda module, x: x, "never calls its module"),
    (lambda module, x: clip(module, x)[0] + np.random.default_rng().random(), "another result"),
    (lambda module: 1, "must take the module and then the sample"),
  ],
)
def test_a_bad_loop_is_bad_use(gru, reference, loop, message):
  with pytest.raises(UsageError, match=message):
    validate(gru.float, clips(4), reference=getattr(gru, reference), run=loop)


def test_a_loop_may_keep_neither_answers_nor_a_module(talker):
  kept = {}

  def caches_the_prefill(module, prompt):
    if prompt.tobytes() not in kept:
      kept[prompt.tobytes()] = module.prefill(prompt)["memory"]
    module.decode(token=[2])
    return kept[prompt.tobytes()]

  def keeps_the_module(module, prompt):
    return generate(kept.setdefault("module", module), prompt)

  for loop, message in [(caches_the_prefill, "no cache"), (keeps_the_module, "has kept")]:
    with pytest.raises(UsageError, match=message):
      validate(talker.stale, talker.prompts, reference=talker.sound, run=loop)


def test_a_decision_depends_on_the_module_and_sampling_draws_alike(gru):
  def decides(module, frames):
    return {"awake": np.max(clip(module, frames)) > 0.5, "draw": np.random.randint(1000)}

  assert validate(gru.float, clips(4), reference=gru.float, run=decides)


def test_a_failed_call_is_the_files_even_if_the_loop_catches_it(talker):
  def careless(module, prompt):
    try:
      return generate(module, prompt + 1000 * (len(prompt) == 5))
    except Exception:
      return [0]

  expected = [[0], [0], [0]]
  report = validate(talker.sound, talker.prompts[:3], expected=expected, run=careless)
  assert report["sound.tflite"].status == "error", report
  assert "#2" in report["sound.tflite"].details[0]


def test_our_own_int8_is_calibrated_on_the_calls_of_the_loop():
  report = harness.validate(Gru, clips(), "tflite_int8", run=clip, calibration=clips(30, seed=2))
  assert report["tflite_int8"].status == "match", report


def test_a_keras_model_is_called_as_in_python(tmp_path):
  import keras

  keras.utils.set_random_seed(0)
  x, state = keras.Input([WIDTH], batch_size=1), keras.Input([WIDTH], batch_size=1)
  mixed = keras.layers.Dense(WIDTH, "tanh")(keras.layers.Concatenate()([x, state]))
  model = keras.Model([x, state], mixed)
  model.save(tmp_path / "cell.keras")
  file = tmp_path / "cell.tflite"
  file.write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())

  def last_state(module, frames):
    state = np.zeros([1, WIDTH], np.float32)
    for frame in frames:
      state = module([frame[None], state])
    return state

  assert validate(file, clips(4), reference=tmp_path / "cell.keras", run=last_state)
  right = [np.asarray(last_state(model.predict_on_batch, frames)) for frames in clips(4)]
  assert validate(file, clips(4), expected=right, run=last_state)


def test_the_command_takes_a_folder_and_writes_the_series_and_a_test(gru, tmp_path, capsys):
  (tmp_path / "clips").mkdir()
  for number, frames in enumerate(clips(5)):
    np.save(tmp_path / "clips" / f"{number}.npy", frames)
  (tmp_path / "loop.py").write_text(
    "import numpy as np\n"
    "def clip(module, frames):\n"
    f"  state = np.zeros([1, {UNITS}])\n"
    "  for frame in frames:\n"
    "    score, state = module.step(state=state, x=frame[None])\n"
    "  return score\n"
  )
  words = ["validate", gru.float, gru.float, "--dataset", tmp_path / "clips", "--jobs", 2]
  words += ["--run", tmp_path / "loop.py:clip", "--write_test", tmp_path / "it_test.py", "--json"]
  assert main.main([str(word) for word in words]) == 0
  (outcome,) = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)["outcomes"].values()
  first = {"step": 1, "samples": 5, "snr_db": "inf", "max_error": 0}
  assert outcome["steps"]["serving_default/output_0"][0] == first
  assert "run=str(HERE / 'loop.py') + ':clip'" in (tmp_path / "it_test.py").read_text()


@pytest.mark.parametrize("short", [[], [0], [0, 1]])
@pytest.mark.parametrize("dtype", ["int64", "float32", "bool"])
def test_what_only_one_side_returned_is_wrong(short, dtype):
  long = np.array([0, 1, 0, 0], dtype)
  for pair in ([long, np.array(short, dtype)], [np.array(short, dtype), long]):
    expected, actual = returned.of_one_length(*pair)
    is_wrong = (expected != actual)[len(short) :]
    # A float that is missing counts by its size.
    assert is_wrong.any() if dtype == "float32" else is_wrong.all()
    assert expected.shape == actual.shape == (4,)


def test_another_width_is_no_other_length():
  expected, actual = returned.of_one_length(np.ones((3, 4)), np.ones((3, 5)))
  assert (expected.shape, actual.shape) == ((3, 4), (3, 5))
