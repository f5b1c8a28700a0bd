"""Inputs, seeds and comparison of values, and the compiled modules under their older home."""

# ruff: noqa: E402  The check comes first, since the imports below load TensorFlow.
from pyiree_tf_support.support import installs as _installs

_installs.require_tensorflow(__name__)

from pyiree_tf_support.compat.iree_bytes import backends_to_str, compile_tf_module
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.module_utils import (
  BackendInfo,
  CompiledModule,
  IreeCompiledModule,
  SignatureDefSavedModelWrapper,
  TfCompiledModule,
  TfLiteCompiledModule,
  _incrementally_compile_tf_module,
  tf_module_to_tflite_module_bytes,
  tf_signature_def_saved_model_to_tflite_module_bytes,
  tflite_module_bytes_to_tflite_interpreters,
)
from pyiree_tf_support.testing.generated.signatures import (
  is_complex,
  make_dims_dynamic,
  rewrite_complex_signature,
)
from pyiree_tf_support.values.compare import check_same
from pyiree_tf_support.values.generators import (
  InputGeneratorType,
  edge_values,
  generate_inputs,
  ndarange,
  padding_mask,
  random_permutation,
  uniform,
  whole_numbers,
)
from pyiree_tf_support.values.structure import apply_function, convert_to_numpy
from pyiree_tf_support.values.text import (
  get_shape_and_dtype,
  remove_special_characters,
  save_input_values,
  to_mlir_type,
)

__all__ = [
  "BackendInfo",
  "CompiledModule",
  "InputGeneratorType",
  "IreeCompiledModule",
  "SignatureDefSavedModelWrapper",
  "TfCompiledModule",
  "TfLiteCompiledModule",
  "_incrementally_compile_tf_module",
  "apply_function",
  "backends_to_str",
  "check_same",
  "compile_tf_module",
  "convert_to_numpy",
  "edge_values",
  "generate_inputs",
  "get_shape_and_dtype",
  "is_complex",
  "make_dims_dynamic",
  "ndarange",
  "padding_mask",
  "random_permutation",
  "remove_special_characters",
  "rewrite_complex_signature",
  "save_input_values",
  "set_random_seed",
  "tf_module_to_tflite_module_bytes",
  "tf_signature_def_saved_model_to_tflite_module_bytes",
  "tflite_module_bytes_to_tflite_interpreters",
  "to_mlir_type",
  "uniform",
  "whole_numbers",
]
