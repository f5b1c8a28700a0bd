"""The test case, and what a test file needs beside it."""

from pyiree_tf_support.backends.compiled_module import BackendInfo
from pyiree_tf_support.backends.seeds import set_random_seed
from pyiree_tf_support.reports.outcome import Outcome, Report
from pyiree_tf_support.testing.generated.specs import (
  DEFAULT_INPUT_GENERATOR,
  UnitTestSpec,
  unit_test_specs_from_args,
  unit_test_specs_from_signatures,
)
from pyiree_tf_support.testing.generated.unit_tests import TestModule, tf_function_unit_test
from pyiree_tf_support.testing.known_failures import known_failure
from pyiree_tf_support.testing.modules import (
  Modules,
  compile_tf_module,
  compile_tf_signature_def_saved_model,
)
from pyiree_tf_support.testing.selection import get_target_backends
from pyiree_tf_support.testing.test_case import TracedModuleTestCase, compile_module
from pyiree_tf_support.traces.call import NUMPY_LINEWIDTH, ModuleCall
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.traces.trace import get_trace_dir as _get_trace_dir  # noqa: F401

__all__ = [
  "DEFAULT_INPUT_GENERATOR",
  "NUMPY_LINEWIDTH",
  "BackendInfo",
  "ModuleCall",
  "Modules",
  "Outcome",
  "Report",
  "TestModule",
  "Trace",
  "TracedModule",
  "TracedModuleTestCase",
  "UnitTestSpec",
  "compile_module",
  "compile_tf_module",
  "compile_tf_signature_def_saved_model",
  "get_target_backends",
  "known_failure",
  "set_random_seed",
  "tf_function_unit_test",
  "unit_test_specs_from_args",
  "unit_test_specs_from_signatures",
]
