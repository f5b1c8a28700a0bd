"""The ways in which a backend, a call or a command can fail."""

import dataclasses
import enum
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # A worker on another machine imports this file, and may have Python 3.9.
  from typing import Self

  from pyiree_tf_support.support.corrections import Correction

_MACHINE_TROUBLE = re.compile(
  "No space left|Disk quota exceeded|File too large|Cannot allocate memory|out of memory|bad_alloc"
  "|Too many open files|Permission denied|Read-only file system|No such file or directory"
  "|Input/output error|Resource temporarily unavailable"
)
# In characters. A judgement: room for a cause with its shapes, in about three lines of a terminal.
_LONGEST_SUMMARY = 300


class Status(enum.StrEnum):
  """What became of a backend in one comparison."""

  MATCH = "match"
  MISMATCH = "mismatch"
  UNSUPPORTED = "unsupported"
  ERROR = "error"
  CRASH = "crash"
  TIMEOUT = "timeout"
  SKIPPED = "skipped"
  INCONCLUSIVE = "inconclusive"


class Stage(enum.StrEnum):
  """The step at which a backend failed."""

  IMPORT = "import"
  COMPILE = "compile"
  RUN = "run"


@dataclasses.dataclass(frozen=True)
class Failure:
  """Why a call gave no result.

  Attributes:
    summary: The one line that matters.
    log: The file that holds the rest.
    bad_call: The arguments did not fit the method, so no backend is to blame.
    reached_program: False when tracing, compiling or loading failed, so the call never ran.
    setup_error: This library, the machine or the options are at fault. It says nothing about the
      backend, so it is never cached, and cannot be declared as a known failure.
  """

  status: Status
  stage: Stage
  summary: str
  log: str | None = None
  bad_call: bool = False
  reached_program: bool = True
  setup_error: bool = False

  def __str__(self) -> str:
    return f"{self.status} at {self.stage}: {self.details}"

  @property
  def is_rejection(self) -> bool:
    """Whether running the call raised an ordinary error, as for an index that is out of range.

    Two backends can agree on that, unlike on a crash, a timeout or a failure to compile.
    """
    return self.status == Status.ERROR and self.stage == Stage.RUN and not self.setup_error

  @property
  def details(self) -> str:
    """The summary, and where the log is."""
    return f"{self.summary} (log: {self.log})" if self.log else self.summary

  def to_dict(self) -> dict[str, Any]:
    return {**dataclasses.asdict(self), "status": str(self.status), "stage": str(self.stage)}

  @classmethod
  def from_dict(cls, fields: dict[str, Any]) -> "Failure":
    return cls(**{**fields, "status": Status(fields["status"]), "stage": Stage(fields["stage"])})

  @classmethod
  def of(cls, error: BaseException, stage: Stage = Stage.RUN) -> "Failure":
    """Classifies whatever a call raised."""
    if isinstance(error, BackendError):
      return error.failure
    if isinstance(error, CallError):
      return cls(Status.ERROR, Stage.RUN, str(error), bad_call=True)
    summary = summarize_exception(error)
    is_setup = isinstance(error, (OSError, MemoryError, ImportError)) or is_machine_trouble(summary)
    return cls(Status.ERROR, stage, summary, setup_error=is_setup)


class LinkFailure(Failure):
  """A worker behind a command could not be reached, or was cut off. It says nothing of the call."""

  @classmethod
  def at(cls, stage: Stage, summary: str) -> "LinkFailure":
    return cls(Status.ERROR, stage, summary, setup_error=True)


class BackendError(RuntimeError):
  """A backend refused a program, raised, crashed or ran out of time. See `.failure`."""

  def __init__(
    self, status: Status | str, stage: Stage | str, summary: str, log: str | None = None
  ) -> None:
    super().__init__(status, stage, summary, log)
    self.failure = Failure(Status(status), Stage(stage), summary, log)

  def __str__(self) -> str:
    return str(self.failure)

  @classmethod
  def of(cls, failure: Failure) -> "BackendError":
    """Returns the error that carries this very failure."""
    error = cls(failure.status, failure.stage, failure.summary, failure.log)
    error.failure = failure
    return error


def setup_error(stage: Stage, summary: str, log: str | None = None) -> BackendError:
  """Returns the error to raise when this library, the machine or the options are at fault."""
  return BackendError.of(Failure(Status.ERROR, stage, summary, log, setup_error=True))


def is_machine_trouble(message: str) -> bool:
  """Whether a tool's message is about memory, disks or permissions, and not about the program."""
  return bool(_MACHINE_TROUBLE.search(message))


class UsageError(ValueError):
  """The job cannot go on as it was asked for. The message is one line, with the cause and fix.

  Attributes:
    corrections: The changes to the request that together put it right, if those are known.
  """

  corrections: tuple["Correction", ...] = ()

  def fixed_by(self, *corrections: "Correction | None") -> "Self":
    """Returns this error with its corrections. None stands for one that is not known."""
    self.corrections = tuple(each for each in corrections if each)
    return self


class CallError(TypeError, ValueError):
  """A call's arguments do not fit the method's signature."""


def summarize_exception(error: BaseException) -> str:
  """Returns an exception's type and the line of its message that says what went wrong."""
  message = re.sub(r"\{\{function_node .*?\}\}", "", str(error))
  lines = [line.strip() for line in message.splitlines() if line.strip()]
  kind = type(error).__name__
  causes = _lines_with_the_cause(lines, kind)
  return f"{kind}: {shorten(causes[0])}" if causes else kind


def _lines_with_the_cause(lines: list[str], kind: str) -> list[str]:
  """Returns the lines of an exception's message that state the cause, the best one first.

  TensorFlow puts a stack first, and the cause last or just before the node's name.

  Args:
    kind: The name of the exception's class.
  """
  if not lines:
    return []
  if lines[0].startswith("in user code"):
    prefix = f"{kind}: "
    raised = [line.removeprefix(prefix) for line in lines if line.startswith(prefix)]
    return raised or lines[-1:]
  if lines[0].startswith("Graph execution error"):
    without_nodes = [line for line in lines if not line.startswith(("[[", "[Op:"))]
    return without_nodes[-1:]
  return lines


def shorten(line: str, limit: int = _LONGEST_SUMMARY) -> str:
  """Cuts a line to at most `limit` characters, with dots to show that it was cut."""
  if len(line) <= limit:
    return line
  return line[: limit - len("...")] + "..."
