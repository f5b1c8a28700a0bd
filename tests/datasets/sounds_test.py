"""A folder of sound files gives each clip as it is, or names the files that do not fit."""

import sys

import numpy as np
import pytest
import soundfile
from PIL import Image

from pyiree_tf_support.datasets import sounds
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation.feeder import Feeder
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.specs import MethodSpecs, OutputSpec
from pyiree_tf_support.support.errors import UsageError

STEREO = np.random.default_rng(0).uniform(-1, 1, (100, 2))
MONO = STEREO[:, 0]


def save(folder, name="a.wav", clip=MONO, rate=8000, subtype="PCM_16"):
  (folder / name).parent.mkdir(parents=True, exist_ok=True)
  soundfile.write(folder / name, clip, rate, subtype)
  return folder / name


def calls(data, shape=(None, 100), dtype="float32", inputs=1, **options):
  wanted = [Wanted([f"x{number}"], dtype, shape) for number in range(inputs)]
  specs = MethodSpecs("f", wanted, [OutputSpec("float32", (None, 2))])
  feeder = Feeder(specs, Request(dataset=data, **options))
  return [feeder.call_of(each) for each in feeder.samples(feeder.source.open_dataset())]


@pytest.mark.parametrize(
  ("name", "subtype", "bits"),
  [
    ("a.wav", "PCM_U8", 8),
    ("a.WAV", "PCM_16", 16),
    ("a.wav", "PCM_24", 24),
    ("a.wav", "PCM_32", 24),
    ("a.wav", "FLOAT", 24),
    ("a.wav", "DOUBLE", 24),
    ("a.flac", "PCM_S8", 8),
    ("é.Flac", "PCM_24", 24),
  ],
)
def test_each_depth_is_scaled_alike(tmp_path, name, subtype, bits):
  save(tmp_path, name, subtype=subtype)
  (call,) = calls(tmp_path)
  np.testing.assert_allclose(call.inputs[0], [MONO], atol=2.0 ** (2 - bits))


@pytest.mark.parametrize(
  ("shape", "clip", "expected"),
  [
    ((100,), MONO, MONO),
    ((None,), MONO, MONO),
    ((1, 100), MONO, MONO[None]),
    ((1, None), MONO, MONO[None]),
    ((None, None), MONO, MONO[None]),
    ((None, 1), MONO, MONO[:, None]),
    ((None, 100, 1), MONO, MONO[None, :, None]),
    ((None, None, 1), MONO, MONO[None, :, None]),
    ((1, 1, 100, 1), MONO, MONO[None, None, :, None]),
    ((100, 2), STEREO, STEREO),
    ((None, 100, 2), STEREO, STEREO[None]),
    ((None, 2, None), STEREO, STEREO.T[None]),
    ((None, None, None), STEREO, STEREO[None]),
  ],
)
def test_a_clip_takes_the_inputs_shape(tmp_path, shape, clip, expected):
  save(tmp_path, clip=clip, subtype="FLOAT")
  (call,) = calls(tmp_path, shape)
  np.testing.assert_array_equal(call.inputs[0], expected.astype(np.float32), strict=True)


def test_an_input_of_int16_gets_the_files_own_integers(tmp_path):
  integers = np.array([-32768, -1, 0, 1, 32767] * 20, np.int16)
  save(tmp_path, clip=integers)
  save(tmp_path, "b.wav", np.ones(100), subtype="FLOAT")
  exact, full = calls(tmp_path, dtype="int16")
  np.testing.assert_array_equal(exact.inputs[0], integers[None], strict=True)
  assert set(full.inputs[0].ravel()) == {32767}


def test_labels_are_the_subfolders_or_go_by_name(tmp_path):
  save(tmp_path, "no/1.wav")
  save(tmp_path, "yes/2.flac")
  assert [call.samples.labels[0] for call in calls(tmp_path)] == [0, 1]
  (tmp_path / "labels.csv").write_text("id,label\n2.flac,0\n1.wav,1")
  by_name = calls(tmp_path, labels=tmp_path / "labels.csv")
  assert [call.samples.labels[0] for call in by_name] == [1, 0]


