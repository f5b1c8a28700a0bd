"""Loading a `.keras` or `.h5` file, and running no code of its own unless that is asked for."""

import importlib.util
import json
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import tensorflow as tf

from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.errors import UsageError

_INNER_CLASSES = ("Functional", "TFOpLambda", "SlicingOpLambda")


def load(path: Path, custom_objects: Sequence[Path], allow_code: bool) -> Any:
  configuration, version = _configuration(path)
  objects = list(_objects(json.loads(configuration)))
  layers = [each for each in objects if {"trainable", "layers"} & set(each["config"])]
  if not allow_code and (holder := next(filter(_holds_code, objects), None)):
    raise UsageError(
      f"In {path}, {_named(holder)} holds Python code, which loading would run. If you trust the "
      "file, pass --allow_code, or allow_code=True."
    )
  is_old = version.startswith("2.") and not tf.keras.Model.__module__.startswith("tf_keras")
  has_keras_2 = importlib.util.find_spec("tf_keras") is not None
  keras = importlib.import_module("tf_keras") if is_old and has_keras_2 else tf.keras
  modules = (python_files.run(file.absolute()) for file in custom_objects)
  known = {
    name: item for module in modules for name, item in vars(module).items() if callable(item)
  }
  try:
    return keras.models.load_model(str(path), known, compile=False, safe_mode=not allow_code)
  except (TypeError, ValueError) as error:
    if is_old and not has_keras_2:
      raise UsageError(
        f"Cannot load {path}: Keras {version} saved it, and Keras 3 cannot read it. Install "
        "Keras 2 beside that, with: pip install tf_keras"
      ) from error
    unknown = [layer for layer in layers if _is_unknown(layer, known, keras)]
    if not unknown:
      raise
    where = f"is not in {', '.join(map(str, custom_objects))}" if known else "is not one of Keras's"
    raise UsageError(
      f"Cannot load {path}: its layer {_named(unknown[-1])} {where}. Name the Python file that "
      "defines it with --custom_objects FILE.py, or custom_objects=."
    ) from error


def _configuration(path: Path) -> tuple[str | bytes, str]:
  """Returns the model's JSON, and the version of Keras that saved it."""
  if path.suffix == ".keras":
    with zipfile.ZipFile(path) as archive:
      metadata = json.loads(archive.read("metadata.json"))
      return archive.read("config.json"), metadata.get("keras_version", "")
  with h5py.File(path) as file:
    if "model_config" not in file.attrs:
      raise UsageError(
        f"{path} holds weights and no model. Give file.py:function that builds the model and loads "
        "them."
      )
    return file.attrs["model_config"], tf.compat.as_str(file.attrs.get("keras_version", ""))


def _objects(item: Any) -> Iterator[dict[str, Any]]:
  """Yields the model's configuration, and then that of each layer or other object inside it."""
  if isinstance(item, dict) and "class_name" in item and isinstance(item.get("config"), dict):
    yield item
  for child in item.values() if isinstance(item, dict) else item if isinstance(item, list) else ():
    yield from _objects(child)


def _holds_code(layer: dict[str, Any]) -> bool:
  """Keras 2 marks such a function by a type beside it, and Keras 3 by a class of its own."""
  values = layer["config"].values()
  is_marked = any(isinstance(v, dict) and v.get("class_name") == "__lambda__" for v in values)
  return is_marked or any(k.endswith("_type") and v == "lambda" for k, v in layer["config"].items())


def _is_unknown(layer: dict[str, Any], known: dict[str, Any], keras: Any) -> bool:
  name = layer["class_name"]
  is_registered = keras.utils.get_registered_object(layer.get("registered_name") or name)
  is_built_in = name in _INNER_CLASSES or hasattr(keras.layers, name) or hasattr(keras, name)
  return not (is_registered or is_built_in or name in known)


def _named(layer: dict[str, Any]) -> str:
  return f"{layer['class_name']} {layer['config'].get('name')!r}"
