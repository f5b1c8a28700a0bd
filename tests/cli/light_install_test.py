"""The light install, made by pip as users make it, with its requirements downloaded."""

import json
import sys
import zipfile

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests import example_runs
from tests.installs import BUNDLE, PACKAGES, ROOT, new_environment, new_repository, pip, run

NEEDS_TENSORFLOW = "needs TensorFlow, which is not installed. Run: pip install tensorflow"
SAMPLES = np.random.default_rng(0).normal(size=(100, 16)).astype(np.float32)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
  return new_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def light(repository, tmp_path_factory):
  """The `bin` of a fresh environment that has the light install, and nothing else."""
  bin_dir, _ = new_environment(tmp_path_factory.mktemp("light"))
  tested = ("--constraint", ROOT / "requirements.txt")
  pip(bin_dir, "install", "--quiet", "--no-compile", *tested, repository / "light")
  return bin_dir


def new_model(seed):
  keras.utils.set_random_seed(seed)
  layers = [keras.layers.Dense(32, "relu"), keras.layers.Dense(4)]
  return keras.Sequential([keras.Input((16,)), *layers])


def converted(model, to_int8):
  converter = tf.lite.TFLiteConverter.from_keras_model(model)
  if to_int8:
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([row[None]] for row in SAMPLES)
  return converter.convert()


@pytest.fixture(scope="module")
def work(tmp_path_factory):
  """A folder with a model, its files, another model's file, and samples."""
  folder = tmp_path_factory.mktemp("work")
  model = new_model(seed=1)
  model.save(folder / "m.keras")
  (folder / "float.tflite").write_bytes(converted(model, to_int8=False))
  (folder / "int8.tflite").write_bytes(converted(model, to_int8=True))
  (folder / "stale.tflite").write_bytes(converted(new_model(seed=2), to_int8=True))
  np.save(folder / "x.npy", SAMPLES)
  return folder


def test_it_validates_two_files(light, work):
  def validate(file, code):
    words = ("validate", "float.tflite", file, "--dataset", "x.npy")
    return run(light / "pyiree-tf", *words, cwd=work, code=code).stdout

  assert "int8.tflite passes" in validate("int8.tflite", code=0)
  assert "stale.tflite fails" in validate("stale.tflite", code=1)


def test_it_runs_the_example_that_needs_no_tensorflow(light, tmp_path):
  example_runs.run("no_tensorflow", tmp_path, bin_dir=light).check_against_readme()


def test_it_has_both_runtimes_and_no_tensorflow_or_compiler(light, tmp_path):
  pip(light, "check")
  code = """
import importlib.util, sys, pyiree_tf_support
assert pyiree_tf_support.__file__.startswith(sys.prefix)
for name in ("tensorflow", "keras", "h5py", "iree.compiler"):
  assert importlib.util.find_spec(name) is None, name
from pyiree_tf_support import module_utils, trace_utils
"""
  run(light / "python", "-c", code, cwd=tmp_path)
  replayed = run(light / "pyiree-tf", "replay", BUNDLE, "--json", cwd=tmp_path)
  outcomes = json.loads(replayed.stdout)["outcomes"]
  assert (outcomes["tflite"]["status"], outcomes["iree_vmvx"]["status"]) == ("match", "match")


@pytest.mark.parametrize(
  "words",
  [
    "validate m.keras int8.tflite --dataset x.npy",
    "validate m.keras --target_backends=tflite_int8 --dataset x.npy",
    "check m.keras --target_backends=iree_llvmcpu",
    "hunt --programs=1",
    "bundle m.keras --target_backends=tflite -o bundle",
  ],
)
def test_a_command_that_needs_tensorflow_says_so_in_one_line(light, work, words):
  done = run(light / "pyiree-tf", *words.split(), cwd=work, code=2)
  (line,) = done.stderr.splitlines()
  assert line.endswith(NEEDS_TENSORFLOW) and not done.stdout


