"""Inputs and samples, from files and from iterables."""
