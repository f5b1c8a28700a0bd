"""The way in for a command or a test that names files: it chooses the kind of reference."""
