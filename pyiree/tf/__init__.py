"""The parent of `pyiree.tf.support`."""
