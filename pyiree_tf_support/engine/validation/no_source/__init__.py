"""Validating compiled files with no TensorFlow: against a file, outputs, a function or labels.

`files_validation.py` puts the parts together. Where the reference does not say what the inputs are,
the first file does, and is called the *lead*.
"""
