"""Loading a `.keras` or `.h5` file, and running no code of its own unless that is asked for."""

import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import UsageError


def load(path: Path, custom_objects: Sequence[Path], allow_code: bool) -> Any:
  layers = list(_layers(json.loads(_configuration(path))))
  if not allow_code and (holder := next(filter(_holds_code, layers), None)):
    raise UsageError(
      f"In {path}, {_named(holder)} holds Python code, which loading would run. If you trust the "
      "file, pass --allow_code, or allow_code=True."
    )
  modules = (python_files.run(file.absolute()) for file in custom_objects)
  known = {
    name: item for module in modules for name, item in vars(module).items() if callable(item)
  }
  try:
    return tf.keras.models.load_model(str(path), known, compile=False, safe_mode=not allow_code)
  except (TypeError, ValueError) as error:
    unknown = [layer for layer in layers if _is_unknown(layer, known)]
    if not unknown:
      raise
    where = f"is not in {', '.join(map(str, custom_objects))}" if known else "is not one of Keras's"
    raise UsageError(
      f"Cannot load {path}: its layer {_named(unknown[-1])} {where}. Name the Python file that "
      "defines it with --custom_objects FILE.py, or custom_objects=."
    ) from error


def _configuration(path: Path) -> str | bytes:
  if path.suffix == ".keras":
    with zipfile.ZipFile(path) as archive:
      return archive.read("config.json")
  with h5py.File(path) as file:
    if "model_config" not in file.attrs:
      raise UsageError(
        f"{path} holds weights and no model. Give file.py:function that builds the model and loads "
        "them."
      )
    return file.attrs["model_config"]


def _layers(item: Any) -> Iterator[dict[str, Any]]:
  """Yields the model's configuration, and then that of each layer inside it."""
  if isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict):
    yield from [item] * ("trainable" in item["config"] or "layers" in item["config"])
  for child in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
    yield from _layers(child)


def _holds_code(layer: dict[str, Any]) -> bool:
  """Keras 2 marks such a function by a type beside it, and Keras 3 by a class of its own."""
  values = layer["config"].values()
  is_marked = any(isinstance(v, dict) and v.get("class_name") == "__lambda__" for v in values)
  return is_marked or any(k.endswith("_type") and v == "lambda" for k, v in layer["config"].items())


def _is_unknown(layer: dict[str, Any], known: dict[str, Any]) -> bool:
  name = layer["class_name"]
  is_registered = tf.keras.utils.get_registered_object(layer.get("registered_name") or name)
  is_built_in = name == "Functional" or hasattr(tf.keras.layers, name) or hasattr(tf.keras, name)
  return not (is_registered or is_built_in or name in known)


def _named(layer: dict[str, Any]) -> str:
  return f"{layer['class_name']} {layer['config'].get('name')!r}"
