"""Tests that are generated from decorated functions."""
