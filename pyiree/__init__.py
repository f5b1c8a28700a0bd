"""The import paths of the predecessor. Each module here is one of `pyiree_tf_support`."""
