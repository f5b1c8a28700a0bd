"""Dumping each op that TensorFlow runs, and reading the dump."""
