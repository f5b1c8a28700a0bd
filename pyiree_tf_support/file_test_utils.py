"""Validating compiled files against another file, recorded outputs, a function or labels.

Importing this loads no TensorFlow, and nor does anything in it unless it is given a model.
"""

from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.datasets.folders import ImageFolder
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.testing.known_failures import known_failure
from pyiree_tf_support.testing.validation_case import ValidationTestCase, validate

__all__ = [
  "ImageFolder",
  "Outcome",
  "PrebuiltBackend",
  "Report",
  "ValidationTestCase",
  "known_failure",
  "validate",
]
