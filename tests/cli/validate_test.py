"""`pyiree-tf validate`."""

import runpy
import unittest
from pathlib import Path

import keras
import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.reports.page import document, entries
from tests import stock_tools as stock
from tests.samples import vendor_package

IMAGES = np.random.default_rng(0).integers(0, 256, (12, 4, 4, 3), np.uint8)
OUT = "--artifacts_dir=out"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
  folder = tmp_path_factory.mktemp("files")
  keras.utils.set_random_seed(0)
  layers = [keras.Input([4, 4, 3]), keras.layers.Flatten(), keras.layers.Dense(2, "softmax")]
  model = keras.Sequential(layers)
  model.save(folder / "model.keras")
  model.export(folder / "saved", verbose=False)
  stock.tflite(folder / "saved", folder / "Float.tflite")
  stock.tflite(folder / "saved", folder / "my int8.tflite", IMAGES / 255, "int8")
  labels = model(IMAGES / 255).numpy().argmax(1)
  np.savez(folder / "val.npz", images=IMAGES / 255, y=labels)
  header = ",".join([*(f"p{i}" for i in range(48)), "Y"])
  rows = np.column_stack([IMAGES.reshape(12, -1) / 255, labels])
  np.savetxt(folder / "val.csv", rows, delimiter=",", header=header, comments="")
  for index, (image, label) in enumerate(zip(IMAGES, labels, strict=True)):
    for kind in ("images", "arrays"):
      (folder / kind / str(label)).mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(folder / f"images/{label}/{index}.png")
    np.save(folder / f"arrays/{label}/{index}.npy", image / 255)
  (folder / "data.py").write_text(
    "import numpy\ndef samples():\n  stored = numpy.load('val.npz')\n"
    "  yield from zip(stored['images'], stored['y'])\n"
  )
  return folder


@pytest.fixture(autouse=True)
def in_the_folder(cli, files):
  for path in files.iterdir():
    Path(path.name).symlink_to(path)


@pytest.mark.parametrize(
  ("data", "worst"),
  [
    (["val.npz", "--labels=y"], "#"),
    (["val.csv", "--labels=y"], "#"),
    (["images", "--pixel_range", "0,1"], ".png"),
    (["arrays"], ".npy"),
    (["data.py:samples"], "#"),
  ],
)
def test_each_form_of_data_and_the_test_that_is_written(cli, data, worst):
  words = ["validate", "model.keras", "Float.tflite", OUT, "my int8.tflite", "--dataset", *data]
  ran = cli(*words, "--require", "accuracy_drop=10%", "--json", "--write_test=ship_test.py")
  assert (ran.code, ran.statuses) == (0, {"Float.tflite": "match", "my int8.tflite": "match"})
  outcome = ran.json["outcomes"]["my int8.tflite"]
  metrics = outcome["metrics"]["output"]
  assert (metrics["samples"], metrics["reference_accuracy"]) == (12, 1)
  assert 30 < metrics["snr_db"] < 70 and worst in outcome["details"][1]
  for text, passes in (("'10%'", True), ("-0.5", False)):
    Path("it_test.py").write_text(Path("ship_test.py").read_text().replace("'10%'", text))
    result = runpy.run_path("it_test.py")["ModelTest"]("test_backends_agree").run(
      unittest.TestResult()
    )
    assert (len(result.failures), result.errors) == (int(not passes), [])


def test_files_and_backends_are_shown_side_by_side_and_on_the_page(cli):
  words = ["saved", "Float.tflite", "my int8.tflite", "--dataset=val.npz", "--labels=y"]
  ran = cli(
    "validate",
    *words,
    OUT,
    "--target_backends=tflite",
    "--benchmark",
    "--report=r.html",
    "--verbose",
  )
  heading, _, names, *rows = ran.out.partition("The details:\n\n")[2].splitlines()
  assert ran.code == 0 and heading == "Against saved, on 12 samples of val.npz"
  columns = "output top-1 agreement accuracy SNR drop (95% interval) worst sample size latency"
  assert " ".join(names.split()) == columns
  assert [row.split()[0] for row in rows[:3]] == ["Float.tflite", "my", "tflite"]
  assert "100.0% (source 100.0%)" in rows[0] and " kB " in rows[0] and rows[0].endswith(" ms")
  assert "Ordinary loss from quantisation" in ran.out
  (entry,) = document.read(Path("r.html"))
  assert len(entry["metrics"]["rows"]) == 4 and entries.result_of([entry]) == "passed"


