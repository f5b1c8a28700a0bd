"""Running recorded calls on compiled programs, with only numpy and the runtime."""
