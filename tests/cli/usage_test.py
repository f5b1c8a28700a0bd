"""The help, and what a new user is told after a mistake."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from pyiree_tf_support.cli.main import parser_of
from pyiree_tf_support.support import corrections
from pyiree_tf_support.usage import help_text
from pyiree_tf_support.usage.commands import COMMANDS
from pyiree_tf_support.usage.parser import CommandLine
from tests.small_files import LABELS, X

FILES = "validate float.tflite int8.tflite"
VALIDATE = f"{FILES} --dataset val.npz"
LABELLED = f"{VALIDATE} --labels label"
CHECK = "check models.py:Power"


@pytest.fixture
def work(cli, small):
  for name in ("float.tflite", "int8.tflite", "uint8.tflite", "two.tflite", "image.tflite"):
    shutil.copy(small / name, name)
  shutil.copytree(small / "saved", "export/1")
  np.savez("val.npz", x=X, label=LABELS)
  np.save("my samples.npy", X)
  np.save("bytes.npy", np.uint8(X * 255))
  header = "age,height,weight,pulse,a,b,c,d,label"
  np.savetxt("rows.csv", np.c_[X, LABELS], delimiter=",", header=header, comments="", fmt="%g")
  for name in ("2", "10"):
    Path("photos", name).mkdir(parents=True)
    Image.new("RGB", (5, 4)).save(f"photos/{name}/a.png")
  return cli


def help_of(cli, capsys, *words):
  with pytest.raises(SystemExit, match="0"):
    cli(*words, "--help")
  return capsys.readouterr().out


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_the_help_starts_with_examples_that_parse(cli, capsys, monkeypatch, command):
  monkeypatch.setenv("COLUMNS", "200")
  text = help_of(cli, capsys, *command.split())
  opening, _, _ = text.partition("\n\n")
  examples = re.findall(r"^  pyiree-tf (.*)", opening, re.M)
  assert opening.startswith("Examples:") and len(examples) == (2 if command == "backends" else 3)
  for example in examples:
    assert example.startswith(command)
    assert CommandLine(shlex.split(example), parser_of).parse().run
  assert max(len(line) for line in text.splitlines()) <= 100


@pytest.mark.parametrize("command", COMMANDS)
def test_the_help_has_each_option_once_with_the_common_ones_first(cli, capsys, command):
  text = help_of(cli, capsys, command)
  listed = re.findall(r"^  (?:-\w.*?, )?(--\w+)", text, re.M)
  options = [help_text.name_of(each) for each in parser_of(command).actions if each.option_strings]
  assert sorted([*listed, "--help"]) == sorted(options)
  common = list(COMMANDS[command].common)
  assert listed[: len(common)] == common and "Other options" not in text


# A command line, a piece of it, and what the corrected command has in that piece's place.
CORRECTED = [
  ("valdiate float.tflite int8.tflite", "valdiate", "validate"),
  ("val float.tflite", "val", "validate"),
  ("help check", "help check", "check --help"),
  ("float.tflite int8.tflite --dataset val.npz", "float", "validate float"),
  ("compare float.tflite int8.tflite", "compare", "validate"),
  (f"{FILES} --datset val.npz", "datset", "dataset"),
  (f"{FILES} --data=val.npz", "--data", "--dataset"),
  (f"{FILES} -dataset val.npz", "-dataset", "--dataset"),
  (f"{FILES} --input val.npz", "--input", "--dataset"),
  (f"{VALIDATE} --label label", "--label", "--labels"),
  (f"{VALIDATE} --no-diagnose", "no-", "no"),
  (f"{CHECK} --backend tflite", "--backend", "--target_backends"),
  (f"{FILES} val.npz", "val.npz", "--dataset val.npz"),
  (f"{FILES} 'my samples.npy'", "'my", "--dataset 'my"),
  (f"{FILES} photos", "photos", "--dataset photos"),
  (f"{CHECK} val.npz", "val.npz", "--input val.npz"),
  (f"{CHECK} float.tflite", "float", "--program float"),
  (f"{CHECK} --target_backends tflite tf_xla", "tflite ", "tflite,"),
  (f"{CHECK} --target_backends=tf_xla,tflit", "tflit", "tflite"),
  (f"{CHECK} --target_backends iree_llvm", "llvm", "llvmcpu"),
  (f"{CHECK} --iree_import XLA", "XLA", "xla"),
  (f"{CHECK} --method pow", "pow", "power"),
  (f"{CHECK} --shape bse=3", "bse", "base"),
  (f"{CHECK} --input vall.npz", "vall", "val"),
  ("check models.py:Powr", "Powr", "Power"),
  ("check modles.py:Power", "modles", "models"),
  ("check export", "export", "export/1"),
  ("validate flaot.tflite int8.tflite", "flaot", "float"),
  ("validate float.tflite int8.tflit", "int8.tflit", "int8.tflite"),
  ("validate float.tflite int8", "int8", "int8.tflite"),
  ("validate exprot/1 int8.tflite", "exprot", "export"),
  (f"{FILES} --dataset val.npy", "npy", "npz"),
  (f"{FILES} --dataset my_samples.npy", "my_samples.npy", "'my samples.npy'"),
  ("report photo", "photo", "photos"),
  ("validate two.tflite two.tflite --dataset val.npz --method encod", "encod", "encode"),
  (f"{VALIDATE} --runtime mirco", "mirco", "micro"),
  (f"{VALIDATE} --runtime cpu,fp16", ",", " --runtime "),
  (f"{VALIDATE} --task regresion", "regresion", "regression"),
  (f"{VALIDATE} --task output=detect:nms=1", "detect", "detection"),
  (f"{VALIDATE} --class_order numbers", "numbers", "number"),
  (f"{VALIDATE} --labels lable", "lable", "label"),
  (f"{FILES} --dataset rows.csv --labels labels", "s labels", "s label"),
  (f"{FILES} --dataset rows.csv --columns age,hieght", "hieght", "height"),
  (f"{FILES} --dataset rows.csv", "csv", "csv --labels label"),
  (f"{VALIDATE} --require accuracy=0.9", "0.9", "0.9 --labels label"),
  (f"{LABELLED} --require acuracy=0.9", "acuracy", "accuracy"),
  (f"{LABELLED} --require top1=0.9", "top1", "top1_agreement"),
  (f"{LABELLED} --require ouput.snr_db=20", "ouput", "output"),
  (f"{LABELLED} --require accuracy=90", "90", "90%"),
  (f"{LABELLED} --require accuracy_drop=2", "=2", "=2%"),
  (f"{LABELLED} --require 'accuracy>0.9'", ">", ">="),
  (f"{LABELLED} --require accuracy==0.9", "==", "="),
  (f"{LABELLED} --require accuracy 90%", " 90", "=90"),
  (f"{LABELLED} --require accuracy=0.9,snr_db=20", ",", " --require "),
  (f"{VALIDATE} --require mae=0.1", "0.1", "0.1 --task regression"),
  (f"{FILES} --dataset bytes.npy --pixel_range -1 1", "-1 1", "-1,1"),
  (f"{FILES} --dataset bytes.npy --pixel_range 0-255", "0-255", "0,255"),
]
# Each could mean several things, or its nearest correction would check something else.
NOT_CORRECTED = [
  ("", "Give a command"),
  ("frobnicate", "The commands are validate, check"),
  ("validate", "as in: pyiree-tf validate model.keras"),
  ("compare one", "REFERENCE TARGET"),
  ("bundle models.py:Power", "--output"),
  ("validate --model float.tflite", "right after validate"),
  (f"{VALIDATE} --tol 0.1", "--rtol or --atol"),
  (f"{VALIDATE} --runtime npu", "The runtimes are"),
  (f"{VALIDATE} --runtime fp32", "The runtimes are"),
  (f"{CHECK} --target_backends iree_llvmgpu", "The backends are"),
  (f"{VALIDATE} --task ranking", "names no task"),
  (f"{VALIDATE} --require 90%", "needs a metric and a limit"),
  (f"{VALIDATE} --require mse=0.1", "mae or rmse"),
  (f"{VALIDATE} --require f1=0.9", "Choose one such as"),
  (f"{VALIDATE} --require top5_agreement=0.9", "Choose one such as"),
  (f"{LABELLED} --require accuracy=2", "at most 1"),
  (f"{LABELLED} --require accuracy_drop=90", "at most 1"),
  (f"{VALIDATE} --labels z", "which has: x, label"),
  ("validate float.tflite int4.tflite", "does not exist"),
  ("validate float.tflite flaot.tflite", "does not exist"),
  ("validate int8.tflite export/1", "Give the model first"),
  (f"{FILES} val.npz bytes.npy", "--dataset"),
  ("validate two.tflite two.tflite --dataset val.npz", "--method"),
  ("validate export/1 uint8.tflite --dataset bytes.npy", "--pixel_range"),
  ("validate image.tflite image.tflite --dataset photos --pixel_range 0,1", "--class_order"),
  (f"{VALIDATE} --pyton 'sshpass -p secret ssh board python3'", "Did you mean --python?"),
]


def assert_short(ran):
  """The cause and the fix fit two lines of 100 columns, with the program's name in front."""
  assert len(ran.err.replace("loading the models\n", "").splitlines()[0]) <= 200 + len(
    "pyiree-tf: "
  )


