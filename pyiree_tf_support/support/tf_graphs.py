"""Finding one's way in a TensorFlow graph."""

import tensorflow as tf


def before_identities(tensor: tf.Tensor) -> tf.Tensor:
  """Returns the tensor that a chain of `Identity` ops passes on, or else the tensor itself."""
  while tensor.op.type == "Identity":
    tensor = tensor.op.inputs[0]
  return tensor
