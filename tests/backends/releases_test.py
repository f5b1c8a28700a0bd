"""Files on other releases of the interpreter. The first run installs two into the user's cache."""

import concurrent.futures
import dataclasses
import http.server
import os
import socket
import subprocess
import sys
import threading
import zipfile

import flatbuffers
import keras
import ml_dtypes
import numpy as np
import pytest
import tensorflow as tf
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.building import release_cache
from pyiree_tf_support.backends.litert_runtimes import flex
from pyiree_tf_support.backends.litert_runtimes.release_install import RuntimeRelease
from pyiree_tf_support.backends.litert_runtimes.releases import on_release
from pyiree_tf_support.cli.main import main
from pyiree_tf_support.file_test_utils import PrebuiltBackend, validate
from pyiree_tf_support.support.errors import BackendError, Stage, UsageError
from tests.harness import compare, module_of, statuses

OLD = "tflite-runtime==2.14.0"
FLEX = "tensorflow-cpu==2.18.1"
PER_TENSOR = "_experimental_disable_per_channel_quantization_for_dense_layers"
X = np.float32(np.random.default_rng(0).normal(size=[16, 64]))
SEQUENCES = X.reshape(16, 8, 8)


def converter_of(model, **options):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  for name, value in options.items():
    setattr(converter.target_spec if name == "supported_ops" else converter, name, value)
  return converter


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
  folder = tmp_path_factory.mktemp("dense")
  keras.utils.set_random_seed(0)
  model = keras.Sequential([keras.Input([64]), keras.layers.Dense(32)])
  quantized = {"optimizations": [tf.lite.Optimize.DEFAULT]}
  kinds = {"float": {}, "default": quantized, "advised": {**quantized, PER_TENSOR: True}}
  for name, options in kinds.items():
    (folder / f"{name}.tflite").write_bytes(converter_of(model, **options).convert())
  return folder


@pytest.fixture(scope="module")
def lstm(tmp_path_factory):
  folder = tmp_path_factory.mktemp("lstm")
  keras.utils.set_random_seed(0)
  model = keras.Sequential([keras.Input([8, 8]), keras.layers.LSTM(8), keras.layers.Dense(3)])
  model.save(folder / "lstm.keras")
  np.save(folder / "x.npy", SEQUENCES)
  np.save(folder / "y.npy", model(SEQUENCES))
  ops = [tf.lite.OpsSet.TFLITE_BUILTINS, tf.lite.OpsSet.SELECT_TF_OPS]
  for name in ("sound", "stale"):
    converter = converter_of(model, supported_ops=ops, _experimental_lower_tensor_list_ops=False)
    (folder / f"{name}.tflite").write_bytes(converter.convert())
    recurrent = model.layers[0].cell.recurrent_kernel
    recurrent.assign(recurrent + 0.01)
  return folder


def on(runtime, folder, *names):
  return {name: PrebuiltBackend(folder / f"{name}.tflite", runtime=runtime) for name in names}


def test_a_default_dense_is_refused_and_runs_with_the_advised_setting(dense):
  files = {"on cpu": dense / "default.tflite", **on(OLD, dense, "default", "advised")}
  report = validate(files, X, reference=dense / "float.tflite")
  assert statuses(report) == {"on cpu": "match", "default": "unsupported", "advised": "match"}
  for phrase in ("FULLY_CONNECTED version 12", "is TensorFlow 2.17.0", f"{PER_TENSOR} = True"):
    assert phrase in report["default"].summary
  assert report["advised"].vouches_for["version"] == "tflite-runtime 2.14.0"


def test_every_op_that_it_lacks_is_named_and_the_advice_avoids_them(tmp_path):
  """The advised file also has an ADD that this release does in place, over the MUL's result."""
  roots = keras.layers.Lambda(lambda x: tf.math.log(x * x + 1) + tf.sqrt(x * x + 1))
  converter = converter_of(
    keras.Sequential([keras.Input([64]), roots]),
    optimizations=[tf.lite.Optimize.DEFAULT],
    representative_dataset=lambda: ([row[None]] for row in X),
  )
  (tmp_path / "int8.tflite").write_bytes(converter.convert())
  debugger = tf.lite.experimental.QuantizationDebugger(
    converter=converter,
    debug_dataset=converter.representative_dataset,
    debug_options=tf.lite.experimental.QuantizationDebugOptions(denylisted_ops=["LOG", "SQRT"]),
  )
  (tmp_path / "advised.tflite").write_bytes(debugger.get_nondebug_quantized_model())
  expected = np.log(X * X + 1) + np.sqrt(X * X + 1)
  report = validate(on(OLD, tmp_path, "int8", "advised"), X, expected=expected)
  assert statuses(report) == {"int8": "unsupported", "advised": "match"}
  for phrase in ("LOG version 2 (new in 2.15.0), SQRT version 2", "For LOG, SQRT, stay in float"):
    assert phrase in report["int8"].summary
  assert "MUL" not in report["int8"].summary


