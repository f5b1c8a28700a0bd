"""Reproducers: folders that show a fault to someone who does not have this library."""