@pytest.mark.parametrize(("typed", "wrong", "right"), CORRECTED)
def test_a_mistake_is_corrected(work, typed, wrong, right):
  ran = work(*shlex.split(typed))
  ran.refused()
  assert_short(ran)
  before, _, after = typed.rpartition(wrong)
  assert ran.corrected == f"pyiree-tf {before}{right}{after}"


@pytest.mark.parametrize(("typed", "phrase"), NOT_CORRECTED)
def test_nothing_is_guessed(work, typed, phrase):
  ran = work(*shlex.split(typed))
  ran.refused(phrase)
  assert_short(ran)
  assert ran.corrected is None and "secret" not in ran.err


def test_the_corrected_command_is_in_the_json_and_runs(work):
  failed = work("validate", "float.tflite", "my samples.npy", "int8.tflite", "--json").json
  _, *words = shlex.split(failed["corrected_command"])
  assert work(*words).json["passed"]
  assert "corrected_command" not in work("frobnicate", "--json").json


def test_a_requirement_that_the_shell_took_for_a_redirection(cli):
  line = (
    f"{shlex.quote(sys.executable)} -m pyiree_tf_support.cli validate m --require accuracy>=90%"
  )
  done = subprocess.run(line, shell=True, capture_output=True, text=True, check=False)
  assert done.returncode == 2 and os.path.exists("=90%")
  assert done.stderr.endswith("\nTry: pyiree-tf validate m --require 'accuracy>=90%'\n")


@pytest.mark.parametrize(
  ("typed", "entries", "meant"),
  [
    ("modle.tflite", ["model.tflite", "other.tflite"], "model.tflite"),
    ("Model-Int8.tflite", ["model_int8.tflite"], "model_int8.tflite"),
    ("model_int8.tflite", ["model.tflite"], None),
    ("model_v2.tflite", ["model_v1.tflite"], None),
    ("model_12.tflite", ["model_21.tflite"], None),
    ("model_b.tflite", ["model_a.tflite"], None),
    ("model_gpu.tflite", ["model_cpu.tflite"], None),
    ("model", ["model.keras", "model.tflite"], None),
  ],
)
def test_only_a_slip_in_a_path_is_corrected(tmp_path, typed, entries, meant):
  for name in entries:
    (tmp_path / name).touch()
  correction = corrections.for_path(tmp_path / typed)
  assert (correction and correction.right.name) == meant
