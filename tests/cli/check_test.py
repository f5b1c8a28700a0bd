import runpy
import unittest
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, trace_utils
from pyiree_tf_support.datasets import input_files
from tests import harness

ON_TF = ("--target_backends=tf_eager", "--json")
X, BIAS = np.arange(6.0).reshape(2, 3), np.array([1.0, 20.0, 300.0])
module_utils.register_backend("no_device", module_utils.IreeBackend(device="x"), by_default=False)


def reference_calls(ran):
  assert ran.code in (0, 1), ran
  return trace_utils.Trace.load(ran.json["reference"]["trace_dir"]).calls


def two_input_model():
  left, right = keras.Input((3,), name="left"), keras.Input((3,), name="right")
  return keras.Model([left, right], keras.layers.Dense(2)(left - right))


def test_names_the_pow_bug(cli):
  np.savez("in.npz", base=[-2.0, -2.0, 0.0], exponent=[3.0, 2.0, 0.0])
  targets = "--target-backends=iree_llvmcpu,tflite"
  ran = cli("check", "models.py:Power", "--input=in.npz", targets, "--verbose")
  assert ran.code == 1
  assert "nan, expected -16.0" in ran.out and "Pow" in ran.out and "models.py:11" in ran.out
  assert "iree_llvmcpu  mismatch" in ran.out and "tflite        match" in ran.out
  assert "converted from float64 to float32" in ran.out
  assert "Running on iree_llvmcpu" in ran.err


def test_keras_files_and_saved_models_take_inputs_by_name(cli):
  model = two_input_model()
  model.save("a model.keras")
  model.export("exported", verbose=False)
  np.savez("in.npz", right=X * 0, left=X)
  for path in ("a model.keras", "exported", "exported/saved_model.pb"):
    ran = cli("check", path, "--input", "in.npz", "--target_backends=tflite", "--json")
    assert ran.statuses == {"tflite": "match"}
    call, _ = reference_calls(ran)
    np.testing.assert_allclose(tf.nest.flatten(call.result)[0], model([X, X * 0]), rtol=1e-5)
  assert cli("check", "exported", *ON_TF).code == 0


@pytest.mark.parametrize(
  "save, options",
  [
    (lambda: np.savez("a.npz", bias=BIAS, x=X), ["a.npz"]),
    (lambda: np.savez_compressed("a b.npz", X, BIAS), ["a b.npz"]),
    (lambda: np.savez("a.npz", BIAS.astype(int), x=np.asfortranarray(X)), ["a.npz"]),
    (lambda: (np.save("x=1", X.astype(">f4")), np.save("b", BIAS)), ["x=1.npy", "b.npy"]),
    (lambda: (np.save("x", X.astype(">f8")), np.savez("b", BIAS)), ["bias=b.npz", "x.npy"]),
  ],
)
def test_input_files_as_people_save_them(cli, save, options):
  save()
  ran = cli("check", "models.py:Difference", *(f"--input={o}" for o in options), *ON_TF)
  np.testing.assert_array_equal(reference_calls(ran)[0].result["z"], X - BIAS)


def truncated(name):
  Path(name).write_bytes(Path(name).read_bytes()[:-20])


def zip_of_text():
  with zipfile.ZipFile("a.npz", "w") as archive:
    archive.writestr("x.txt", "1 2 3")


@pytest.mark.parametrize(
  "save, phrases",
  [
    (lambda: None, ["does not exist"]),
    (lambda: Path("a.npz").touch(), ["is empty", "numpy.save"]),
    (lambda: Path("a.npz").mkdir(), ["is a folder"]),
    (lambda: Path("a.npz").write_text("1,2,3"), ["not a .npy or .npz"]),
    (lambda: (np.savez("a", X, BIAS), truncated("a.npz")), ["damaged"]),
    (zip_of_text, ["not an archive of arrays"]),
    (lambda: np.savez("a", np.array([{}], object)), ["Python objects"]),
    (lambda: np.savez("a", x=X, bais=BIAS), ["'bais'", "bias (float32[3])"]),
    (lambda: np.savez("a", x=X), ["No file gives bias"]),
    (lambda: np.savez("a", X, BIAS, BIAS), ["no input left for arr_2"]),
    (lambda: np.savez("a", x=X.T, bias=BIAS), ["float32[?,3], not float64[3,2]", "Reshape"]),
    (lambda: np.savez("a", x=X * 1j, bias=BIAS), ["not complex128[2,3]"]),
    (lambda: np.savez("a", x=X * 1e300, bias=BIAS), ["may change its values"]),
  ],
)
def test_bad_input_files(cli, save, phrases):
  save()
  cli("check", "models.py:Difference", "--input=a.npz").refused(*phrases)


def test_an_archive_is_measured_before_it_is_unpacked(cli, monkeypatch):
  monkeypatch.setattr(input_files, "MAX_INPUT_BYTES", 10_000)
  np.savez_compressed("a", np.zeros(10_000))
  cli("check", "models.py:Difference", "--input=a.npz").refused("holds over", "smaller batch")


