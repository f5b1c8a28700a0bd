"""Calls and traces: recording, comparing and storing them."""
