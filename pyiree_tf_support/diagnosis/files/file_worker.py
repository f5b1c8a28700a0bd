"""Reaching a file in the worker that parses it, within the diagnosis's time."""

import functools
import uuid
import weakref
from collections.abc import Callable
from typing import Any, cast

from pyiree_tf_support.backends.core.opened_file import FileReader
from pyiree_tf_support.backends.runtimes.runtime import RuntimeProgram
from pyiree_tf_support.backends.workers import far_object, parsing_worker
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import Worker
from pyiree_tf_support.diagnosis.budget import Budget, Undecided, Unfinished
from pyiree_tf_support.support.errors import BackendError, Failure, LinkFailure, Stage, Status

# A worker's failure begins with the type of the exception that it raised.
_OUT_OF_MEMORY = "MemoryError"
_NOT_READABLE = "NotImplementedError: "


def start() -> Worker:
  """Starts the worker without waiting for it."""
  return parsing_worker.start()


def reader_of(program: RuntimeProgram, budget: Budget) -> FileReader:
  """Returns the reader of a program's file, which stays in the worker."""
  maker = f"{program.opener}.reader"
  return cast(FileReader, FileInWorker(maker, program, budget))


class FileInWorker:
  """Stands for an object that the worker makes of a file, and passes each method's call on to it.

  A call raises `Undecided`, or `Unfinished` if the worker dies or the time runs out.

  Args:
    maker: A `module:name`. It is given the file's path, `runtime`, `options` and the `arguments`.
  """

  def __init__(
    self, maker: str, program: WorkerProgram, budget: Budget, **arguments: object
  ) -> None:
    self._worker = start()
    self._budget = budget
    self._key = uuid.uuid4().int
    # Once this stand-in is collected, the worker may drop the real object.
    weakref.finalize(self, self._worker.released.append, self._key)
    runtime, options = far_object.class_and_options(program)
    arguments |= {"maker": maker, "runtime": runtime, "options": options}
    self._request("load", program.file, arguments)

  def __getattr__(self, name: str) -> Callable[..., Any]:
    return functools.partial(self._call, name)

  def _call(self, name: str, *arguments: object) -> Any:
    return self._request("method", name, arguments)

  def _request(self, action: str, *arguments: object) -> Any:
    """Asks the worker to `load` the object, or to call a `method` of it, and waits for that."""
    self._budget.check()
    seconds = self._budget.remaining
    try:
      return self._worker.request(action, self._key, *arguments, timeout=seconds, stage=Stage.RUN)
    except BackendError as error:
      self._budget.check()  # If the time has run out, that is the cause to report.
      raise _error_for(error.failure) from None


def _error_for(failure: Failure) -> Undecided:
  """Returns the error that tells the user what a failure of the worker means."""
  summary = failure.summary
  if isinstance(failure, LinkFailure):
    return Unfinished(f"the examination could not go on, since {summary}")
  if failure.status == Status.TIMEOUT:
    return Unfinished("the examination gave no answer in time (--diagnosis_timeout)")
  if failure.status == Status.CRASH or summary.startswith(_OUT_OF_MEMORY):
    return Unfinished(f"the examination crashed ({summary})")
  if summary.startswith(_NOT_READABLE):
    return Undecided(f"{summary.removeprefix(_NOT_READABLE)}, so it cannot be examined")
  return Undecided(f"its ops cannot be run one by one ({summary}), so it cannot be examined")
