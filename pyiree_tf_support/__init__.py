"""Checks that a compiled TensorFlow model gives TensorFlow's answers.

The public modules are `tf_test_utils`, `tf_utils`, `module_utils` and `trace_utils`.
"""

__version__ = "0.1.0"
