"""The command `pyiree-tf`. Only `check` and `bundle` load TensorFlow."""
