"""TensorFlow itself: as a graph, op by op, and through XLA."""
