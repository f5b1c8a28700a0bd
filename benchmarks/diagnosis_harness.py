"""Running one comparison through the engine, for the diagnosis benchmark and its tests."""

import itertools
import tempfile
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.tensorflow_model.model_validation import ModelValidation
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.testing.modules import compile_tf_module, subject_of

_numbers = itertools.count()


def module_of(function: Callable[..., Any], *examples: Any) -> tf.Module:
  """Returns a module whose method `f` is `function`, for arguments like `examples`."""
  module = tf.Module()
  specs = [tf.TensorSpec(example.shape, example.dtype) for example in examples]
  module.f = tf.function(function, input_signature=specs)
  return module


def register(backend: Backend) -> str:
  name = f"variant_{next(_numbers)}"
  registry.register_backend(name, backend, by_default=False)
  return name


def compare(
  module: Any, trace: Callable[[Any], Any], backend: str | Backend, **settings: Any
) -> Outcome:
  """Returns the backend's outcome. `settings` are fields of `Settings`."""
  if isinstance(backend, Backend):
    backend = register(backend)
  subject, _ = subject_of(compile_tf_module(module))
  chosen = Settings(target_backends=(backend,), **settings)
  return Comparison(trace, subject, chosen, Test("diagnosis")).run()[backend]


def validate(model: Any, samples: Any, backend: Backend, require: Any, **settings: Any) -> Outcome:
  name, (subject, _) = register(backend), subject_of(compile_tf_module(model))
  with tempfile.TemporaryDirectory() as folder:
    chosen = Settings(target_backends=(name,), **{"artifacts_dir": folder, **settings})
    request = Request(samples, require=require)
    return ModelValidation(request, subject, chosen, Test("validation"), Progress()).run()[name]
