"""The package as users install it: outside the checkout, and with nothing downloaded."""

import json
import shutil
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.installs import BUNDLE, PACKAGES, ROOT, install, new_environment, new_repository, run


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
  return new_repository(tmp_path_factory.mktemp("repository"))


@pytest.fixture(scope="module")
def wheel(repository):
  run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=repository)
  return next(repository.glob("dist/*.whl"))


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_install_runs_an_e2e_file_and_each_main_command(origin, repository, wheel, tmp_path):
  bin_dir, site = new_environment(tmp_path)
  # This adds the dependencies, but not the editable install, whose own .pth is not read.
  (site / "dependencies.pth").write_text(str(PACKAGES))
  install(bin_dir, wheel if origin == "wheel" else f"git+{repository.as_uri()}")
  where = "import pyiree_tf_support; print(pyiree_tf_support.__file__)"
  assert run(bin_dir / "python", "-c", where, cwd=tmp_path).stdout.startswith(str(site))

  shutil.copy(ROOT / "e2e" / "simple_stateful_test.py", tmp_path)
  flags = ("--target_backends=iree_llvmcpu", "--report=page.html")
  done = run(bin_dir / "python", "simple_stateful_test.py", *flags, cwd=tmp_path)
  assert "iree_llvmcpu  2 match" in done.stderr

  model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3, "relu")])
  model.save(tmp_path / "m.keras")
  done = run(bin_dir / "pyiree-tf", "check", "m.keras", *flags, "--json", cwd=tmp_path)
  assert json.loads(done.stdout)["outcomes"]["iree_llvmcpu"]["status"] == "match"
  assert all(
    line.startswith(("Compiling", "Running", "Report")) for line in done.stderr.splitlines()
  )
  page = (tmp_path / "page.html").read_text()
  assert "test_feeds_results_back" in page and "check m.keras" in page

  (tmp_path / "m.tflite").write_bytes(tf.lite.TFLiteConverter.from_keras_model(model).convert())
  np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(8, 4)).astype(np.float32))
  words = ("validate", "m.keras", "m.tflite", "--dataset=x.npy", "--json")
  done = run(bin_dir / "pyiree-tf", *words, cwd=tmp_path)
  assert json.loads(done.stdout)["outcomes"]["m.tflite"]["status"] == "match"
  words = ("hunt", "--programs=1", "--target_backends=tf", "--json")
  assert json.loads(run(bin_dir / "pyiree-tf", *words, cwd=tmp_path).stdout)["checked"] == {"tf": 1}


@pytest.mark.parametrize(
  "backend, other, packages",
  [
    ("iree_vmvx", "tflite", ["iree/runtime", "iree/_runtime*", "iree_base_runtime*"]),
    ("tflite", "iree_vmvx", ["ai_edge_litert*"]),
  ],
)
def test_a_bundle_replays_with_only_numpy_and_the_runtime(
  backend, other, packages, wheel, tmp_path
):
  bin_dir, site = new_environment(tmp_path)
  for pattern in ("numpy*", "ml_dtypes*", *packages):
    for path in PACKAGES.glob(pattern):
      link = site / path.relative_to(PACKAGES)
      link.parent.mkdir(exist_ok=True)
      link.symlink_to(path)
  install(bin_dir, wheel)
  for absent in ("tensorflow", "absl", "iree.compiler"):
    run(bin_dir / "python", "-c", f"import {absent}", cwd=tmp_path, code=1)

  def command(*words, code=0):
    return run(bin_dir / "pyiree-tf", *words, cwd=tmp_path, code=code)

  ran = command("replay", BUNDLE, "--json").stdout
  outcomes = json.loads(ran)["outcomes"]
  assert (outcomes[backend]["status"], outcomes[other]["status"]) == ("match", "skipped")
  found = json.loads(command("backends", "--json").stdout)["backends"]
  assert found[backend]["status"] == "replay only" and "pip install" in found[other]["reason"]
  assert "pip install tensorflow" in found["tf"]["reason"]

  shutil.copytree(BUNDLE, tmp_path / "copy")
  command("compare", BUNDLE, "copy")
  run(bin_dir / "python", "-m", "pyiree_tf_support.cli", "show", "copy", cwd=tmp_path)
  command("report", ROOT / "tests" / "samples" / "results_format_1", code=1)
  assert "<script>" in (tmp_path / "report.html").read_text()
  assert command("check", "copy", code=2).stderr.count("\n") == 1
