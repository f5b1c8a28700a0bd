"""A user's `Runtime` made to show the tensors inside a file, as a worker uses it.

It is given a copy of the file in which those tensors are results, which any runtime can run.
"""

import pickle
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.runtime import LiteRtRuntime
from pyiree_tf_support.backends.litert_runtimes.compiled_model import with_results


class UsersKernels(LiteRtRuntime):
  """A file whose `tensors` come from a user's runtime. It has the options of `RuntimeHost`.

  Args:
    import_path: The caller's `sys.path`. Its worker is shared, and may have been started before
      the runtime's folder was added to that.
  """

  def __init__(
    self, path: str, pickled_runtime: bytes, import_path: Sequence[str], **options: Any
  ) -> None:
    sys.path[:0] = [folder for folder in import_path if folder not in sys.path]
    super().__init__(path, delegates=False, **options)
    self._file = flatbuffer.shared(path)
    self._runtime = pickle.loads(pickled_runtime)
    self._copies: dict[tuple[int, ...], _CopyWithResults] = {}  # By subgraph and tensors.

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    """Makes a call on that runtime. What cannot be a result is given by the interpreter."""
    subgraph, takes, _ = self.places(function, len(inputs))
    wanted = [*takes, *indices]
    found = dict(zip(wanted, super().tensors(function, inputs, wanted), strict=True))
    key = (subgraph, *indices)
    if key not in self._copies:
      content = flatbuffer.packed(with_results(self._file, subgraph, indices))
      self._copies[key] = _CopyWithResults(content, self._runtime)
    found |= self._copies[key].results(self._layout(function, len(inputs))["function"], found)
    return [found[index] for index in indices]


class _CopyWithResults(LiteRtRuntime):
  """Such a copy, loaded on the user's runtime. The interpreter only tells its values' names."""

  def __init__(self, content: bytes, runtime: Any) -> None:
    # The runtime may read the file at any time, so it lasts as long as this object does.
    self._copy = tempfile.NamedTemporaryFile(suffix=".tflite")  # noqa: SIM115
    self._copy.write(content)
    self._copy.flush()
    super().__init__(self._copy.name, delegates=False, output_dtypes={})
    self._runtime = runtime
    self._loaded = runtime.load(self._copy.name)

  def results(self, function: str, tensors: Mapping[int, np.ndarray]) -> dict[int, np.ndarray]:
    """Makes a call with its inputs among `tensors`, and returns its results by their indices."""
    _, takes, returns = self._signature(function)
    inputs = {name: np.array(tensors[each["index"]]) for name, each in takes.items()}
    results = self._runtime.call(self._loaded, function, inputs)
    found = {}
    for name, each in returns.items():
      found[each["index"]] = np.array(results[name])
      if found[each["index"]].dtype != each["dtype"]:  # That would look like a wrong kernel.
        raise NotImplementedError(f"the runtime gives {name} in another type than the file's")
    return found