@pytest.mark.parametrize(
  "code, name",
  [
    ("from pyiree_tf_support import tf_test_utils", "tf_test_utils"),
    ("from pyiree.tf.support import tf_utils", "tf_utils"),
    ("from pyiree_tf_support.module_utils import BackendInfo", "module_utils.BackendInfo"),
  ],
)
def test_an_import_that_needs_tensorflow_says_so(light, tmp_path, code, name):
  (tmp_path / "tensorflow").mkdir()  # As in a checkout of a project that has TensorFlow's sources.
  done = run(light / "python", "-c", code, cwd=tmp_path, code=1)
  assert done.stderr.endswith(f"pyiree_tf_support.{name} {NEEDS_TENSORFLOW}\n")


def test_each_backend_says_all_that_it_lacks(light, tmp_path):
  listed = run(light / "pyiree-tf", "backends", "--json", cwd=tmp_path)
  found = json.loads(listed.stdout)["backends"]
  no_tensorflow = "TensorFlow is not installed. Run: pip install tensorflow"
  assert (found["tf"]["status"], found["tf"]["reason"]) == ("unavailable", no_tensorflow)
  assert (found["tflite"]["status"], found["tflite"]["reason"]) == ("replay only", no_tensorflow)
  (runtime,) = light.parent.glob("lib/*/site-packages/iree_base_runtime-*.dist-info")
  release = runtime.stem.partition("-")[2]
  assert found["iree_llvmcpu"]["status"] == "replay only"
  assert found["iree_llvmcpu"]["reason"] == (
    f"{no_tensorflow}; iree-base-compiler is not installed. "
    f"Run: pip install iree-base-compiler=={release} iree-tools-tf"
  )


def test_the_pytest_plugin_loads(light, tmp_path):
  # Python looks in its working folder too, so pytest need not be added to the environment.
  for pattern in ("pytest", "_pytest", "py.py", "pluggy*", "iniconfig", "pygments"):
    for path in PACKAGES.glob(pattern):
      (tmp_path / path.name).symlink_to(path)
  (tmp_path / "a_test.py").write_text("def test_sum():\n  assert 1 + 1 == 2\n")
  # pytest itself would refuse this flag.
  done = run(light / "python", "-m", "pytest", "a_test.py", "--run_timeout=5", cwd=tmp_path)
  assert "1 passed" in done.stdout


def test_it_differs_from_the_ordinary_install_only_in_its_requirements(light, repository, tmp_path):
  build = ("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path)
  run(sys.executable, *build, cwd=repository)
  with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
    wheel.extractall(tmp_path / "ordinary")

  def contents(site):
    (info,) = site.glob("pyiree_tf_support-*.dist-info")
    names = [line.split(",")[0] for line in (info / "RECORD").read_text().splitlines()]
    code = {name for name in names if name.startswith(("pyiree/", "pyiree_tf_support/"))}
    stored = [(info / name).read_text() for name in ("entry_points.txt", "licenses/LICENSE")]
    return code, stored, set((info / "METADATA").read_text().splitlines())

  *ordinary_files, ordinary_lines = contents(tmp_path / "ordinary")
  *light_files, light_lines = contents(next(light.parent.glob("lib/*/site-packages")))
  assert light_files == ordinary_files
  (version,) = light_lines - ordinary_lines
  assert {line.partition(">=")[0] for line in ordinary_lines - light_lines} == {
    version.removesuffix("+light"),
    "Requires-Dist: h5py",
    "Requires-Dist: iree-base-compiler",
    "Requires-Dist: iree-tools-tf",
    "Requires-Dist: tensorflow",
  }


@pytest.mark.slow
def test_it_installs_from_git_and_the_ordinary_install_replaces_it(repository, tmp_path):
  bin_dir, site = new_environment(tmp_path)
  address = f"git+{repository.as_uri()}"
  for source, is_light in [(f"{address}#subdirectory=light", True), (address, False)]:
    pip(bin_dir, "install", "--quiet", "--no-compile", "--no-deps", source)
    (info,) = site.glob("pyiree_tf_support-*.dist-info")
    assert info.stem.endswith("+light") == is_light
    assert ("Requires-Dist: tensorflow" in (info / "METADATA").read_text()) != is_light
    run(bin_dir / "pyiree-tf", "--version", cwd=tmp_path)
