"""Where in the user's code an op comes from."""

import functools
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from pyiree_tf_support.diagnosis.graph.dataflow import Node
from pyiree_tf_support.support import tf_internals

_FRAMEWORKS = ("tensorflow", "keras", "tf_keras", "pyiree_tf_support")
# AutoGraph's rewritten copy of a function; TensorFlow maps its lines back where it can.
_GENERATED = "__autograph_generated_file"


def source_of(node: Node) -> str | None:
  """Returns `file:line` of the innermost frame that is not a framework's."""
  for op in (node.op, *reversed(node.callers)):
    for frame in reversed(_frames_inside_function(op)):
      if _is_users(frame.filename):
        return f"{frame.filename}:{frame.lineno}"
  return None


def _frames_inside_function(op: Any) -> list[Any]:
  """Leaves out whatever caused the function to be traced, which did not make the op."""
  frames = list(op.traceback or ())
  starts = [i for i, frame in enumerate(frames) if frame.name == "func_graph_from_py_func"]
  return frames[starts[0] :] if starts else frames


def _is_users(filename: str) -> bool:
  if _GENERATED in filename or filename.startswith("<frozen"):
    return False
  if os.path.dirname(filename) == os.path.dirname(functools.__file__):
    return False  # The standard library.
  folders = (getattr(sys.modules.get(name), "__path__", ()) for name in _FRAMEWORKS)
  return not any(filename.startswith(folder + os.sep) for paths in folders for folder in paths)


def layer_finder(module: Any) -> Callable[[Node], str | None]:
  """Returns what finds the innermost Keras layer whose name is a scope of an op's name."""
  layers = {layer.name: layer for layer in _layers(module, set())}

  def layer_of(node: Node) -> str | None:
    for op in (node.op, *reversed(node.callers)):
      for scope in reversed(op.name.split("/")[:-1]):
        # A scope gets a number when its layer is called again.
        for name in (scope, re.sub(r"_\d+$", "", scope)):
          if name in layers:
            return f"{type(layers[name]).__name__} '{name}'"
    return None

  return layer_of


def _layers(owner: Any, seen: set[int]) -> list[Any]:
  if id(owner) in seen:
    return []
  seen.add(id(owner))
  if hasattr(type(owner), tf_internals.KERAS_LAYERS):
    return list(getattr(owner, tf_internals.KERAS_LAYERS)())
  if isinstance(owner, dict):
    children = list(owner.values())
  elif isinstance(owner, (list, tuple)):
    children = list(owner)
  else:
    children = list(vars(owner).values()) if hasattr(type(owner), "submodules") else []
  return [layer for child in children for layer in _layers(child, seen)]