@pytest.mark.parametrize("command", [["validate", "--dataset=val.npz"], ["check", "--program"]])
def test_a_failure_is_replaced_only_by_a_run_of_the_same_file_in_the_same_way(cli, command):
  def failed_after(path, *more):
    cli(command[0], "model.keras", command[1], path, OUT, "--report=r.html", *more)
    rows = entries.merge(document.read(Path("r.html")))
    count = [entries.result_of(row) for row in rows].count("failed")
    assert cli("report", "out", "-o", "all.html").code == bool(count)
    return count

  Path("other").mkdir()
  (other := Path("other/Float.tflite")).write_bytes(Path("my int8.tflite").read_bytes())
  exact = ("--atol=1e-5", "--rtol=1e-5")
  assert failed_after(str(other), *exact) == failed_after("Float.tflite", *exact) == 1
  other.write_bytes(Path("Float.tflite").read_bytes())
  assert failed_after(str(other), *exact) == 0
  assert failed_after("Float.tflite", "--delegate=none.so") == failed_after("Float.tflite") == 1


def test_check_takes_a_file(cli):
  words = ["check", "model.keras", OUT, "--range=0,1", "--json", "--program"]
  assert cli(*words, "Float.tflite", "--write_test=a_test.py").statuses == {"Float.tflite": "match"}
  assert runpy.run_path("a_test.py")["ModelTest"]("test_backends_agree").run().wasSuccessful()
  assert cli(*words, "my int8.tflite").code == 1


def test_an_interruption_prints_the_figures(cli, capsys):
  Path("stops.py").write_text(
    "from data import samples\ndef some():\n  yield from samples()\n  raise KeyboardInterrupt\n"
  )
  with pytest.raises(KeyboardInterrupt):
    cli("validate", "model.keras", "Float.tflite", "--dataset=stops.py:some", "--batch_size=5", OUT)
  printed = capsys.readouterr().out
  assert "on 10 samples" in printed and "inconclusive" in printed


@pytest.mark.parametrize(
  ("words", "message"),
  [
    ("gone.tflite", "gone.tflite does not exist"),
    ("val.npz", "not a compiled program"),
    ("Float.tflite --dataset gone.npz", "gone.npz does not exist"),
    ("Float.tflite --dataset images", "--pixel_range"),
    ("Float.tflite --dataset val.npz --pixel_range 0,1", "never scaled"),
    ("Float.tflite --dataset val.npz --labels z", "which has: images, y"),
    ("Float.tflite --dataset val.npz --require accuracy=0.5", "cannot be computed"),
    ("Float.tflite --require snr_db", "--require top1_agreement=0.99"),
    ("Float.tflite --device cuda", "--device is for .vmfb"),
    ("Float.tflite --map_function predict=other", "no function other"),
    ("Float.tflite --map_input y=x", "cannot map the input y"),
  ],
)
def test_bad_use(cli, words, message):
  cli("validate", "model.keras", OUT, *words.split()).refused(message)


def test_a_file_is_run_on_each_runtime_that_is_named(cli, tmp_path, monkeypatch):
  vendor_package.install(tmp_path, monkeypatch)
  words = ["validate", "saved", "Float.tflite", "--dataset=val.npz", "--labels=y", OUT, "--json"]
  runtimes = ["--runtime=cpu", "--runtime=Plugged", "--runtime=plugged"]
  ran = cli(*words, *runtimes, "--write_test=ship_test.py")
  assert (ran.code, ran.statuses) == (0, {"Float.tflite": "match", "Float.tflite@plugged": "match"})
  for runtime, passes in (("plugged", True), ("crashes", False)):
    written = Path("ship_test.py").read_text()
    Path("it_test.py").write_text(written.replace("runtime='plugged'", f"runtime={runtime!r}"))
    test = runpy.run_path("it_test.py")["ModelTest"]("test_backends_agree")
    result = test.run(unittest.TestResult())
    assert (len(result.failures), result.errors) == (int(not passes), [])
  ran = cli(*words, "--runtime=crashes", "--nodiagnose")
  assert (ran.code, ran.statuses) == (1, {"Float.tflite@crashes": "crash"})


@pytest.mark.parametrize(
  ("words", "phrase"),
  [
    (["Float.tflite", "--runtime=pluged"], "no runtime 'pluged'. Did you mean plugged?"),
    (["Float.tflite", "--runtime=unplugged"], "Float.tflite@unplugged: no NPU is plugged in"),
    (["Float.tflite", "--runtime=plugged", "--delegate=d.so"], "an option of the runtime cpu"),
    (["--runtime=plugged"], "--runtime is for compiled files"),
  ],
)
def test_bad_use_of_a_runtime(cli, tmp_path, monkeypatch, words, phrase):
  vendor_package.install(tmp_path, monkeypatch)
  cli("validate", "saved", *words, "--dataset=val.npz", OUT).refused(phrase)