@pytest.mark.parametrize(
  ("options", "message"),
  [
    ({"rate": 44100}, r"mixed sample rates: 8,000 Hz in 2 files.*odd.wav \(44,100 Hz\)"),
    ({"clip": MONO[:99]}, r"length of 100 .* 1 clip: odd.wav \(99\).*--run"),
    ({"clip": np.zeros(101)}, r"odd.wav \(101\)"),
    ({"clip": STEREO[:50]}, r"takes 1 channel, .*odd.wav \(2\)"),
    ({"clip": MONO[:0]}, r"odd.wav \(it has no sound\)"),
    ({"clip": np.full(100, 4.1), "subtype": "FLOAT"}, "odd.wav .it has the value 4.1"),
    ({"clip": np.full(100, np.nan), "subtype": "FLOAT"}, "odd.wav .it has the value nan"),
  ],
)
def test_a_clip_that_does_not_fit_is_named(tmp_path, options, message):
  save(tmp_path)
  save(tmp_path, "b.wav", np.full(100, 4.0), subtype="FLOAT")
  save(tmp_path, "odd.wav", **options)
  with pytest.raises(UsageError, match=message):
    calls(tmp_path)


@pytest.mark.parametrize("name", ["a.wav", "a.flac"])
@pytest.mark.parametrize("kept", [0, 20, -10])
def test_a_file_that_is_cut_off_is_refused_even_for_an_open_length(tmp_path, name, kept):
  path = save(tmp_path, name)
  path.write_bytes(path.read_bytes()[:kept])
  with pytest.raises(UsageError, match=f"Cannot read .*{name}"):
    calls(tmp_path, (None, None))


def test_a_wav_that_was_written_to_a_pipe_is_whole(tmp_path):
  path = save(tmp_path)
  content = path.read_bytes()
  path.write_bytes(content[:40] + b"\xff" * 4 + content[44:])
  assert calls(tmp_path)[0].inputs[0].shape == (1, 100)


def test_a_clip_has_a_limit(tmp_path, monkeypatch):
  monkeypatch.setattr(sounds, "_MAX_VALUES", 100)
  save(tmp_path)
  assert len(calls(tmp_path)) == 1
  save(tmp_path, clip=STEREO)
  with pytest.raises(UsageError, match="over 100 values"):
    calls(tmp_path)


@pytest.mark.parametrize(
  ("options", "message"),
  [
    ({"shape": (None, 10, 10, 1)}, "no waveform.*spectrogram"),
    ({"inputs": 2}, "takes 2.*--run"),
    ({"dtype": "int32"}, "floats or as int16"),
  ],
)
def test_a_model_that_takes_no_clip_is_refused(tmp_path, options, message):
  save(tmp_path)
  with pytest.raises(UsageError, match=message):
    calls(tmp_path, **options)


def test_a_loop_gets_clips_of_any_length(tmp_path):
  save(tmp_path)
  save(tmp_path, "b.wav", STEREO[:7])
  made = calls(tmp_path, shape=None, dtype=None, run=lambda module, clip: clip)
  assert [call.inputs[0].shape for call in made] == [(100,), (7, 2)]


def test_sounds_give_way_to_arrays_that_the_model_may_take(tmp_path):
  save(tmp_path)
  np.save(tmp_path / "a.npy", MONO)
  assert calls(tmp_path)[0].samples.name(0) == "a.npy"
  save(tmp_path, "b.wav")
  assert [call.samples.name(0) for call in calls(tmp_path)] == ["a.npy"]
  np.save(tmp_path / "a.npy", [0, 1])
  assert [call.samples.name(0) for call in calls(tmp_path)] == ["a.wav", "b.wav"]


def test_sounds_give_way_to_images_only_for_a_model_of_images(tmp_path):
  save(tmp_path)
  save(tmp_path, "b.wav")
  Image.new("L", (4, 4)).save(tmp_path / "plot.png")
  assert len(calls(tmp_path, (None, 100, 1))) == 2
  (call,) = calls(tmp_path, (None, 4, 4, 1), pixel_range=(0, 1))
  assert call.samples.name(0) == "plot.png"


def test_a_missing_package_is_named(tmp_path, monkeypatch):
  save(tmp_path)
  monkeypatch.setitem(sys.modules, "soundfile", None)
  with pytest.raises(UsageError, match=r"^Sound files need .* pip install soundfile"):
    calls(tmp_path)


@pytest.mark.parametrize("inputs", [1, 2])
def test_the_refusal_of_clips_of_frames_names_the_loop(inputs):
  with pytest.raises(UsageError, match=r"--run file\.py:function"):
    calls(np.zeros((3, 5, 4, 4, 3), np.float32), (1, 4, 4, 3), inputs=inputs)
