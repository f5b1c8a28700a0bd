"""The things that users bring as a model, and the methods of each."""

import dataclasses
import functools
import importlib
import inspect
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import fingerprint, model_files
from pyiree_tf_support.support import folders, tf_internals
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import structure

_FUNCTION_TYPES = (
  tf.types.experimental.PolymorphicFunction,
  tf.types.experimental.ConcreteFunction,
)
# Keras leaves these on a model that has been fitted, run or saved.
_KERAS_OWN_FUNCTIONS = (
  "predict_function",
  "test_function",
  "train_function",
  "train_tf_function",
  "_default_save_signature",
)
_KERAS_METHODS = ("predict", "call", "__call__")


@dataclasses.dataclass(frozen=True)
class SavedModel:
  """A SavedModel folder. With `signature`, its one method is that signature."""

  path: str
  tags: tuple[str, ...] | None = None
  signature: str | None = None
  input_names: tuple[str, ...] = ()
  name: str | None = None

  @classmethod
  def by_signature(
    cls,
    path: str | os.PathLike[str],
    tags: str | Iterable[str] | None,
    name: str,
    signature: str,
    input_names: Sequence[str] | None,
  ) -> "SavedModel":
    """Returns a folder's one signature as a model, from the predecessor's arguments."""
    if isinstance(tags, str):
      tags = [tags]
    return cls(
      path=os.path.abspath(path),
      tags=tuple(sorted(tags)) if tags else None,
      signature=signature,
      input_names=tuple(input_names or ()),
      name=name,
    )

  def digest(self) -> str:
    """Hashes the model's own files. The folder may hold others, such as artifacts."""
    root = Path(self.path)
    files = []
    for pattern in ("saved_model.*", "variables/*", "assets/**/*"):
      files += [path for path in root.glob(pattern) if path.is_file()]
    digests = [(str(path.relative_to(root)), folders.digest(path)) for path in sorted(files)]
    return fingerprint.of_parts(digests)

  def __call__(self) -> Any:
    """Loads the folder, so that this can stand where a factory does."""
    if not tf.saved_model.contains_saved_model(self.path):
      raise ValueError(f"{self.path} is not a SavedModel. Give the folder of saved_model.pb.")
    try:
      return tf.saved_model.load(self.path, tags=self.tags)
    except AttributeError as error:
      # Only this one attribute is missing because of a Keras 2 optimizer, which is handled below.
      if error.name != "add_slot":
        raise
    # TensorFlow can restore the state of a Keras 2 optimizer only once `tf_keras` is imported.
    try:
      importlib.import_module("tf_keras")
    except ImportError:
      raise UsageError(
        f"Cannot load {self.path}: it holds an optimizer of Keras 2, which TensorFlow needs "
        "tf_keras to read. Install that, with: pip install tf_keras"
      ) from None
    return tf.saved_model.load(self.path, tags=self.tags)


def normalize(source: Any) -> Any:
  """Returns a class, a factory or an instance."""
  if isinstance(source, (str, os.PathLike)) and os.path.isfile(source):
    source = model_files.load_model(source)
  if isinstance(source, (str, os.PathLike)):
    return SavedModel(os.path.abspath(source))
  if not callable(source) and not is_instance(source):
    raise TypeError(
      f"Cannot compile {source!r:.80}. Give a tf.Module or a Keras model, its class, a function "
      "that returns one, or the path of a SavedModel or a Keras file."
    )
  return source


def is_instance(source: Any) -> bool:
  """Whether a source is a model that is built already, and not a way to build one."""
  return isinstance(source, tf_internals.Trackable) or is_keras_layer(source)


def name_of(source: Any) -> str:
  if isinstance(source, SavedModel):
    return source.name or os.path.basename(source.path)
  while isinstance(source, functools.partial):
    source = source.func
  return getattr(source, "__name__", None) or type(source).__name__


def find_functions(instance: Any, source: Any) -> dict[str, Any]:
  """Returns the `tf.function`s of an instance by name, without evaluating its properties."""
  if isinstance(source, SavedModel) and source.signature is not None:
    if source.signature not in instance.signatures:
      raise ValueError(
        f"{source.path} has no signature {source.signature!r}. It has {list(instance.signatures)}."
      )
    return {source.signature: instance.signatures[source.signature]}
  functions = _own_functions(instance)
  if isinstance(source, SavedModel):
    return dict(instance.signatures) | functions
  if is_keras_layer(instance):
    inference = _keras_function(instance, has_own_functions=bool(functions))
    return dict.fromkeys(_KERAS_METHODS, inference) | functions
  return functions


def _own_functions(instance: Any) -> dict[str, Any]:
  """Returns the `tf.function`s that are attributes of an instance, less Keras's internal ones."""
  ignored = _KERAS_OWN_FUNCTIONS if is_keras_layer(instance) else ()
  functions = {}
  for name in dir(instance):
    found = inspect.getattr_static(instance, name, None)
    if isinstance(found, staticmethod):
      found = found.__func__
    if isinstance(found, _FUNCTION_TYPES) and name not in ignored:
      functions[name] = getattr(instance, name)
  return functions


def is_keras_layer(value: Any) -> bool:
  """Whether it is a layer or a model of Keras 3 or Keras 2. This imports neither."""
  for name in ("keras", "tf_keras"):
    package = sys.modules.get(name)
    if package and isinstance(value, package.layers.Layer):
      return True
  return False


def _spec_of_input(tensor: Any) -> tf.TypeSpec:
  """Returns the spec of a Keras model's symbolic input."""
  declared = getattr(tensor, "type_spec", None)  # Keras 2 has one.
  if declared and not isinstance(declared, tf.TensorSpec):
    return declared
  if getattr(tensor, "ragged", False):
    # Keras 3 does not say which axes are ragged: axis 1 is, and all up to the last open one.
    ragged_axes = [axis for axis, size in enumerate(tensor.shape) if size is None or axis == 1]
    return tf.RaggedTensorSpec(tensor.shape, tensor.dtype, ragged_rank=max(ragged_axes))
  if getattr(tensor, "sparse", False):
    return tf.SparseTensorSpec(tensor.shape, tensor.dtype)
  return tf.TensorSpec(tensor.shape, tensor.dtype)


def _keras_inputs(model: Any) -> Any:
  """Returns a Keras model's symbolic inputs as it takes them, or None if it does not know them."""
  flat = getattr(model, "inputs", None)
  if not flat:
    return None
  nested = getattr(model, "input", None)
  if nested is None and len(flat) == 1:
    return flat[0]
  return nested


def _keras_function(model: Any, has_own_functions: bool) -> Callable[..., Any]:
  """Returns the model in inference mode, with the signature of its inputs if it knows them."""
  inputs = _keras_inputs(model)
  # A model with functions of its own is compiled for those; these are then traced when called.
  if inputs is None or has_own_functions:
    return tf.function(lambda *args, **kwargs: model(*args, **{"training": False, **kwargs}))
  specs = structure.map_leaves(inputs, _spec_of_input)
  return tf.function(
    lambda inputs, training=False: model(inputs, training=training), input_signature=[specs]
  )
