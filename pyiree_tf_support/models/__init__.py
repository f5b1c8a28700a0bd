"""A user's model as flat graphs that any backend can take."""
