"""A user's inputs, from files."""
