"""Naming a file's layers by the names of its tensors, where there is no source to name them."""

import re

from pyiree_tf_support.backends.core.opened_file import FileOp

# The last word in the name of an op of TensorFlow, JAX or PyTorch that multiplies by weights.
_PRODUCT = re.compile(r"conv|depthwise|matmul|einsum|dot_general|linear|gather", re.IGNORECASE)


def main_part(op: FileOp, name: str) -> str:
  """Returns the part of the name of an op's result that names the op itself.

  The result of fused ops is named `a;b;c` after all of them, and after any op whose constant they
  share. The last product among them is the one that has the weights.
  """
  parts = [part for part in name.split(";") if part]
  if op.weights is not None:
    products = [part for part in parts if _PRODUCT.search(part.rpartition("/")[2])]
    parts = products[-1:] or parts
  return parts[0] if parts else f"tensor {op.outputs[0]}"


def layer_of(name: str) -> str:
  """Returns the scope of an op's name, which is its layer, or else the name itself."""
  scope, _, _ = name.rpartition("/")
  return scope or name
