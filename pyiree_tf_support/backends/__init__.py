"""Compiling a model for each backend and running it there."""
