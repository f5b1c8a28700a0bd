"""What is blamed for a quantised file's loss, and what is advised, where that is easily missed."""

import numpy as np
import pytest
import tensorflow as tf

from benchmarks.quantization_models import converter_of
from pyiree_tf_support.diagnosis.quantization import lost_parts, slips
from pyiree_tf_support.diagnosis.quantization.lost_parts import OutputPair
from pyiree_tf_support.values.origin import Origin
from tests import stock_tools as stock
from tests.diagnosis.sourceless_cases import case_of, diagnosis_of
from tests.harness import module_of, shipped, validate

RANDOM = np.random.default_rng(0)
X = RANDOM.uniform(-1, 1, (64, 8)).astype(np.float32)
W = RANDOM.normal(size=(8, 20)).astype(np.float32)
ROW = tf.TensorSpec([1, 8])
SHARED = "Values of unlike sizes share one scale"


def judged(source, folder, calibration, samples, **options):
  """Converts to int8, and returns the file's outcome and its diagnosis in words."""
  converter = converter_of(stock.saved(source(), folder / "saved"), "int8", calibration)
  (path := folder / "m.tflite").write_bytes(converter.convert())
  outcome = validate(source, samples, shipped(path), **options)["shipped"]
  return outcome, "\n".join(outcome.diagnosis.lines)


def boxes_over_scores(x):
  cells = tf.reshape(x @ W, [1, 5, 4])
  return tf.concat([cells[:, :3] * 100, tf.sigmoid(cells[:, 3:])], 1)


def price_and_rate(x):
  return tf.tanh(x @ W[:, :8]) @ (W[:, 8:11] * np.float32([1000, 1, 1000]))


def three_sizes(x):
  return tf.concat([x @ (W[:, :2] * 1e3), x @ W[:, 2:4], x @ (W[:, 4:6] / 1e3)], 1)


@pytest.mark.parametrize(
  ("function", "blamed", "channels"),
  [
    (boxes_over_scores, "ConcatV2", "channels 3, 4 vary"),
    (price_and_rate, "MatMul", "channel 1 varies"),
    (three_sizes, "MatMul", "channels 2, 3, 4"),
  ],
)
def test_blame_and_advice_follow_the_lost_channels(tmp_path, function, blamed, channels):
  source = module_of(function, ROW)
  outcome, said = judged(source, tmp_path, X, X)
  found, answer = outcome.diagnosis, outcome.answer
  assert not outcome and outcome.metrics["output"]["snr_db"] > 30
  assert (found.verdict, found.op_type) == ("quantization", blamed), said
  assert SHARED in said and channels in said and "in the lost channels" in said
  assert SHARED in answer.why[1] and "lost channels' error" in answer.advice[0]
  assert "an output each, or use 16-bit activations" in answer.advice[1]
  assert validate(source, X, shipped(found.advised_file["path"]), {"diagnose": False})


def test_a_new_calibration_that_loses_the_same_channel_is_not_offered(tmp_path):
  outcome, said = judged(module_of(price_and_rate, ROW), tmp_path, X * 100, X)
  assert outcome.diagnosis.verdict == "calibration" and outcome.diagnosis.advised_file is None
  assert "Calibrating is not enough" in said and SHARED in said


@pytest.mark.parametrize(
  ("errors", "is_lost"), [((0.3, 0.3), False), ((0.34, 0.34), True), ((0, 1), True)]
)
def test_a_part_is_regained_only_if_each_of_its_channels_is(errors, is_lost):
  rows = (X[:, :3] - X[:, :3].mean(0))[:, None] * [1e3, 1, 1e-2]
  part = lost_parts.find(0, Origin(False), [OutputPair(row * [1, 0, 0], row) for row in rows])
  assert part.lost.channels == (1, 2)
  pairs = [OutputPair(row * (1 - np.array([0, *errors])), row) for row in rows]
  assert bool(part.lost_again(pairs)) == is_lost


def joined_step(frame, state):
  state = tf.tanh(tf.concat([frame, state], 1) @ np.vstack([W[:, :6], W[:6, 6:12] / 2]))
  return state @ W[:6, 12:15], state


def added_step(frame, state):
  state = tf.tanh(frame @ W[:, :6] + state @ (W[:6, 6:12] / 2))
  return state @ W[:6, 12:15], state


@pytest.mark.parametrize(
  ("step", "factor", "is_zero"),
  [(joined_step, 0, True), (added_step, 0, True), (added_step, 0.2, False)],
)
def test_a_state_that_was_calibrated_on_zeros(tmp_path, step, factor, is_zero):
  frames = X * np.float32(0.87) + np.float32(0.45)  # From -0.42 to 1.32.
  states = [np.zeros([1, 6], np.float32)]
  for frame in frames[:-1]:
    states.append(step(frame[None], states[-1])[1].numpy())
  calls = [{"frame": x[None], "state": h * factor} for x, h in zip(frames, states, strict=True)]
  source = module_of(step, ROW, tf.TensorSpec([1, 6]))
  samples = {"frame": frames, "state": np.concatenate(states)}
  outcome, said = judged(source, tmp_path, calls, samples)
  assert outcome.diagnosis.verdict == "calibration" and "The file expects 'state' in" in said
  assert ("only a state of zeros" in said) == is_zero
  assert ("states of real streams" in outcome.answer.advice[0]) == is_zero


def test_a_range_is_off_once_a_twentieth_of_the_values_are_clipped():
  assert slips.clips_much(0.05) and not slips.clips_much(0.04)


def test_a_range_that_equals_the_inputs_by_chance_is_not_inherited(tmp_path):
  """Both columns are alike in calibration, so their weighted sum has their range."""
  source = module_of(lambda x: x @ np.float32([[2], [-1]]), tf.TensorSpec([1, 2]))
  converter = converter_of(stock.saved(source(), tmp_path / "saved"), "int8", X[:, [0, 0]])
  (path := tmp_path / "m.tflite").write_bytes(converter.convert())
  found = diagnosis_of(case_of(path, X[:, :2]))  # With no source, no trial can speak for it.
  assert found.verdict == "calibration" and found.layers[0]["range"] == found.layers[1]["range"]
  assert "will not help" not in "\n".join(found.lines)


def test_a_scatter_that_adds_up_beyond_its_inputs_range_is_named(tmp_path):
  source = module_of(lambda x: tf.scatter_nd([[0], [1]] * 4, x[0], [2])[None], ROW)
  _, said = judged(source, tmp_path, abs(X), abs(X))
  assert "SCATTER_ND the range of its input, so calibrating again will not help" in said
