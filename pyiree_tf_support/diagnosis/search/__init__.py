"""Looking for the op, or the smallest program, that shows a fault."""
