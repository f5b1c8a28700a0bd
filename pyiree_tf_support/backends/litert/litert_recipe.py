"""The steps to a result on LiteRT, as a user would write them in a bug report."""

_FROM_A_MODULE = """
from ai_edge_litert.interpreter import Interpreter, OpResolverType

tf.saved_model.save(module, "saved", signatures=f)
content = tf.lite.TFLiteConverter.from_saved_model("saved").convert()
lite = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.{resolver})
results = lite.get_signature_runner()(**{{f"x{{i}}": array for i, array in enumerate(inputs)}})
got = [results[f"output_{{i}}"] for i in range(len(results))]
"""
_FROM_A_FILE = """
from ai_edge_litert.interpreter import Interpreter, OpResolverType

lite = Interpreter(model_content=content, experimental_op_resolver_type=OpResolverType.{resolver})
for details, array in zip(lite.get_input_details(), inputs, strict=True):
  lite.resize_tensor_input(details["index"], array.shape)
lite.allocate_tensors()
for details, array in zip(lite.get_input_details(), inputs, strict=True):
  lite.set_tensor(details["index"], array)
lite.invoke()
got = [lite.get_tensor(details["index"]) for details in lite.get_output_details()]
"""


def for_a_module(delegates: bool) -> str:
  """Returns Python that converts `module.f`, and sets `got` to its results for `inputs`."""
  return _FROM_A_MODULE.format(resolver=_resolver(delegates))


def for_a_file(delegates: bool) -> str:
  """Returns Python that sets `got` to what the file `content` gives for `inputs`."""
  return _FROM_A_FILE.format(resolver=_resolver(delegates))


def _resolver(delegates: bool) -> str:
  return "AUTO" if delegates else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"


def for_a_compiled_model(options: str) -> str:
  """Returns a script that runs a file on `CompiledModel`, given the code of its `Options`."""
  return f"""
from ai_edge_litert.compiled_model import CompiledModel
from ai_edge_litert.options import CpuOptions, HardwareAccelerator, Options

options = {options}
model = CompiledModel.from_buffer(content, options=options)
for position, array in enumerate(inputs):
  model.resize_input_tensor(position, array.shape, strict=False)
takes, returns = model.create_input_buffers(0), model.create_output_buffers(0)
for buffer, array in zip(takes, inputs, strict=True):
  buffer.write(array)
model.run_by_index(0, takes, returns)
got = []
for buffer in returns:
  details = buffer.get_tensor_details()
  values = buffer.read(int(np.prod(details["shape"])), details["dtype"])
  got.append(values.reshape(details["shape"]))
"""
