"""The front ends and helpers of older releases of the predecessor, on the same engine."""
