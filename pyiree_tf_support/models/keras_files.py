"""Loading a `.keras` or `.h5` file, and running no code of its own unless that is asked for."""

import contextlib
import importlib
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import keras_2, keras_code, keras_config, keras_toolkit
from pyiree_tf_support.models.keras_config import KerasConfig, SavedObject
from pyiree_tf_support.support import python_files
from pyiree_tf_support.support.corrections import Addition
from pyiree_tf_support.support.errors import UsageError

# Keras's own classes that a file may name, though `keras.layers` does not have them.
_INNER_CLASSES = ("Functional", "TFOpLambda", "SlicingOpLambda")
_NAME_ITS_FILE = (
  "Name the Python file that defines it with --custom_objects FILE.py, or custom_objects=."
)
_ALLOW_CODE = "If you trust the file, pass --allow_code, or allow_code=True."


def load(path: Path, custom_objects: Sequence[Path], allow_code: bool) -> Any:
  """Returns the Keras model in a file.

  Args:
    custom_objects: The Python files that define its custom layers. They are run.
    allow_code: Runs the Python code that the file itself holds or names.
  """
  config = keras_config.read(path)
  if not allow_code:
    _refuse_bytecode(path, config)
  keras = _keras_for(config)
  lacks_keras_2 = config.is_before_keras_3 and keras.__name__ != "tf_keras"
  known = _objects_in(custom_objects, keras)
  with keras_toolkit.classes_for(path, config, known):
    if lacks_keras_2:
      _refuse_what_keras_3_misreads(path, config)
    if not allow_code:
      _refuse_foreign_names(path, config, keras, known)
    try:
      return keras.models.load_model(str(path), known, compile=False, safe_mode=not allow_code)
    except Exception as error:
      if lacks_keras_2:
        raise _needs_keras_2(path, config, "cannot read it") from error
      _refuse_unknown_layers(path, config, keras, known, custom_objects)
      raise


def _keras_for(config: KerasConfig) -> ModuleType:
  """Returns the package `tf_keras` or `keras`: the one that saved the file, if it is installed."""
  default = tf.keras.Model.__module__.partition(".")[0]
  if config.is_before_keras_3 and importlib.util.find_spec("tf_keras"):
    with contextlib.suppress(ImportError):  # One that is broken is as good as none.
      return importlib.import_module("tf_keras")
  return importlib.import_module("keras" if config.version.startswith("3.") else default)


def _objects_in(files: Sequence[Path], keras: ModuleType) -> dict[str, Any]:
  """Runs the user's files, and returns their classes and functions by name."""
  found = {}
  for file in files:
    if keras.__name__ == "tf_keras":
      module = keras_2.run_file(file.absolute(), keras)
    else:
      module = python_files.run(file.absolute())
    found.update({name: item for name, item in vars(module).items() if callable(item)})
  return found


def _refuse_bytecode(path: Path, config: KerasConfig) -> None:
  for saved in config.objects:
    if keras_code.holds_bytecode(saved):
      raise UsageError(
        f"In {path}, {saved.layer} holds Python code, which loading would run. {_ALLOW_CODE}"
      ).fixed_by(Addition("allow_code"))


def _refuse_foreign_names(
  path: Path, config: KerasConfig, keras: ModuleType, known: dict[str, Any]
) -> None:
  for saved in config.objects:
    name = keras_code.foreign_name(saved, keras, known)
    if name:
      raise UsageError(
        f"In {path}, {saved.layer} needs {name}, which is code that loading would run. "
        f"{_NAME_ITS_FILE} {_ALLOW_CODE}"
      )


def _refuse_what_keras_3_misreads(path: Path, config: KerasConfig) -> None:
  for saved in config.objects:
    changed = keras_2.changed_meaning(saved)
    if changed:
      raise _needs_keras_2(path, config, f"gives another meaning to the {changed} of {saved.layer}")
    module = str(saved.fields.get("module"))
    if module.startswith(("tf_keras.", "keras.src.engine.", "keras.engine.")):
      raise _needs_keras_2(path, config, "cannot read it")


def _needs_keras_2(path: Path, config: KerasConfig, problem: str) -> UsageError:
  return UsageError(
    f"Cannot load {path}: Keras {config.version} saved it, and Keras 3 {problem}. Install "
    "Keras 2 beside that, with: pip install tf_keras"
  )


def _refuse_unknown_layers(
  path: Path, config: KerasConfig, keras: ModuleType, known: dict[str, Any], files: Sequence[Path]
) -> None:
  """Raises if loading has failed over a layer whose class is unknown, or is for another Keras.

  The innermost such layer is named. If there is none, the caller raises Keras's own error.
  """
  for saved in reversed(config.objects):
    if not saved.is_layer:
      continue
    if _is_unknown(saved, keras, known):
      where = f"is not in {', '.join(map(str, files))}" if files else "is not one of Keras's"
      raise UsageError(f"Cannot load {path}: its layer {saved.layer} {where}. {_NAME_ITS_FILE}")
    if keras.__name__ == "tf_keras" and _is_of_keras_3(known.get(saved.class_name)):
      raise UsageError(
        f"Cannot load {path}: Keras {config.version} saved it, and the class of its layer "
        f"{saved.layer} is built on Keras 3. Build it on tf_keras, or set TF_USE_LEGACY_KERAS=1."
      )


def _is_unknown(layer: SavedObject, keras: ModuleType, known: dict[str, Any]) -> bool:
  name = layer.class_name
  is_registered = keras.utils.get_registered_object(layer.fields.get("registered_name") or name)
  is_built_in = name in _INNER_CLASSES or hasattr(keras.layers, name) or hasattr(keras, name)
  return not (is_registered or is_built_in or name in known)


def _is_of_keras_3(item: Any) -> bool:
  return any(base.__module__.startswith("keras.") for base in getattr(item, "__mro__", ()))
