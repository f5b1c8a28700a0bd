"""The manual's recipes for other frameworks run as they stand, on those frameworks' converters."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig

import pytest

from tests import frameworks
from tests.installs import ROOT

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs" / "jax-and-pytorch.md").read_text()
JAX = ("jax==0.10.2", "jaxlib==0.10.2")
TORCH = ("torch==2.13.0", "litert-torch==0.10.0")
ONNX = ("onnx==1.24.0", "onnxruntime==1.32.0")
MAKE_ONNX = """
import sys
import numpy as np
import onnx
import onnx.parser

text = '''
  <ir_version: 8, opset_import: ["" : 17]>
  main (float[batch, 2] x) => (float[batch, 3] y) <float[2, 3] w = {1, -2, 0.5, 2, 1, LAST}> {
    logits = MatMul(x, w)
    y = Softmax(logits)
  }
'''
onnx.save(onnx.parser.parse_model(text.replace("LAST", sys.argv[1])), "model.onnx")
np.save("x.npy", np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32))
"""


class Recipe:
  """One section of the page, with its scripts written into a folder."""

  def __init__(self, heading, folder, packages=None):
    self.text = re.search(rf"^## {heading}\n(.*?)(?=^## |\Z)", PAGE, re.M | re.S)[1]
    self.folder = folder
    for code in self._blocks("python"):
      (folder / re.match(r"# (\w+\.py)\n", code)[1]).write_text(code)
    lines = "".join(self._blocks("sh")).replace("\\\n", "")
    self.commands = lines.splitlines()
    self.env = {
      **os.environ,
      "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
      "PYTHONPATH": os.pathsep.join(str(path) for path in (ROOT, packages) if path),
      "TEST_TMPDIR": str(folder),
    }

  def _blocks(self, language):
    return re.findall(rf"^```{language}\n(.*?)^```", self.text, re.M | re.S)

  def run(self, line):
    """Runs a line, which must exit as its comment says. Returns what it printed."""
    program, *words = shlex.split(line, comments=True)
    if program == "pyiree-tf":
      words.append("--verbose")
    ours = {
      "python": [sys.executable],
      "pyiree-tf": [sys.executable, "-m", "pyiree_tf_support.cli"],
    }
    done = subprocess.run(
      [*ours.get(program, [program]), *words],
      cwd=self.folder,
      env=self.env,
      stdout=subprocess.PIPE,
      stderr=subprocess.STDOUT,
      text=True,
      timeout=600,
    )
    said = re.search(r"# exits (\d)", line)
    assert done.returncode == (int(said[1]) if said else 0), f"{line}\n{done.stdout}"
    return done.stdout

  def validations(self):
    """Runs every line in order, and returns what each `pyiree-tf` printed."""
    printed = [(line, self.run(line)) for line in self.commands]
    return [output for line, output in printed if line.startswith("pyiree-tf")]


def assert_sound(output):
  assert "on 200 samples" in output and "within the default tolerance" in output, output


def assert_stale(output):
  assert re.search(r"floor for float32: snr_db of output is .* at least 50", output), output


def test_jax(tmp_path):
  recipe = Recipe("JAX", tmp_path, frameworks.packages(*JAX))
  vmfb, tflite, stale_vmfb, stale_tflite = recipe.validations()
  assert_sound(vmfb)
  assert_sound(tflite)
  assert_stale(stale_vmfb)
  assert_stale(stale_tflite)


def test_pytorch(tmp_path):
  recipe = Recipe("PyTorch", tmp_path)
  assert f"pip install {' '.join(TORCH)}\n" in recipe.text
  (tmp_path / "torch-env").symlink_to(frameworks.environment(*TORCH))
  sound, wrong_order, right_order, stale = recipe.validations()
  assert_sound(sound)
  assert "channels first, where it has channels last" in wrong_order
  assert_sound(right_order)
  assert_stale(stale)


def test_onnx(tmp_path):
  recipe = Recipe("ONNX", tmp_path, frameworks.packages(*ONNX))
  (tmp_path / "make.py").write_text(MAKE_ONNX)
  recipe.run("python make.py 1.0")
  (sound,) = recipe.validations()
  assert_sound(sound)
  recipe.run("python make.py 1.05")
  assert_stale(recipe.run(f"{recipe.commands[-1]}  # exits 1"))
