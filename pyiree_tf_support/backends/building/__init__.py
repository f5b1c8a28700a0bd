"""Compile steps: run once, in parallel where they can be, and kept on disk."""