def test_a_wrong_kernel_is_found_and_reproduced_on_the_release(dense, tmp_path):
  """Told that the op is an older one, the release loads it, and ignores its scales by channel."""
  model = schema.ModelT.InitFromPackedBuf((dense / "default.tflite").read_bytes())
  model.operatorCodes[0].version = 9
  builder = flatbuffers.Builder()
  builder.Finish(model.Pack(builder), b"TFL3")
  (tmp_path / "edited.tflite").write_bytes(builder.Output())
  files = {"on cpu": tmp_path / "edited.tflite", **on(OLD, tmp_path, "edited")}
  report = validate(files, X, reference=dense / "float.tflite")
  assert statuses(report) == {"on cpu": "match", "edited": "mismatch"}
  diagnosis = report["edited"].diagnosis
  assert diagnosis.verdict == "fault" and "FULLY_CONNECTED" in str(diagnosis)
  assert subprocess.run([f"{diagnosis.reproducer}/run.sh"], capture_output=True).returncode == 1
  with open(f"{diagnosis.reproducer}/README.md") as readme:
    assert f"pip install {OLD} 'numpy<2'\n" in readme.read()


def test_a_release_is_a_backend():
  module = module_of(lambda x: tf.tanh(x) * 2, tf.TensorSpec(X.shape))
  assert compare(module, lambda m: m.f(X), OLD)[OLD].status == "match"


def run_in(worker, function, **arguments):
  return worker.request("run", function, arguments, timeout=60, stage=Stage.RUN)


def test_the_worker_has_that_release_and_none_of_our_packages(dense):
  runtime = on_release(OLD)
  worker = runtime.choose_worker().start()
  assert run_in(worker, "importlib.metadata:version", distribution_name="numpy").startswith("1.")
  for name in ("ai_edge_litert", "ml_dtypes", "pytest"):
    assert run_in(worker, "importlib.util:find_spec", name=name) is None
  options = {**runtime.options, "release": "tflite-runtime==2.13.0"}
  posing = dataclasses.replace(runtime, options=options)
  report = validate(PrebuiltBackend(dense / "float.tflite", runtime=posing), X, expected=X[:, :32])
  assert "has tflite-runtime 2.14.0, and not 2.13.0" in report["float.tflite"].summary


ARRAYS = [
  np.arange(24.0).reshape(2, 3, 4).transpose(1, 0, 2),
  np.arange(100_000)[::2],
  np.zeros([0, 3], np.float16),
  np.array(True),
  np.float32(2),
  np.arange(3).astype(">i4"),
  np.array([[b"a\0", b""]], object),
  np.array(["é"]),
]


def test_arrays_travel_to_numpy_1_and_back():
  worker = on_release(OLD).choose_worker().start()
  with pytest.raises(BackendError, match="ml_dtypes") as raised:
    run_in(worker, "copy:copy", x=np.ones(2, ml_dtypes.bfloat16))
  assert raised.value.failure.setup_error
  for array in ARRAYS:
    back = run_in(worker, "copy:copy", x=array)
    assert type(back) is type(array)
    np.testing.assert_array_equal(back, array, strict=True)


def test_a_flex_lstm_validates_against_its_source(lstm):
  report = validate(on(FLEX, lstm, "sound", "stale"), SEQUENCES, reference=lstm / "lstm.keras")
  assert statuses(report) == {"sound": "match", "stale": "mismatch"}
  assert report["stale"].diagnosis.verdict == "different_model"


def test_a_flex_file_as_the_reference_and_against_expected_outputs(lstm, tmp_path, monkeypatch):
  report = validate(on(FLEX, lstm, "sound", "stale"), SEQUENCES, reference=lstm / "sound.tflite")
  assert statuses(report) == {"sound": "match", "stale": "mismatch"}
  monkeypatch.chdir(lstm)
  command = ["validate", "sound.tflite", "--dataset=x.npy", f"--runtime={FLEX}"]
  assert main([*command, "--expected=y.npy"]) == 0
  assert main([*command, f"--save_expected={tmp_path}/recorded.npz"]) == 0


@pytest.mark.parametrize("runtime", ["cpu", "fp16", "micro", OLD])
def test_a_runtime_that_lacks_flex_ops_gives_the_command(lstm, runtime):
  outcome = validate(on(runtime, lstm, "sound"), SEQUENCES, expected=lstm / "y.npy")["sound"]
  assert outcome.status == ("error" if runtime == "cpu" else "unsupported")
  assert f"--runtime {flex.RUNTIME}" in outcome.summary


@pytest.mark.parametrize(
  "name",
  [
    "numpy==1.26.4",
    "tflite-runtime==",
    "tflite-runtime==2.*",
    "tflite-runtime===2.14.0",
    "tflite-runtime==2.14.0 --pre",
    "tflite-runtime==2.14.0\nnumpy",
    "tflite-runtime==../2.14.0",
    "tflite-runtime==2.14.0.whl",
    "tflite-runtime[extra]==2.14.0",
    "--pre==2.14.0",
    "./tflite-runtime==2.14.0",
  ],
)
def test_any_other_name_is_refused(name):
  with pytest.raises(UsageError, match="names no release.* as in tflite-runtime==2.14.0"):
    on_release(name)


