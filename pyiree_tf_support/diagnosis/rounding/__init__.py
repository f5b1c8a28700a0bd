"""How far rounding can move a result."""
