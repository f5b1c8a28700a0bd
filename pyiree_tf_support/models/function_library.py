"""A concrete function as a protocol buffer, which can be edited or sent to another process."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from pyiree_tf_support.support import tf_internals


def of(concrete: Any) -> Any:
  """Returns a library of every function that `concrete` uses, with `concrete` itself last."""
  library = concrete.graph.as_graph_def().library
  del library.gradient[:], library.registered_gradients[:]
  library.function.append(concrete.function_def)
  for function in library.function:
    for node in function.node_def:
      node.attr.pop("_gradient_op_type", None)  # It names Python code, which is not in the library.
  return library


def parse(content: bytes) -> Any:
  return tf_internals.FunctionDefLibrary.FromString(content)


def load(library: Any) -> Any:
  """Returns a library's last function, which takes what it captured as further arguments."""
  name = library.function[-1].signature.name
  functions = tf_internals.load_library(library, load_shared_name_suffix="")
  graph = functions[name].graph
  # With no SavedModel to describe its results, the loader has given it none.
  graph.structured_outputs = list(graph.outputs)
  specs = tuple(map(tf.TensorSpec.from_tensor, graph.inputs))
  signature = tf_internals.function_type((specs, {}), graph.structured_outputs)
  return tf_internals.ConcreteFunction.from_func_graph(graph, signature, attrs={})


def call(concrete: Any, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
  """Calls a function on its flat arguments and captures, which are not checked again."""
  results = tf_internals.call_flat(concrete, list(inputs), [])
  return [leaf for leaf in tf.nest.flatten(results) if isinstance(leaf, tf.Tensor)]


def execute(concrete: Any, inputs: Sequence[tf.Tensor]) -> list[tf.Tensor]:
  """The same for a function that returns a list of tensors, with no gradient and no tracing."""
  eager = tf_internals.eager_context()
  options = eager.function_call_options.as_attrs()
  attributes = tuple(item for pair in options.items() for item in pair)
  name, count = concrete.name, len(concrete.outputs)
  return list(tf_internals.execute(name, count, list(inputs), attributes, eager) or ())
