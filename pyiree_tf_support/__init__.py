"""Checks that a compiled TensorFlow model gives TensorFlow's answers.

The public modules are `tf_test_utils`, `tf_utils`, `module_utils` and `trace_utils`, and
`file_test_utils` for compiled files where there is no TensorFlow.
"""

__version__ = "0.1.0"
