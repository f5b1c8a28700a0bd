"""Explaining a failure: rounding or fault, which op, and a reproducer."""
