"""IREE: two import routes, the compiler and the runtime."""
