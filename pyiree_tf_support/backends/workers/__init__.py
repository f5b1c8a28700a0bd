"""Child processes that contain crashes and hangs."""
