"""Hashes of graphs and values that do not depend on what else the process has traced."""

import hashlib
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.values import dtypes, structure

# These hold names with a per-process counter, and have no effect on results.
_COSMETIC_ATTRIBUTES = ("_user_specified_name", "_gradient_op_type", "debug_name")
# What these do is not in the graph: it is Python code, a file, or a table that outlives a call.
_OPAQUE_OPS = ("PyFunc", "File", "ImmutableConst", "HashTable", "Restore", "Dataset")


def of_parts(*parts: object) -> str:
  return hashlib.sha256(repr(parts).encode()).hexdigest()


def of_array(array: np.ndarray) -> str:
  if dtypes.is_string(array.dtype):
    return of_parts(array.shape, dtypes.as_bytes(array).tolist())
  return of_parts(
    array.shape, array.dtype.name, hashlib.sha256(dtypes.raw_bytes(array).data).digest()
  )


def of_function(concrete: Any, is_variable: Sequence[bool]) -> str | None:
  """Hashes a concrete function and its captured constants, or returns None if that is unsound."""
  constants = []
  for tensor, variable in zip(concrete.captured_inputs, is_variable, strict=True):
    if not variable and tensor.dtype in (tf.resource, tf.variant):
      return None
    constants.append(None if variable else of_array(structure.as_array(tensor.numpy())))
  graph_def = concrete.graph.as_graph_def()
  hasher = _Hasher(graph_def.library)
  names = {node.name: str(position) for position, node in enumerate(graph_def.node)}
  body = hasher.nodes(graph_def.node, names)
  ends = [
    [_rename(tensor.name, names) for tensor in tensors]
    for tensors in (concrete.inputs, concrete.outputs, concrete.graph.control_outputs)
  ]
  return None if hasher.opaque else of_parts(body, ends[:2], sorted(ends[2]), constants)


def _has_random_id(key: str, value: Any) -> bool:
  return key == "api_implements" and bool(re.fullmatch(rb"(lstm|gru)_[0-9a-f-]{36}", value.s))


def _rename(reference: str, names: dict[str, str]) -> str:
  name, _, output = reference.lstrip("^").partition(":")
  return f"{'^' if reference.startswith('^') else ''}{names[name]}:{output}"


class _Hasher:
  """Names nodes by their position, and functions by their content."""

  def __init__(self, library: Any) -> None:
    self._functions = {function.signature.name: function for function in library.function}
    self._digests: dict[str, str] = {}
    self.opaque = False

  def nodes(self, nodes: Any, names: dict[str, str]) -> str:
    digest = hashlib.sha256()
    for node in nodes:
      op = self._function(node.op)
      self.opaque |= any(word in op for word in _OPAQUE_OPS)
      inputs = [_rename(reference, names) for reference in node.input]
      data = [name for name in inputs if not name.startswith("^")]
      control = sorted(set(inputs) - set(data))
      digest.update(repr((op, node.device, data, control, self._attributes(node.attr))).encode())
    return digest.hexdigest()

  def _attributes(self, attributes: Any) -> list[tuple[str, object]]:
    return [
      # Keras 2 ends the name of what a recurrent function implements with a random id.
      (key, value.s.partition(b"_")[0] if _has_random_id(key, value) else self._attribute(value))
      for key, value in sorted(attributes.items())
      if key not in _COSMETIC_ATTRIBUTES
    ]

  def _attribute(self, value: Any) -> object:
    functions = [value.func] if value.HasField("func") else value.list.func
    if functions:
      return [(self._function(f.name), self._attributes(f.attr)) for f in functions]
    return hashlib.sha256(value.SerializeToString(deterministic=True)).digest()

  def _function(self, name: str) -> str:
    if name not in self._functions:
      return name
    if name not in self._digests:
      function = self._functions[name]
      signature = function.signature
      named = [*signature.input_arg, *function.node_def]
      names = {item.name: str(position) for position, item in enumerate(named)}
      self._digests[name] = of_parts(
        self.nodes(function.node_def, names),
        [argument.type for argument in signature.input_arg],
        [(a.type, _rename(function.ret[a.name], names)) for a in signature.output_arg],
        sorted(names[node] for node in function.control_ret.values()),
        [(i, self._attributes(function.arg_attr[i].attr)) for i in sorted(function.arg_attr)],
        self._attributes(function.attr),
      )
    return self._digests[name]
