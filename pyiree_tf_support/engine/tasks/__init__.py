"""Judging outputs by what they are for, such as detection, and not element by element."""
