"""Finding compiler bugs with random programs, and the release that brought each."""
