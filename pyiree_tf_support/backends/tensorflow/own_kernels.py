"""Running a graph on TensorFlow's own kernels, even where it asks for XLA.

A reference that went through XLA would agree with `tf_xla` whatever XLA did.
"""

import os
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import function_library
from pyiree_tf_support.support import tf_internals

_MUST_COMPILE, _MAY_COMPILE = "_XlaMustCompile", "_XlaCompile"
_NO_KERNEL = ("No OpKernel was registered", "OpKernel for", "only supported on", "only supports")


def without_xla(concrete: Any) -> Any | None:
  """Returns the function with XLA turned off, or None if it does not use XLA as it is."""
  clusters = bool(tf.config.optimizer.get_jit()) or "jit" in os.environ.get("TF_XLA_FLAGS", "")
  if not clusters and not _asks_for_xla(concrete):
    return None
  library = function_library.of(concrete)
  for function in library.function:
    for item in (function, *function.node_def):
      item.attr.pop(_MUST_COMPILE, None)
      item.attr[_MAY_COMPILE].b = False
  return function_library.load(library)


def _asks_for_xla(concrete: Any) -> bool:
  definitions = (
    f.cached_definition for f in getattr(concrete.graph, tf_internals.GRAPH_FUNCTIONS).values()
  )
  return any(
    name in item.attr and item.attr[name].b
    for function in (concrete.function_def, *definitions)
    for item in (function, *function.node_def)
    for name in (_MUST_COMPILE, _MAY_COMPILE)
  )


def xla_only_op(concrete: Any) -> str | None:
  """Returns an op that is XLA's own, such as the `XlaCallModule` of a converted JAX function."""
  definitions = (
    f.cached_definition for f in getattr(concrete.graph, tf_internals.GRAPH_FUNCTIONS).values()
  )
  nodes = (node for f in (concrete.function_def, *definitions) for node in f.node_def)
  return next((node.op for node in nodes if node.op.startswith("Xla")), None)


def lacks_kernel(error: Exception) -> bool:
  """Whether TensorFlow has no kernel for an op, as opposed to rejecting its inputs."""
  is_said = any(phrase in str(error) for phrase in _NO_KERNEL)
  return isinstance(error, tf.errors.UnimplementedError) or is_said
