"""Where in the user's code an op comes from: its line, and its Keras layer."""

import functools
import os
import re
import sys
import traceback
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.diagnosis.graph.graph_facts import SourceOp
from pyiree_tf_support.support import tf_internals

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "pyiree_tf_support")
_STANDARD_LIBRARY = os.path.dirname(functools.__file__)
# AutoGraph's rewritten copy of a function; TensorFlow maps its lines back where it can.
_GENERATED = "__autograph_generated_file"


def source_op(node: Node, layer: str | None = None) -> SourceOp:
  """Returns an op as a fact holds it."""
  return SourceOp(node.type, node.name, source_of(node), layer)


def located(node: Node) -> str:
  """Returns an op's name with its line, such as `Pow 'head/pow' at model.py:41`."""
  return source_op(node).located


def source_of(node: Node) -> str | None:
  """Returns `file:line` of the innermost frame that is not a framework's."""
  for op in (node.op, *reversed(node.callers)):
    for frame in reversed(_frames_inside_function(op)):
      if _is_users(frame.filename):
        return f"{frame.filename}:{frame.lineno}"
  return None


def _frames_inside_function(op: tf.Operation) -> list[traceback.FrameSummary]:
  """Returns the frames of an op's stack from where TensorFlow began to trace its function.

  The frames before that only led to the tracing, as the test's own call did.
  """
  frames = list(op.traceback or ())
  for index, frame in enumerate(frames):
    if frame.name == "func_graph_from_py_func":
      return frames[index:]
  return frames


def _is_users(filename: str) -> bool:
  if _GENERATED in filename or filename.startswith("<frozen"):
    return False
  if os.path.dirname(filename) == _STANDARD_LIBRARY:
    return False
  for framework in _FRAMEWORKS:
    folders = getattr(sys.modules.get(framework), "__path__", ())
    if any(filename.startswith(folder + os.sep) for folder in folders):
      return False
  return True


def layer_finder(module: object) -> Callable[[Node], str | None]:
  """Returns a function that names a node's Keras layer, or gives None if it has none.

  The layer is the innermost one of the module whose name is a scope of the op's name. So
  `model/head/MatMul` gives `Dense 'head'`. A model that has layers is not one of them, so an op
  that lies between those has none.
  """
  found = _layers(module, seen=set())
  inner = [layer for layer in found if layer is not module]
  layers = {layer.name: layer for layer in inner or found}

  def layer_of(node: Node) -> str | None:
    for op in (node.op, *reversed(node.callers)):
      *scopes, _ = op.name.split("/")
      for scope in reversed(scopes):
        # A scope gets a number when its layer is called again.
        for name in (scope, re.sub(r"_\d+$", "", scope)):
          if name in layers:
            return f"{type(layers[name]).__name__} '{name}'"
    return None

  return layer_of


def _layers(owner: object, seen: set[int]) -> list[Any]:
  """Returns the layers, of either Keras, that a module or a container holds at any depth."""
  if id(owner) in seen:
    return []
  seen.add(id(owner))
  if hasattr(type(owner), tf_internals.KERAS_LAYERS):
    return list(getattr(owner, tf_internals.KERAS_LAYERS)())
  layers = []
  for child in _children(owner):
    layers += _layers(child, seen)
  return layers


def _children(owner: object) -> list[object]:
  if isinstance(owner, dict):
    return list(owner.values())
  if isinstance(owner, (list, tuple)):
    return list(owner)
  if hasattr(type(owner), "submodules"):  # It is a `tf.Module`.
    return list(vars(owner).values())
  return []
