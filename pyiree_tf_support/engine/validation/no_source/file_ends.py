"""A compiled file's function in the terms of a method, so that other files can be matched to it."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS
from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.backends.prebuilt.compiled_file import CompiledFile
from pyiree_tf_support.backends.prebuilt.matching import NameOrPosition
from pyiree_tf_support.backends.runtimes.file_reader import DeclaredFunction, Tensor
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation.specs import Interface, MethodSpecs, OutputSpec, Sizes
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError

# What stands for the one graph of a `.tflite` that has no signatures.
_NO_SIGNATURE = "main"
# The orders that a file with no names may have its values in.
_ORDERS = ("signature", "function", matching.OWN_ORDER)

# The `inputs` or the `outputs` of an interface.
InterfaceSide = dict[str, Any]


class MethodEnds(NamedTuple):
  """What a method takes and gives, and what a file may call those."""

  specs: MethodSpecs
  interface: Interface

  @property
  def output_names(self) -> Sequence[str]:
    return self.interface["outputs"]["names"][0]


def choose_method(file: CompiledFile, file_name: str, asked: str | None) -> str:
  """Checks the name of a file's function. With none, returns that of the only or the usual one."""
  functions = matching.users_functions(file.functions)
  mapped = file.names.functions
  if asked is None and len(mapped) == 1:
    asked = next(iter(mapped))
  if asked is not None:
    if mapped.get(asked, asked) not in functions:
      raise UsageError(
        f"{file_name} has no function {mapped.get(asked, asked)}. Choose from: "
        f"{', '.join(functions)}."
      ).fixed_by(corrections.respelt(asked, corrections.nearest(asked, functions), "method"))
    return asked
  if "serving_default" in functions:
    return "serving_default"
  if len(functions) != 1:
    choices = " or ".join(functions) or "none, so compile it again"
    raise UsageError(f"Say which function of {file_name} the samples are for: --method {choices}")
  return functions[0]


def of_file(file: CompiledFile, file_name: str, method: str) -> MethodEnds:
  """Returns the ends of the function that `choose_method` has named. Quantised ones are floats."""
  name = file.names.functions.get(method, method)
  function = file.functions[name]
  inputs = _in_order_of_number(function.inputs)
  outputs = _in_order_of_number(function.outputs)
  has_signature = name != _NO_SIGNATURE
  interface: Interface = {
    "functions": [method],
    "others": other_functions(file, [name, method]),
    "inputs": _side(inputs, "input", function, file.names.inputs),
    "outputs": _side(outputs, "output", function, file.names.outputs),
  }
  if has_signature and outputs and outputs[0].name:
    interface["outputs"]["names"].append(_without_a_signature([str(t.name) for t in outputs]))
  opens_batch = all(t.shape and t.shape[0] == 1 for t in (*inputs, *outputs))
  wanted = []
  for position, tensor in enumerate(inputs):
    names = dict.fromkeys(naming[position] for naming in interface["inputs"]["names"][:2])
    wanted.append(Wanted(list(names), real_dtype(tensor), _sizes(tensor, opens_batch)))
  specs = MethodSpecs(
    method,
    wanted,
    [OutputSpec(str(real_dtype(tensor)), _sizes(tensor, opens_batch)) for tensor in outputs],
    own_name=file_name,
    # A signature's inputs come in an order of the converter's own.
    has_order=len(inputs) <= 1 or not has_signature or not inputs[0].name or _are_numbered(inputs),
    goes_by_shape=True,
  )
  return MethodEnds(specs, interface)


def other_functions(file: CompiledFile, used: Sequence[str]) -> list[str]:
  """Returns a file's functions but these. Keras exports one function under several names."""
  if set(used) & set(KERAS_EXPORTS):
    used = [*used, *KERAS_EXPORTS]
  return [name for name in matching.users_functions(file.functions) if name not in used]


def real_dtype(tensor: Tensor) -> str | None:
  return "float32" if tensor.scale else tensor.dtype


def counted_side(count: int, stem: str, orders: Sequence[str]) -> InterfaceSide:
  """Returns the side of an interface for values that have positions and no names.

  Args:
    stem: `input` or `output`.
    orders: Those of `_ORDERS` that these values are known to be in.
  """
  numbers = range(count)
  counted = [f"{stem}_{number}" for number in numbers]
  shown = ["output"] if counted == ["output_0"] else counted
  by_converters = [[f"args_{number}" for number in numbers], _identities(numbers)]
  known = {order: list(numbers) if order in orders else None for order in _ORDERS}
  return {"names": [shown, counted, *by_converters], "has_names": False, **known}


def named_side(names: Sequence[str]) -> InterfaceSide:
  """Returns the side of an interface for values with names. Only numbers give them an order."""
  plain = [matching.undecorated(name) or name for name in names]
  order = matching.in_order_of_number(plain)
  return {
    "names": [list(names), plain],
    "signature": None,
    "function": order,
    matching.OWN_ORDER: order,
  }


def _side(
  tensors: Sequence[Tensor],
  stem: str,
  function: DeclaredFunction,
  given: Mapping[NameOrPosition, NameOrPosition],
) -> InterfaceSide:
  """Returns the side of an interface for a file's tensors, with any names that the user gave."""
  if tensors and tensors[0].name:
    side = named_side([str(tensor.name) for tensor in tensors])
  elif function.order == "signature":
    side = counted_side(len(tensors), stem, ["signature"])
  else:
    side = counted_side(len(tensors), stem, ["function", matching.OWN_ORDER])
  namings = side["names"]
  shown = ["output"] if stem == "output" and len(tensors) == 1 else list(namings[0])
  for users_name, in_file in given.items():
    position = matching.position_of(in_file, namings)
    if position is not None and matching.position_of(users_name, namings) is None:
      shown[position] = str(users_name)
  if shown != namings[0]:
    namings.insert(0, shown)
  return side


def _without_a_signature(names: Sequence[str]) -> list[str]:
  """Returns what a file with no signatures would call these outputs of a signature."""
  return _identities([sorted(names).index(name) for name in names])


def _identities(ranks: Sequence[int]) -> list[str]:
  return [f"Identity_{rank}" if rank else "Identity" for rank in ranks]


def _numbered_order(tensors: Sequence[Tensor]) -> list[int] | None:
  return matching.in_order_of_number([matching.undecorated(tensor.name) for tensor in tensors])


def _are_numbered(tensors: Sequence[Tensor]) -> bool:
  return _numbered_order(tensors) is not None


def _in_order_of_number(tensors: Sequence[Tensor]) -> list[Tensor]:
  return [tensors[place] for place in _numbered_order(tensors) or range(len(tensors))]


def _sizes(tensor: Tensor, opens_batch: bool) -> Sizes:
  """A file that takes one sample is said to take any number, and its worker calls it on each."""
  if tensor.shape is None:
    return None
  return [None, *tensor.shape[1:]] if opens_batch else list(tensor.shape)
