"""Compiling for, and replaying on, a machine with no TensorFlow."""
