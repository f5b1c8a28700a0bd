"""Turning a model file and input options into something that the engine can run."""
