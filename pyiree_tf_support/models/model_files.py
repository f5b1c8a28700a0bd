"""The files in which people keep a model."""

import dataclasses
import os
import re
import traceback
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.support import (
  corrections,
  installs,
  large_imports,
  progress,
  python_files,
  scratch,
)
from pyiree_tf_support.support.errors import UsageError, summarize_exception

_FORMS = "Give a SavedModel folder, a .keras or .h5 file, a frozen graph, or file.py:Class."
_SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_HDF5_MAGIC = b"\x89HDF"
# As in `model.py:Class` and `graph.pb:scores,boxes`.
_FILE_AND_NAME = re.compile(r"(?P<file>.*\.(?:py|(?i:pb|pbtxt))):(?P<name>.*)")


@dataclasses.dataclass(frozen=True)
class ModelFile:
  """A model on disk, which has been found and not yet loaded.

  Attributes:
    kind: `saved_model`, `keras`, `frozen` or `python`.
    name: What to take from Python, or a frozen graph's outputs with commas between them.
    custom_objects: For Keras, the Python files that define its custom layers.
    allow_code: For Keras, whether to run the Python code that the file holds or names.
  """

  kind: str
  path: Path
  name: str = ""
  custom_objects: tuple[Path, ...] = ()
  allow_code: bool = False

  def __str__(self) -> str:
    return f"{self.path}:{self.name}" if self.name else str(self.path)

  def source(self) -> Any:
    """Returns what `compile_tf_module` takes."""
    path = self.path.absolute()
    if self.kind == "saved_model":
      return path
    if self.kind == "python":
      return python_files.take(path, self.name)
    from pyiree_tf_support.models import frozen_graphs, keras_files

    def load() -> Any:
      if self.kind == "frozen":
        return frozen_graphs.load(path, self.name.replace(",", " ").split())
      return keras_files.load(path, self.custom_objects, self.allow_code)

    load.__name__ = path.stem  # The model is called after its factory.
    load.__qualname__ = path.stem
    return load

  def cannot_load(self, error: BaseException) -> UsageError:
    """Returns the error to show for one that loading has raised, with what to do about it."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(self.path.absolute())]
    fix = {
      "saved_model": "Save the model again, with this version of TensorFlow.",
      "keras": "Save it again, or give file.py:function that loads it with its custom objects.",
      "frozen": "Freeze the graph again, or give its SavedModel.",
      "python": f"See line {lines[-1]}." if lines else "Name a tf.Module that needs no arguments.",
    }
    cause = summarize_exception(_first_cause(error) if self.kind == "keras" else error).rstrip(".")
    return UsageError(f"Cannot load {self}: {cause}. {fix[self.kind]}")


def _first_cause(error: BaseException) -> BaseException:
  """Returns the error that Keras has wrapped, once for each model that a layer is nested in."""
  while error.__context__ and str(error).endswith(f": {error.__context__}"):
    error = error.__context__
  return error


def load_model(
  path: str | os.PathLike[str],
  custom_objects: Sequence[str | os.PathLike[str]] | str | os.PathLike[str] = (),
  allow_code: bool = False,
) -> Any:
  """Returns what `compile_tf_module` takes, for a model's file in any form that `check` takes.

  Args:
    custom_objects: The Python files that define a Keras model's custom layers. They are run.
    allow_code: Runs the Python code that a Keras file holds or names, as for a `Lambda` layer.
  """
  if isinstance(custom_objects, (str, os.PathLike)):
    custom_objects = [custom_objects]
  return locate(os.fspath(path), custom_objects, allow_code).source()


def locate(
  given: str, custom_objects: Sequence[str | os.PathLike[str]] = (), allow_code: bool = False
) -> ModelFile:
  """Says what kind of model a path holds, without loading TensorFlow."""
  path, name = _path_and_name(given)
  found = _model_in_folder(path) if path.is_dir() else _model_in_file(path, name)
  files = tuple(Path(each).expanduser() for each in custom_objects)
  for file in files:
    if not file.is_file() or file.suffix != ".py":
      raise UsageError(
        f"{file} is no Python file. Give the one that defines the custom layers."
      ).fixed_by(corrections.for_path(file))
  if files and found.kind != "keras":
    raise UsageError(f"Custom objects are for a .keras or .h5 file. Leave them out for {found}.")
  return dataclasses.replace(found, custom_objects=files, allow_code=allow_code)


def _path_and_name(given: str) -> tuple[Path, str]:
  """Returns a path that exists, and the name that follows it after a colon, if any."""
  if not given:
    raise UsageError(f"The model does not exist. {_FORMS}")
  path = Path(given).expanduser()
  name = ""
  parts = _FILE_AND_NAME.fullmatch(given)
  if parts and not path.exists():
    path = Path(parts["file"]).expanduser()
    name = parts["name"]
  if not path.exists():
    raise UsageError(f"{path} does not exist. {_FORMS}").fixed_by(corrections.for_path(path))
  if path.is_file() and not path.stat().st_size:
    raise UsageError(f"{path} is empty. Save it again.")
  return path, name


def is_saved_model(folder: Path) -> bool:
  return any((folder / file).is_file() for file in _SAVED_MODEL_FILES)


def _model_in_folder(folder: Path) -> ModelFile:
  if is_saved_model(folder):
    return ModelFile("saved_model", folder)
  one_level_down = list(folder.glob("*/saved_model.pb"))
  hint = f"Did you mean {one_level_down[0].parent}?" if one_level_down else _FORMS
  error = UsageError(f"{folder} is not a SavedModel: it has no saved_model.pb. {hint}")
  if len(one_level_down) == 1:
    error.fixed_by(corrections.OtherPath(folder, one_level_down[0].parent))
  raise error


def _model_in_file(path: Path, name: str) -> ModelFile:
  if path.name in _SAVED_MODEL_FILES and is_saved_model(path.parent):
    return ModelFile("saved_model", path.parent)
  if path.suffix == ".py" and path.is_file():
    if not name:
      raise UsageError(f"Say which class or function of {path} is the model: {path}:Name")
    return ModelFile("python", path, name)
  if path.suffix == ".keras":
    if not zipfile.is_zipfile(path) and not _is_hdf5(path):
      raise UsageError(f"{path} is damaged, or not a Keras model. Save it again with model.save.")
    return ModelFile("keras", path)
  suffix = path.suffix.lower()  # Python and Keras take their own only in lower case.
  if suffix in (".h5", ".hdf5"):
    return ModelFile("keras", path)
  if suffix in (".pb", ".pbtxt"):
    return ModelFile("frozen", path, name)
  if suffix in (".tflite", ".vmfb"):
    raise UsageError(f"{path} is compiled already. Use: pyiree-tf validate MODEL FILE, or replay")
  raise UsageError(f"{path} is not a model that can be checked. {_FORMS}")


def _is_hdf5(path: Path) -> bool:
  with open(path, "rb") as file:
    return file.read(len(_HDF5_MAGIC)) == _HDF5_MAGIC


def import_tensorflow() -> None:
  """Loads TensorFlow quietly. It greets on standard error, whatever its log level."""
  installs.require_tensorflow("Working with a TensorFlow model")
  os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")  # The workers need the GPU too.
  with progress.output_to(scratch.new_folder() / "import.log"):
    tf = large_imports.load("tensorflow")
    tf.constant(0)  # Its first op starts the devices, which greet too.
