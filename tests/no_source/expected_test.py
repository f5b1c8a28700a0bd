"""Arrays or a function as the right outputs."""

import collections
import pathlib
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.datasets import stored_rows
from pyiree_tf_support.engine.validation.no_source.sample_order import OutputSketches
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from tests.harness import statuses
from tests.small_files import CUBES, IMAGES, LABELS, X, classify, mix, pair, running

Y = classify(X)
A, B = X[:40], X[40:80]
SHUFFLED = np.random.default_rng(1).permutation(len(X))


class TorchLike:
  """A tensor that numpy can read only once its gradient is detached."""

  dtype = "torch.float32"

  def __init__(self, array, has_gradient=True):
    self.array, self.has_gradient = array, has_gradient

  def detach(self):
    return TorchLike(self.array, has_gradient=False)

  def cpu(self):
    return self

  def __array__(self, dtype=None, copy=None):
    assert not self.has_gradient
    return self.array


def saved(save, name, *arrays, **named):
  save(name, *arrays, **named)
  return name


FORMS = {
  "array": lambda: Y,
  "float64": lambda: np.float64(Y),
  "stacked": lambda: Y[:, None],
  "dict": lambda: {"scores": Y},
  "list of outputs": lambda: [Y],
  "list of samples": lambda: list(Y),
  "list of batches": lambda: [Y[:64], Y[64:]],
  "list of numbers": lambda: Y.tolist(),
  "npy": lambda: saved(np.save, "y.npy", Y.astype(">f4")),
  "by columns": lambda: saved(np.save, "y.npy", np.asfortranarray(Y)),
  "npz": lambda: pathlib.Path(saved(np.savez_compressed, "y.npz", scores=Y)),
  "function": lambda: classify,
  "torch": lambda: lambda x: TorchLike(classify(x)),
  "onnx": lambda: lambda x: [np.float64(classify(x))],
  "squeezed": lambda: lambda *, x: classify(x).squeeze(),
  "in place": lambda: lambda x: classify(np.multiply(x, 2, out=x) / 2),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_passes_a_sound_file_and_fails_a_stale_one(form):
  report = validate(["triple.tflite", "stale.tflite"], X, expected=FORMS[form]())
  assert list(statuses(report).values()) == ["match", "mismatch"]
  (figures,) = report["triple.tflite"].metrics.values()
  assert figures["samples"] == 200 and figures["snr_db"] > 100


def test_outputs_may_lie_beside_the_inputs_and_the_labels():
  np.savez("all.npz", x=X, labels=LABELS, scores=Y)
  report = validate("int8.tflite", "all.npz", expected="all.npz", labels="labels")
  assert report and report["int8.tflite"].metrics["scores"]["reference_accuracy"] == 1


def test_a_files_own_integers_are_read_with_its_scale():
  integers = np.int8(np.clip(np.round(Y * 256) - 128, -128, 127))
  report = validate("int8.tflite", X, expected=integers)
  assert report and "the file's own integers" in report.notes[0]


def test_several_inputs_and_outputs():
  named = collections.namedtuple("Named", ["sum", "gap"])
  for function in (
    lambda b, a: pair(a, b),
    lambda inputs: named(**pair(**inputs)),
    lambda **inputs: {**pair(**inputs), "loss": None},
  ):
    assert validate("pair.tflite", {"a": A, "b": B}, expected=function)
  with pytest.raises(ValueError, match="which parameter of <lambda> is which input"):
    validate("pair.tflite", {"a": A, "b": B}, expected=lambda p, q: pair(p, q))
  outputs = (A + B, A - 2 * B)
  with pytest.raises(ValueError, match="nothing says which value is which.*--map_output"):
    validate("pair.tflite", {"a": A, "b": B}, expected=outputs)
  file = PrebuiltBackend("pair.tflite", outputs={"output_0": "sum"})
  assert validate(file, {"a": A, "b": B}, expected=outputs)
  report = validate("pair.tflite", {"a": A, "b": B}, expected={"sum": A + B})
  assert "was not judged on gap" in report.warnings[0]
  with pytest.raises(ValueError, match="There are 3 outputs"):
    validate("pair.tflite", {"a": A, "b": B}, expected={**pair(A, B), "more": A})


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("expected", [Y[:-1], Y[[*range(200), 0]], Y.T, lambda x: classify(x)[1:]])
def test_a_wrong_count_is_named(expected, is_stream):
  with pytest.raises(ValueError, match="count of samples differs|For one sample, output is"):
    validate("float.tflite", iter(X) if is_stream else X, expected=expected)


@pytest.mark.parametrize("file", ["float.tflite", "int8.tflite"])
@pytest.mark.parametrize(
  ("order", "cause"),
  [
    (SHUFFLED, "shuffled"),
    (np.arange(200)[::-1], "reversed"),
    (np.roll(np.arange(200), 1), "shifted by one"),
    (np.roll(np.arange(200), -1), "shifted by one"),
    (np.roll(np.arange(200), 32), "shuffled"),
  ],
)
def test_a_wrong_order_is_named_whatever_is_required(file, order, cause):
  with pytest.raises(ValueError, match=f"in another order.*they are {cause}"):
    validate(file, X, expected=Y[order], require={"worst_channel_snr_db": -100})


def test_two_swapped_samples_are_named():
  with pytest.raises(ValueError, match="the answer for sample #3 is in row 9"):
    validate("float.tflite", X, expected=Y[[0, 1, 2, 9, *range(4, 9), 3, *range(10, 200)]])


def test_the_order_of_kerass_loader_is_named():
  pixels = np.uint8(IMAGES[:12] * 255)
  pathlib.Path("photos").mkdir()
  for number, image in enumerate(pixels):
    Image.fromarray(image).save(f"photos/{number}.png")
  expected = mix(pixels / 255)
  assert validate("image.tflite", "photos", expected=expected, pixel_range=(0, 1))
  with pytest.raises(ValueError, match="sorted by name as text"):
    as_text = sorted(range(12), key=str)
    validate("image.tflite", "photos", expected=expected[as_text], pixel_range=(0, 1))


def other_order(expected, actual):
  call = collections.namedtuple("Call", "samples")(collections.namedtuple("Samples", "files")(None))
  sketches = OutputSketches()
  sketches.add(call, expected, actual)
  return sketches.other_order()


def softmax(logits):
  scores = np.exp(logits - logits.max(axis=1, keepdims=True))
  return scores / scores.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("count", [20, 300, 3000])
@pytest.mark.parametrize("width", [1, 10, 100])
@pytest.mark.parametrize("sureness", [None, 3, 30])
def test_a_shuffle_is_told_from_noise_and_from_other_weights(count, width, sureness):
  def head(logits):
    if sureness and width == 1:
      return 1 / (1 + np.exp(-sureness * logits))
    return softmax(sureness * logits) if sureness else logits

  def in_int8(values):
    return np.round(values * 256) / 256 if sureness else np.round(values * 32) / 32

  for seed in range(5):
    random = np.random.default_rng(seed)
    logits, noise = random.standard_normal((2, count, width))
    expected, sound = head(logits), in_int8(head(logits + 0.005 * noise))
    assert other_order(expected[random.permutation(count)], sound)
    wrong = [head(logits + share * noise) for share in (0.05, 0.5)]
    wrong += [np.roll(sound, 1, axis=1), 0 * sound]
    assert [other_order(expected, each) for each in (sound, *wrong)] == [None] * 5


def first(images):
  return np.moveaxis(images, -1, 1)


def in_torchs_order(images):
  return np.einsum("nchw,cd->ndhw", images, mix(np.eye(3, dtype=np.float32)))


@pytest.mark.parametrize(
  ("samples", "expected", "cause"),
  [
    (IMAGES, first(mix(IMAGES)), "it has channels first, where the file has channels last"),
    (IMAGES, lambda x: first(mix(x)), "it has channels first, where the file has channels last"),
    (IMAGES, first(mix(IMAGES)).reshape(IMAGES.shape), "output has channels first"),
    (CUBES, first(mix(CUBES)), "output has channels first"),
    (first(IMAGES), mix(IMAGES), "They have channels first, where it has channels last"),
    (IMAGES, in_torchs_order, "in_torchs_order takes channels first"),
    (first(CUBES), mix(CUBES), "the samples were read with channels first"),
    (CUBES, in_torchs_order, "channels first"),
  ],
)
def test_channels_first_against_channels_last_is_named(samples, expected, cause):
  with pytest.raises(ValueError, match=cause):
    validate("mix.tflite", samples, expected=expected, require={"worst_channel_snr_db": -100})


def test_samples_may_differ_in_shape():
  samples = [IMAGES[0], CUBES[0], CUBES[1]]
  assert validate("mix.tflite", samples, expected=[mix(sample) for sample in samples])
  with pytest.raises(ValueError, match="in the samples' order"):
    validate("mix.tflite", samples, expected=[mix(samples[i]) for i in (0, 1, 0)])


def test_a_stream_is_compared_in_order_and_a_function_is_called_once_for_each_sample():
  seen = []

  def streaming(x):
    seen.append(x[0])
    return running(np.stack(seen))[-1:]

  assert validate("running.tflite", X[:30], expected=streaming) and len(seen) == 30
  assert validate("running.tflite", X[:30], expected=running(X[:30]))
  report = validate("running.tflite", X[:30], expected=1.5 * X[:30])
  assert not report and "--reset_state" in str(report)
  assert validate("running.tflite", X[:30], expected=1.5 * X[:30], reset_state=True)


def exits_later(x):
  if (x == X[40]).all(axis=1).any():
    raise SystemExit(0)
  return classify(x)


def test_a_functions_own_faults_are_not_the_files():
  with pytest.raises(ValueError, match=r"fails on the first sample, float32\[1,8\]: ZeroDivision"):
    validate("float.tflite", X, expected=lambda x: 1 / 0)
  with pytest.raises(ValueError, match="when a call is repeated.*eval"):
    validate("float.tflite", X, expected=lambda x: classify(x) * np.random.rand(), batch_size=1)
  with pytest.raises(ValueError, match="another answer in a batch than alone"):
    validate("float.tflite", X, expected=lambda x: classify(x - x.mean(axis=0)))
  with pytest.raises(ValueError, match="give them as --labels"):
    validate("float.tflite", X, expected=LABELS)
  report = validate("float.tflite", X, expected=exits_later)
  assert not report.reference and statuses(report) == {"float.tflite": "inconclusive"}
  report = validate("float.tflite", X, expected=lambda x: classify(x.reshape(1, 8)))
  assert report and "one sample at a time" in report.warnings[0]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_a_large_file_is_not_read_whole(save):
  with open("large", "wb") as file:
    save(file, np.zeros((4000, 1000), np.float32))
  tracemalloc.start()
  (rows,) = stored_rows.arrays_in(pathlib.Path("large")).values()
  total = sum(len(rows[np.arange(start, start + 40)]) for start in range(0, 4000, 40))
  _, peak = tracemalloc.get_traced_memory()
  tracemalloc.stop()
  assert total == 4000 and peak < 2 << 20


def test_a_damaged_file_is_named():
  np.save("cut.npy", Y)
  pathlib.Path("cut.npy").write_bytes(pathlib.Path("cut.npy").read_bytes()[:-50])
  with pytest.raises(ValueError, match="cut.npy is damaged"):
    validate("float.tflite", X, expected="cut.npy")
  np.save("objects.npy", np.array([{}]))
  with pytest.raises(ValueError, match="holds Python objects"):
    validate("float.tflite", X, expected="objects.npy")
