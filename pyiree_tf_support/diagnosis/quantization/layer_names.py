"""Naming a file's layers by the names of its tensors, where there is no source to name them."""

import re

from pyiree_tf_support.backends.core.opened_file import FileOp

# The last word in the name of an op of TensorFlow, JAX or PyTorch that multiplies by weights,
# or adds their bias.
_PRODUCT = re.compile(r"(?i)conv|depthwise|matmul|einsum|dot_general|linear|gather|biasadd")


def main_part(op: FileOp, name: str) -> str:
  """Returns the part of the name of an op's result that names the op itself.

  The result of fused ops is named `a;b;c` after all of them, and after any other layer's op whose
  constant they share. So the op with the weights is taken to be the product whose layer has most
  of the parts, and of several such the last.
  """
  parts = [part for part in name.split(";") if part]
  products = [part for part in parts if _PRODUCT.search(part.rpartition("/")[2])]
  if op.weights is not None and products:
    layers = [layer_of(part) for part in parts]

    def signs(part: str) -> tuple[bool, bool, int]:
      last_word = part.rpartition("/")[2].lower()
      is_same_kind = ("depthwise" in last_word) == ("DEPTHWISE" in op.type)
      return "biasadd" not in last_word, is_same_kind, layers.count(layer_of(part))

    return max(reversed(products), key=signs)
  return parts[0] if parts else f"tensor {op.outputs[0]}"


def layer_of(name: str) -> str:
  """Returns the scope of an op's name, which is its layer, or else the name itself."""
  scope, _, _ = name.rpartition("/")
  return scope or name
