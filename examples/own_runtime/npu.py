"""A runtime of one's own. It has a module to itself, since a worker process imports it."""

from pyiree_tf_support import module_utils


class Npu(module_utils.Runtime):
  """Runs a .tflite on a camera's NPU. LiteRT's reference kernels stand in for the device.

  Args:
    channel_order: The order in which the driver hands the colours to the model: "rgb" or "bgr".
  """

  def __init__(self, channel_order):
    self.channel_order = channel_order  # Keep only plain options here. The worker gets a copy.

  def load(self, path):
    # Import your SDK and open the device here, so that a crash ends only the worker.
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    return Interpreter(model_path=path, experimental_op_resolver_type=OpResolverType.BUILTIN_REF)

  def call(self, loaded, function, inputs):
    # The arrays have the file's own names and types, so here they are int8.
    image = inputs["image"]
    if self.channel_order == "bgr":
      image = image[..., ::-1]
    return loaded.get_signature_runner(function)(image=image)

  def version(self):
    return f"example NPU 1.0, {self.channel_order}"


# The two ways to set the driver up. A class that takes no arguments needs no such line.
rgb = Npu("rgb")
bgr = Npu("bgr")
