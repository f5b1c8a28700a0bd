"""Reaching an `Examiner` in its worker, within the diagnosis's time."""

import functools
import uuid
import weakref
from typing import TYPE_CHECKING, Any, cast

from pyiree_tf_support.backends.opened_file import FileCalls
from pyiree_tf_support.backends.workers.worker import Worker, worker_for
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.support.errors import BackendError, Stage

if TYPE_CHECKING:
  from pyiree_tf_support.diagnosis.quantization.examiner import Examiner

_EXAMINER = "pyiree_tf_support.diagnosis.quantization.examiner:Examiner"


def start() -> Worker:
  """Starts the worker without waiting for it."""
  return worker_for(_EXAMINER, None)


def examiner_of(made: FileCalls, budget: Budget) -> "Examiner":
  return cast("Examiner", _Proxy(made, budget))


class _Proxy:
  def __init__(self, made: FileCalls, budget: Budget) -> None:
    self._worker, self._budget, self._key = start(), budget, uuid.uuid4().int
    weakref.finalize(self, self._worker.released.append, self._key)
    program = made.program
    options = {"opener": program.file_format.opener, "runtime": program.runtime}
    options |= {"options": program.options, "function": made.function}
    self._request("load", program.file, options | {"inputs": made.inputs, "outputs": made.outputs})

  def __getattr__(self, name: str) -> Any:
    return functools.partial(self._method, name)

  def _method(self, name: str, *arguments: Any) -> Any:
    return self._request("method", name, arguments)

  def _request(self, action: str, *arguments: Any) -> Any:
    self._budget.check()
    seconds = self._budget.remaining
    try:
      return self._worker.request(action, self._key, *arguments, timeout=seconds, stage=Stage.RUN)
    except BackendError as error:
      self._budget.check()
      summary = error.failure.summary
      reason = summary.removeprefix("NotImplementedError: ")
      cause = reason if reason != summary else f"its ops cannot be run one by one ({summary})"
      raise Undecided(f"{cause}, so it cannot be examined") from None
