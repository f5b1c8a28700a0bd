"""A `Runtime` inside a worker, called by position as the rest of the library calls a file."""

import pickle
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.values import dtypes


class RuntimeHost:
  """One load of a file on a runtime.

  Args:
    output_dtypes: For each function, an entry for each of its outputs.
    layouts: For a function whose values have names of their own: that `function`, and the names of
      its `inputs` and `outputs`. Any other has `input_0`, `output_0` and so on.
  """

  def __init__(
    self,
    path: str,
    pickled_runtime: bytes,
    output_dtypes: Mapping[str, Sequence[str | None]],
    layouts: Mapping[str, Mapping[str, Any]],
  ) -> None:
    self._runtime = pickle.loads(pickled_runtime)
    self._loaded = self._runtime.load(path)
    self._output_dtypes = output_dtypes
    self._layouts = layouts

  @staticmethod
  def ask_runtime(pickled_runtime: bytes, name: str) -> str | None:
    """Returns the runtime's own `version` or `unavailable_reason`, as they are in this Python."""
    return getattr(pickle.loads(pickled_runtime), name)()

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Calls the runtime with the inputs by name, and returns its outputs by position."""
    layout = self._layouts.get(function) or {
      "function": function,
      "inputs": [f"input_{i}" for i in range(len(inputs))],
      "outputs": [f"output_{i}" for i in range(len(self._output_dtypes[function]))],
    }
    # Both ways go by copy, since a runtime may write to its inputs and reuse its outputs' memory.
    copies = [np.array(array, order="C") for array in inputs]
    named = dict(zip(layout["inputs"], copies, strict=True))
    results = self._runtime.call(self._loaded, layout["function"], named)
    self._check(results, layout["outputs"])
    outputs = [np.array(results[name]) for name in layout["outputs"]]
    return [dtypes.as_bytes(each) if dtypes.is_string(each.dtype) else each for each in outputs]

  def _check(self, results: object, names: Sequence[str]) -> None:
    """Raises unless the runtime has returned a mapping that has all of these output names."""
    if not isinstance(results, Mapping):
      given = f"a {type(results).__name__}"
    elif any(name not in results for name in names):
      given = f"only {list(results)}"
    else:
      return
    runtime = type(self._runtime).__name__
    raise TypeError(f"{runtime}.call must return a dict with {list(names)}, and gave {given}")
