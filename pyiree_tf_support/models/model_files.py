"""The three forms of MODEL."""

import dataclasses
import os
import traceback
import zipfile
from pathlib import Path
from typing import Any

from pyiree_tf_support.support import progress, python_files, scratch
from pyiree_tf_support.support.errors import UsageError, summarize_exception

_FORMS = "Give a SavedModel folder, a .keras file, or file.py:Class."
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")


@dataclasses.dataclass(frozen=True)
class ModelFile:
  """`kind` is `saved_model`, `keras` or `python`, and `name` is what to take from Python."""

  kind: str
  path: Path
  name: str = ""

  def __str__(self) -> str:
    return f"{self.path}:{self.name}" if self.name else str(self.path)

  def source(self) -> Any:
    """Returns what `compile_tf_module` takes."""
    path = self.path.absolute()
    if self.kind == "saved_model":
      return path
    if self.kind == "python":
      return python_files.take(path, self.name)
    import tensorflow as tf

    def load() -> Any:
      return tf.keras.models.load_model(str(path), compile=False)

    load.__name__ = load.__qualname__ = path.stem
    return load

  def cannot_load(self, error: BaseException) -> UsageError:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(self.path.absolute())]
    fix = {
      "saved_model": "Save the model again, with this version of TensorFlow.",
      "keras": "Save it again, or give file.py:function that loads it with its custom objects.",
      "python": f"See line {lines[-1]}." if lines else "Name a tf.Module that needs no arguments.",
    }
    cause = summarize_exception(error).rstrip(".")
    return UsageError(f"Cannot load {self}: {cause}. {fix[self.kind]}")


def locate(given: str) -> ModelFile:
  """Says what kind of model a path holds, without loading TensorFlow."""
  path, name = Path(given).expanduser(), ""
  if not path.exists() and ".py:" in given:
    file, _, name = given.rpartition(":")
    path = Path(file).expanduser()
  if not given or not path.exists():
    raise UsageError(f"{path if given else 'The model'} does not exist. {_FORMS}")
  if path.is_file() and not path.stat().st_size:
    raise UsageError(f"{path} is empty. Save it again.")
  if path.suffix == ".py" and path.is_file():
    if not name:
      raise UsageError(f"Say which class or function of {path} is the model: {path}:Name")
    return ModelFile("python", path, name)
  folder = path.parent if path.name in _SAVED_MODEL_FILES else path
  if any((folder / file).is_file() for file in _SAVED_MODEL_FILES):
    return ModelFile("saved_model", folder)
  if path.is_dir():
    inner = next(path.glob("*/saved_model.pb"), None)
    hint = f"Did you mean {inner.parent}?" if inner else _FORMS
    raise UsageError(f"{path} is not a SavedModel: it has no saved_model.pb. {hint}")
  if path.suffix == ".keras":
    if not zipfile.is_zipfile(path):
      raise UsageError(f"{path} is damaged, or not a Keras model. Save it again with model.save.")
    return ModelFile("keras", path)
  if path.suffix in (".tflite", ".vmfb"):
    raise UsageError(f"{path} is compiled already. Use: pyiree-tf validate MODEL FILE, or replay")
  raise UsageError(f"{path} is not a model that can be checked. {_FORMS}")


def import_tensorflow() -> None:
  """TensorFlow greets on standard error as it loads, whatever its log level."""
  os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # The workers need the GPU too.
  with progress.output_to(scratch.new_folder() / "import.log"):
    import tensorflow as tf

    tf.constant(0)
