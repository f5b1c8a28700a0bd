"""The test case, and what a test file needs beside it."""

# ruff: noqa: E402  The check comes first, since the imports below load TensorFlow.
from pyiree_tf_support.support import installs as _installs

_installs.require_tensorflow(__name__)

from pyiree_tf_support.compat.apr2020 import SavedModelTestCase, compile_modules
from pyiree_tf_support.compat.backend_choice import get_available_backends, get_override_backends
from pyiree_tf_support.compat.iree_bytes import (
  ORIGNAL_SAVED_MODEL_PATH_ATTR,
  load_tf_module,
  save_and_compile_tf_module,
)
from pyiree_tf_support.compat.oct2020 import (
  compile_tf_signature_def_saved_model,
  get_target_backends,
)
from pyiree_tf_support.compat.oct2020 import setup_artifacts_dir as _setup_artifacts_dir
from pyiree_tf_support.datasets.folders import ImageFolder
from pyiree_tf_support.hunting.bisection import bisect
from pyiree_tf_support.models.model_files import load_model
from pyiree_tf_support.models.seeds import set_random_seed
from pyiree_tf_support.op_dumps.dumping import dump_ops
from pyiree_tf_support.op_dumps.reader import read_op_dump
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.testing.compiled_module import (
  BackendInfo,
  CompiledModule,
  IreeCompiledModule,
  TfCompiledModule,
)
from pyiree_tf_support.testing.function_tracing.exclusion import exclude_from_trace
from pyiree_tf_support.testing.function_tracing.traced_function import trace
from pyiree_tf_support.testing.generated.random_tests import hunt
from pyiree_tf_support.testing.generated.specs import (
  DEFAULT_INPUT_GENERATOR,
  UnitTestSpec,
  unit_test_specs_from_args,
  unit_test_specs_from_signatures,
)
from pyiree_tf_support.testing.generated.unit_tests import TestModule, tf_function_unit_test
from pyiree_tf_support.testing.known_failures import known_failure
from pyiree_tf_support.testing.modules import Modules, compile_tf_module
from pyiree_tf_support.testing.test_case import TracedModuleTestCase, compile_module
from pyiree_tf_support.traces.call import NUMPY_LINEWIDTH, ModuleCall
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.traces.trace import get_trace_dir as _get_trace_dir

# Where `save_and_compile_tf_module` keeps its files. Users assign to it.
global_debug_dir: str | None = None

__all__ = [
  "DEFAULT_INPUT_GENERATOR",
  "NUMPY_LINEWIDTH",
  "ORIGNAL_SAVED_MODEL_PATH_ATTR",
  "BackendInfo",
  "CompiledModule",
  "ImageFolder",
  "IreeCompiledModule",
  "ModuleCall",
  "Modules",
  "Outcome",
  "Report",
  "SavedModelTestCase",
  "TestModule",
  "TfCompiledModule",
  "Trace",
  "TracedModule",
  "TracedModuleTestCase",
  "UnitTestSpec",
  "_get_trace_dir",
  "_setup_artifacts_dir",
  "bisect",
  "compile_module",
  "compile_modules",
  "compile_tf_module",
  "compile_tf_signature_def_saved_model",
  "dump_ops",
  "exclude_from_trace",
  "get_available_backends",
  "get_override_backends",
  "get_target_backends",
  "global_debug_dir",
  "hunt",
  "known_failure",
  "load_model",
  "load_tf_module",
  "read_op_dump",
  "save_and_compile_tf_module",
  "set_random_seed",
  "tf_function_unit_test",
  "trace",
  "unit_test_specs_from_args",
  "unit_test_specs_from_signatures",
]
