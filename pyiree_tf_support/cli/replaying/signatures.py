"""What a compiled file takes and returns. This runs in a worker: a damaged file can crash it.

A signature is a dict of `inputs` and `outputs`, each a list of `(name, dtype, shape)`. A name is
None where the position counts, a dtype where it is not known, and a size where it is dynamic.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes, text

Tensor = tuple[str | None, str | None, list[int | None]]
Signatures = dict[str, dict[str, list[Tensor]]]

_DTYPE_BY_MLIR_TYPE = {mlir: name for name, mlir in text._MLIR_TYPES.items()}


class IreeFile:
  @staticmethod
  def probe(path: str) -> Signatures:
    from iree import runtime as rt

    with open(path, "rb") as file:
      module = rt.VmModule.copy_buffer(rt.VmInstance(), file.read())
    signatures: Signatures = {}
    for name in module.function_names:
      declaration = module.lookup_function(name).reflection.get("iree.abi.declaration", "")
      inputs, arrow, outputs = declaration.partition(") -> (")
      if arrow and declaration.startswith("sync"):
        signatures[name] = {"inputs": _tensors(inputs), "outputs": _tensors(outputs)}
    return signatures


def _tensors(declared: str) -> list[Tensor]:
  return [
    (
      None,
      _DTYPE_BY_MLIR_TYPE.get(kind),
      [None if n == "?" else int(n) for n in sizes.split("x")[:-1]],
    )
    for sizes, kind in re.findall(r"%\w+: tensor<((?:[\d?]+x)*)(\w+(?:<\w+>)?)", declared)
  ]


class LiteRtFile:
  """A model from any converter, whose tensors are found by the names that it gave them.

  Args:
    names: The names of each function's `inputs` and `outputs`, in the order of a call's values.
  """

  def __init__(self, path: str, delegates: bool, names: Mapping[str, Any]) -> None:
    from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime

    self._interpreter = LiteRtRuntime(path, delegates, {})._interpreter
    self._runners = {name: self._interpreter.get_signature_runner(name) for name in names}
    self._names = names

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    names = self._names[function]
    results = self._runners[function](**dict(zip(names["inputs"], inputs, strict=True)))
    outputs = [np.asarray(results[name]) for name in names["outputs"]]
    return [dtypes.as_bytes(o) if dtypes.is_string(o.dtype) else o for o in outputs]

  @classmethod
  def probe(cls, path: str) -> Signatures:
    interpreter = cls(path, False, {})._interpreter
    runners = {n: interpreter.get_signature_runner(n) for n in interpreter.get_signature_list()}
    return {
      name: {
        "inputs": _described(runner.get_input_details()),
        # A function with no results is converted with a dummy.
        "outputs": [o for o in _described(runner.get_output_details()) if o[0] != "nothing"],
      }
      for name, runner in runners.items()
    }


def _described(details: Mapping[str, Any]) -> list[Tensor]:
  return [
    (
      name,
      dtypes.dtype_name(np.dtype(tensor["dtype"])),
      [None if size < 0 else int(size) for size in tensor["shape_signature"]],
    )
    for name, tensor in details.items()
  ]
