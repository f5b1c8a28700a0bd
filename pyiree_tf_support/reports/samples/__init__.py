"""A validation's worst samples as people would look at them, small enough to store and draw."""
