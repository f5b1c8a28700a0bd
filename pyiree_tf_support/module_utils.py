"""Backends, and modules compiled for one of them."""

from pyiree_tf_support.backends.backend import Backend
from pyiree_tf_support.backends.base import InProcessProgram, Job, Program
from pyiree_tf_support.backends.iree.backend import IreeBackend
from pyiree_tf_support.backends.litert.backend import LiteRtBackend
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.registry import register_backend
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend, XlaBackend
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.compat.compiled_module import (
  BackendInfo,
  CompiledModule,
  IreeCompiledModule,
  TfCompiledModule,
  TfLiteCompiledModule,
)
from pyiree_tf_support.compat.iree_bytes import (
  incrementally_compile_tf_module as _incrementally_compile_tf_module,
)
from pyiree_tf_support.compat.modules import SignatureDefSavedModelWrapper
from pyiree_tf_support.compat.tflite_bytes import (
  tf_module_to_tflite_module_bytes,
  tf_signature_def_saved_model_to_tflite_module_bytes,
  tflite_module_bytes_to_tflite_interpreters,
)
from pyiree_tf_support.support.errors import BackendError, CallError

__all__ = [
  "Backend",
  "BackendError",
  "BackendInfo",
  "CallError",
  "CompiledModule",
  "InProcessProgram",
  "IreeBackend",
  "IreeCompiledModule",
  "Job",
  "LiteRtBackend",
  "PrebuiltBackend",
  "Program",
  "SignatureDefSavedModelWrapper",
  "TensorFlowBackend",
  "TfCompiledModule",
  "TfLiteCompiledModule",
  "WorkerProgram",
  "XlaBackend",
  "_incrementally_compile_tf_module",
  "register_backend",
  "tf_module_to_tflite_module_bytes",
  "tf_signature_def_saved_model_to_tflite_module_bytes",
  "tflite_module_bytes_to_tflite_interpreters",
]
