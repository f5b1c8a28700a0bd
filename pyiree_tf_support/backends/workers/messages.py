"""What a worker and the process that started it say to each other."""

import dataclasses
from typing import Any, NamedTuple

from pyiree_tf_support.support.errors import Failure

# The first request, which has the worker import its runtime.
START = "start"
# A request that holds others. It is answered at once, and then each of them is.
AHEAD = "ahead"
# The far side of a command writes this first. Whatever came before it was a banner or a print.
GREETING = b"\0pyiree_tf_support worker\0"
# The far side sends an empty print this often, which tells a slow call from a link that is dead.
SECONDS_BETWEEN_HEARTBEATS = 1.0


class WorkerRequest(NamedTuple):
  """A call of one method of `serve.Server`. It travels as a plain tuple, which pickles faster.

  Attributes:
    released: The keys of loaded programs that the worker may now drop.
  """

  action: str
  arguments: tuple[Any, ...] = ()
  released: tuple[int, ...] = ()


class WorkerAnswer(NamedTuple):
  """What became of a request. It too travels as a plain tuple.

  Attributes:
    value: What the method returned.
    failure: What it raised, if it did.
    has_own_stage: The failure's stage is right. Otherwise only the sender knows the stage.
    exit_code: The request killed a supervised worker, which has been replaced.
  """

  value: Any = None
  failure: Failure | None = None
  has_own_stage: bool = False
  exit_code: int | None = None


@dataclasses.dataclass(frozen=True)
class FarSideSetup:
  """The first message to the far side of a command: which worker to start."""

  runtime: str
  environment: dict[str, str]


@dataclasses.dataclass(frozen=True)
class WorkerPrinted:
  """From the far side of a command: the next piece of the worker's stdout and stderr."""

  output: bytes


@dataclasses.dataclass(frozen=True)
class WorkerEnded:
  """From the far side of a command: the worker's exit code, or minus the signal that ended it."""

  exit_code: int