@pytest.mark.parametrize("name", ["tflite_runtime==2.14", "TFLite-Runtime == 2.14.0"])
def test_a_release_may_be_spelt_as_pip_takes_it(name):
  assert str(RuntimeRelease.named(name)) == OLD


class Index(http.server.SimpleHTTPRequestHandler):
  def log_message(self, *_):
    pass


@pytest.fixture
def index(tmp_path, monkeypatch):
  """A package index with an empty release for any Python, and one for Python 2 alone."""
  folder = tmp_path / "index" / "ai-edge-litert"
  folder.mkdir(parents=True)
  (folder / "ai_edge_litert-1.5.0-cp27-none-any.whl").touch()
  with zipfile.ZipFile(folder / "ai_edge_litert-2.0.0-py3-none-any.whl", "w") as wheel:
    info = "ai_edge_litert-2.0.0.dist-info"
    wheel.writestr(
      f"{info}/METADATA", "Metadata-Version: 2.1\nName: ai-edge-litert\nVersion: 2.0.0"
    )
    wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
    wheel.writestr(f"{info}/RECORD", "")
  server = http.server.HTTPServer(
    ("127.0.0.1", 0), lambda *request: Index(*request, directory=folder.parent)
  )
  threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
  monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
  monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
  monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/")
  monkeypatch.setenv("no_proxy", "127.0.0.1")
  for name in ("PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX", "PIP_FIND_LINKS"):
    monkeypatch.delenv(name, raising=False)
  yield
  server.shutdown()
  server.server_close()


def error_for(version, dense, capsys):
  file = str(dense / "float.tflite")
  assert main(["validate", file, f"--runtime=ai-edge-litert=={version}"]) == 2
  assert not list(release_cache.default_folder().glob("*/*"))
  (line,) = capsys.readouterr().err.splitlines()
  assert "float.tflite" not in line
  return line


def test_a_missing_release_and_a_missing_wheel_are_told_apart(index, dense, capsys):
  assert "no release 1.7.0 of ai-edge-litert" in error_for("1.7.0", dense, capsys)
  line = error_for("1.5.0", dense, capsys)
  assert f"has no wheel for Python 3.{sys.version_info.minor}" in line
  assert "cp27" in line and line.endswith("for this Python are: 2.0.0.")


def test_an_index_that_is_down_is_no_missing_release(index, dense, capsys, monkeypatch):
  with socket.socket() as deaf:
    deaf.bind(("127.0.0.1", 0))
    monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}/")
    assert "cannot reach one of its indexes" in error_for("2.0.0", dense, capsys)


def test_runs_at_the_same_time_install_once(index, capsys):
  release = RuntimeRelease.named("ai-edge-litert==2.0.0")
  with concurrent.futures.ThreadPoolExecutor() as pool:
    (folder,) = set(pool.map(RuntimeRelease.installed, [release] * 3))
  assert capsys.readouterr().err.count("Installing ai-edge-litert==2.0.0") == 1
  assert list(folder.parent.iterdir()) == [folder] and any(folder.glob("*.dist-info"))


def test_a_damaged_installation_is_not_held_against_the_file(dense, tmp_path, monkeypatch, capsys):
  sound = RuntimeRelease.named(OLD).installed()
  monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
  damaged = release_cache.filled(release_cache.default_folder(), sound.name, os.mkdir)
  for path in sound.glob("numpy*"):
    (damaged / path.name).symlink_to(path)
  assert main(["validate", str(dense / "float.tflite"), f"--runtime={OLD}"]) == 2
  assert f"Delete {damaged}, and" in capsys.readouterr().err


def test_what_a_killed_installation_left_is_removed_once_it_is_old(tmp_path):
  folder = release_cache.filled(tmp_path, "first", os.mkdir).parent
  for name in (".installing-old", ".installing-new"):
    (folder / name / "packages").mkdir(parents=True)
  os.utime(folder / ".installing-old", (0, 0))
  release_cache.filled(tmp_path, "second", os.mkdir)
  assert {path.name for path in folder.iterdir()} == {".installing-new", "first", "second"}


def test_an_installation_that_is_cut_short_leaves_nothing(tmp_path):
  def interrupted(folder):
    folder.mkdir()
    raise KeyboardInterrupt

  with pytest.raises(KeyboardInterrupt):
    release_cache.filled(tmp_path, "release", interrupted)
  (of_this_python,) = tmp_path.iterdir()
  assert not list(of_this_python.iterdir())
  of_this_python.chmod(0o777)
  with pytest.raises(UsageError, match="Other users can write"):
    release_cache.filled(tmp_path, "release", os.mkdir)
