"""Compiled files in the forms that they ship in, made with no help from the library."""

import subprocess

import numpy as np

from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.backends.iree.runtime import rt

WEIGHTS = np.random.default_rng(0).standard_normal((3, 4)).astype("f")
BIAS = np.float32([0.5, -0.25, 0.125, 2])
_MODULE = """
util.global private @w = {w} : tensor<3x4xf32>
util.global private @b = {b} : tensor<4xf32>
func.func @f(%x: tensor<2x3xf32>) -> tensor<2x4xf32> {{
  %w = util.global.load @w : tensor<3x4xf32>
  %b = util.global.load @b : tensor<4xf32>
  %product = stablehlo.dot %x, %w : (tensor<2x3xf32>, tensor<3x4xf32>) -> tensor<2x4xf32>
  %rows = stablehlo.broadcast_in_dim %b, dims = [1] : (tensor<4xf32>) -> tensor<2x4xf32>
  %sum = stablehlo.add %product, %rows : tensor<2x4xf32>
  return %sum : tensor<2x4xf32>
}}
"""


def dense_vmfb(path, w=None, b=None, flags=()):
  """Compiles `x @ w + b`. Each is a parameter's name, such as `"model"::"w"`, or else built in."""
  values = {}
  for name, parameter, array in (("w", w, WEIGHTS), ("b", b, BIAS)):
    built_in = f'dense<"0x{array.tobytes().hex()}">'
    values[name] = f"#flow.parameter.named<{parameter}>" if parameter else built_in
  device = ["--iree-hal-target-device=local", "--iree-hal-local-target-device-backends=vmvx"]
  command = [tools.find_tool("iree-compile"), "-", *device, *flags, "-o", path]
  subprocess.run(command, input=_MODULE.format(**values), text=True, check=True)
  return path


def archive(path, **arrays):
  path.unlink(missing_ok=True)
  index = rt.ParameterIndex()
  for key, array in arrays.items():
    index.add_buffer(key, array)
  index.create_archive_file(str(path))
  return path


def rows(content, spell="0x{:02x}".format):
  """Returns the elements, 12 to a line, with no comma after the last."""
  lines = [", ".join(map(spell, content[i : i + 12])) for i in range(0, len(content), 12)]
  return "  " + ",\n  ".join(lines) + "\n"


def as_xxd(content, name="model_tflite"):
  return (
    f"unsigned char {name}[] = {{\n{rows(content)}}};\nunsigned int {name}_len = {len(content)};\n"
  )
