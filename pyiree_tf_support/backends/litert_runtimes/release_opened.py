"""A `.tflite` that is opened for examination, and whose ops run on another release.

The worker that examines a file has our own LiteRT and numpy, so it cannot import that release. It
starts a worker of its own for it.
"""

import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.litert.opened import OpenedTflite
from pyiree_tf_support.backends.litert_runtimes import releases
from pyiree_tf_support.support.errors import Stage

# In seconds. This is no deadline: the diagnosis has its own, at which both workers are ended.
_A_DAY = 86_400.0


class InterpreterOfRelease:
  """Stands for a `LiteRtRuntime` in a release's worker, and takes that class's arguments."""

  def __init__(self, path: str, **options: Any) -> None:
    self._worker = releases.on_release(options["release"]).choose_worker().start()
    self._key = uuid.uuid4().int
    weakref.finalize(self, self._worker.released.append, self._key)
    self._request("load", path, options)

  def places(self, function: str, input_count: int) -> tuple[int, list[int], list[int]]:
    return self._request("method", "places", (function, input_count))

  def tensors(
    self, function: str, inputs: Sequence[np.ndarray], indices: Sequence[int]
  ) -> list[np.ndarray]:
    return self._request("method", "tensors", (function, inputs, indices))

  def call(self, function: str, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
    return self._request("method", "call", (function, inputs))

  def _request(self, action: str, *arguments: object) -> Any:
    return self._worker.request(action, self._key, *arguments, timeout=_A_DAY, stage=Stage.RUN)


class OpenedOnRelease(OpenedTflite):
  """The `OpenedFile` for a release. What each op should give is still worked out by our LiteRT."""

  def __init__(self, path: str, runtime: str, options: Mapping[str, Any], **function: Any) -> None:
    super().__init__(path, f"{__name__}:{InterpreterOfRelease.__name__}", options, **function)
