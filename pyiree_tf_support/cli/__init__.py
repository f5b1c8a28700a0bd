"""The command `pyiree-tf`. Only `check`, `validate` and `bundle` load TensorFlow."""