@pytest.mark.parametrize(
  "words, phrase",
  [
    ("nowhere", "does not exist"),
    ("empty.keras", "is empty"),
    ("text.keras", "damaged"),
    ("zip.keras", "Cannot load zip.keras"),
    ("text.tflite", "replay"),
    (".", "Did you mean broken"),
    ("broken", "Cannot load broken"),
    ("models.py", "models.py:Name"),
    ("models.py:Powr", "It defines: Power"),
    ("models.py:exits", "SystemExit"),
    ("syntax.py:Model", "SyntaxError"),
    ("models.py:Unsigned", "Give --input or --shape"),
    (
      "models.py:Unsigned --shape=2 --shape=3",
      "Cannot call __call__ with [float32[2], float32[3]]",
    ),
    ("models.py:Power --target_backends=no_device", "pyiree-tf bundle"),
    ("models.py:Power --method=pow", "Did you mean power"),
    ("models.py:Power --target_backends=iree_llvm", "Did you mean"),
    ("models.py:Power --shape=bse=3", "No input is named 'bse'"),
    ("models.py:Power --shape=2,2", "does not fit base"),
    ("models.py:Power --shape=a,b", "Cannot read --shape"),
    ("models.py:Power --shape=99999999999", "smaller --shape"),
    ("models.py:Power --range=3,1", "Cannot read --range"),
    ("models.py:Power --rounds=0", "--rounds must be"),
    ("models.py:Power --rtol=-1", "rtol must be"),
    ("models.py:Power --seed=x", "invalid int"),
    ("models.py:Power --iree_import=x", "must be one of"),
    ("models.py:Power --input=a.npy --edge_values", "Leave one of them out"),
    ("models.py:Power --write_test=models.py", "exists"),
    ("models.py:Power --report=models.py", "not a report page"),
    ("models.py:Power --wat", "--help"),
  ],
)
def test_bad_models_and_options(cli, words, phrase):
  Path("empty.keras").touch()
  Path("broken").mkdir()
  for name in ("text.keras", "text.tflite", "broken/saved_model.pb", "syntax.py"):
    Path(name).write_text("not a model )")
  zipfile.ZipFile("zip.keras", "w").close()
  before = Path("models.py").read_text()
  cli("check", *words.split()).refused(phrase)
  assert Path("models.py").read_text() == before


def test_generated_inputs_follow_the_options(cli):
  options = ("--shape", "x=9x3", "--range", "bias=5,6", "--edge_values")
  plain, edgy, _, _ = reference_calls(cli("check", "models.py:Difference", *options, *ON_TF))
  assert plain.inputs[0].shape == (9, 3) and np.isfinite(plain.inputs[0]).all()
  assert np.isnan(edgy.inputs[0]).any() and (edgy.inputs[1] >= 5).all()
  call, _ = reference_calls(cli("check", "models.py:Unsigned", "--shape=(4, 1)", *ON_TF))
  assert call.result.shape == (4, 1)


def test_state_gets_a_second_round_and_unchecked_methods_are_named(cli):
  ran = cli("check", "models.py:Counter", *ON_TF)
  results = [call.result for call in reference_calls(ran)]
  assert results == [None, {"count": 2}, 1.0, None, {"count": 3}, 1.5]
  assert "Not checked, for lack of an input signature: ramp" in ran.json["notes"][0]


def test_inputs_that_the_reference_rejects_do_not_pass(cli):
  ran = cli("check", "models.py:Lookup", "--range=5,9", *ON_TF)
  assert (ran.code, ran.statuses) == (1, {"tf_eager": "inconclusive"})
  assert "--range" in ran.json["notes"][-1]
  assert cli("check", "models.py:Lookup", "--range=0,3", *ON_TF).code == 0


@pytest.mark.parametrize(
  "words",
  [
    ["models.py:Counter", "--rtol=0.5"],
    ["models.py:Difference", "--input", 'it\'s "odd"\n.npz'],
    ["m.keras", "--edge_values", "--seed=7"],
    ["exported", "--range=2,3"],
    ["models.py:Counter", "--trace", "trace", "--atol=0.25"],
  ],
)
def test_the_written_test_makes_the_same_calls(cli, words, monkeypatch):
  np.savez('it\'s "odd"\n.npz', x=X.astype("f4"), bias=BIAS.astype("f4"))
  if words[0] in ("m.keras", "exported"):
    two_input_model().save("m.keras")
    two_input_model().export("exported", verbose=False)
  if "--trace" in words:
    Path(cli("check", words[0], *ON_TF).json["reference"]["trace_dir"]).rename("trace")
  ran = cli("check", *words, "--write_test=sub/model_test.py", *ON_TF)
  checked = trace_utils.Trace.load(ran.json["reference"]["trace_dir"])
  written = Path("sub/model_test.py").absolute()
  monkeypatch.chdir("/")
  case, result = (
    runpy.run_path(str(written))["ModelTest"]("test_backends_agree"),
    unittest.TestResult(),
  )
  with harness.flags_set(target_backends="tf_eager", artifacts_dir=str(written.parent)):
    case.run(result)
  assert result.wasSuccessful(), result.errors
  (folder,) = written.parent.glob("*/tf_ref/traces/calls")
  assert trace_utils.compare_traces(checked, trace_utils.Trace.load(folder))
