"""Launchers: the ways to start a worker."""

import abc
import dataclasses
import os
import shlex
import socket
import sys
from collections.abc import Mapping, Sequence

from pyiree_tf_support.backends.workers import sent_code
from pyiree_tf_support.backends.workers.child import Child
from pyiree_tf_support.backends.workers.links import RelayedLink, WorkerLink, new_log
from pyiree_tf_support.backends.workers.pipes import PipeStream
from pyiree_tf_support.backends.workers.spares import SpareWorkers
from pyiree_tf_support.support.errors import BackendError, LinkFailure, Stage, UsageError
from pyiree_tf_support.support.run import RUN

_WORKER_ENVIRONMENT = {
  "OPENBLAS_NUM_THREADS": "1",
  "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # Or TensorFlow takes the memory of the other workers.
}

# A command that starts a Python: its words, one string of them as a shell takes it, or a path.
PythonCommand = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]


class Launcher(abc.ABC):
  """A way to start a worker. Launchers are hashable, and only equal ones share their workers.

  Attributes:
    shares_files: Its workers can open our paths. Otherwise each file is sent over the stream.
  """

  shares_files = False

  @abc.abstractmethod
  def launch(self, runtime: str, environment: Mapping[str, str]) -> WorkerLink:
    """Starts a worker for `"module:Class"`, with these extra variables, and does not wait."""


@dataclasses.dataclass(frozen=True)
class LocalLauncher(Launcher):
  """Starts a worker in this Python, with our files and our import path. It is the fast way."""

  shares_files = True

  def launch(self, runtime: str, environment: Mapping[str, str]) -> WorkerLink:
    variables = local_variables(environment)
    return RUN.part(SpareWorkers).take(runtime, variables) or start_locally(variables, runtime)

  def start_spares(self, count: int) -> None:
    """Starts workers that load Python and numpy while this process goes on, for later launches."""
    variables = local_variables({})
    for _ in range(count):
      RUN.part(SpareWorkers).add(start_locally(variables), variables)


def local_variables(extra: Mapping[str, str]) -> dict[str, str]:
  """Returns the whole environment of a local worker that starts now."""
  return {
    **os.environ,
    # The worker must find whatever this process can import, wherever it was started.
    "PYTHONPATH": os.pathsep.join(os.path.abspath(path) for path in sys.path),
    "PYTHONSAFEPATH": "1",
    **_WORKER_ENVIRONMENT,
    **extra,
  }


def start_locally(
  variables: Mapping[str, str],
  runtime: str | None = None,
  options: Sequence[str] = ("-m", f"{__package__}.serve"),
) -> WorkerLink:
  """Starts a worker as our own child. `options` are those by which Python runs `serve.py`."""
  log = new_log()
  ours, theirs = socket.socketpair()
  with theirs:
    command = [sys.executable, *options, str(theirs.fileno())]
    if runtime:
      command.append(runtime)
    child = Child(command, log, pass_fds=[theirs.fileno()], env=variables)
  return WorkerLink(child, ours, log)


@dataclasses.dataclass(frozen=True)
class CommandLauncher(Launcher):
  """Starts a worker by a command, and shares nothing with it but the command's stdin and stdout.

  Args:
    command: The words that run a Python, such as `["ssh", "board", "python3"]`. That Python needs
      numpy and the runtime, and is sent this package. Its answers are pickles, so it must be
      trusted.
    users_module: A module that is sent too, with those beside it that it imports.
    variables, folder: The command's environment and working folder, if not this process's.
  """

  command: Sequence[str] = dataclasses.field(repr=False)  # It may hold a password.
  users_module: str | None = None
  variables: Mapping[str, str] | None = dataclasses.field(default=None, repr=False, compare=False)
  folder: str | None = dataclasses.field(default=None, compare=False)

  @classmethod
  def of(cls, python: PythonCommand) -> "CommandLauncher":
    """Takes a command in any form that a user may give it. No shell is run here."""
    if isinstance(python, os.PathLike):
      python = [python]
    elif isinstance(python, str):
      try:
        python = [python] if os.path.isfile(python) else shlex.split(python)
      except ValueError:
        raise UsageError("The command of --python has a quote that is not closed.") from None
    words = [os.fspath(word) for word in python]
    if not words:
      raise UsageError('--python is empty. Give a command, such as "ssh pi@board python3".')
    return cls([os.path.expanduser(words[0]), *words[1:]])

  def __post_init__(self) -> None:
    if isinstance(self.command, str) or not self.command:
      raise UsageError(
        "A launcher's command is a list of words, such as ['ssh', 'board', 'python3'], "
        f"not {self.command!r}."
      )
    words = tuple(os.fspath(word) for word in self.command)
    object.__setattr__(self, "command", words)  # A list could not be hashed.

  def launch(self, runtime: str, environment: Mapping[str, str]) -> WorkerLink:
    # ssh hands these words to a shell. So they are fixed, and all else goes over the stream.
    command = [*self.command, *sent_code.PYTHON_OPTIONS]
    program = command[0]
    code = sent_code.modules(self.users_module)
    log = new_log()
    its_stdin, our_output = os.pipe()
    our_input, its_stdout = os.pipe()
    stream = PipeStream(our_input, our_output)
    try:
      child = Child(
        command, log, env=self.variables, stdin=its_stdin, stdout=its_stdout, cwd=self.folder
      )
    except OSError as error:
      stream.close()
      log.close()
      failure = LinkFailure.at(Stage.RUN, f"cannot run {program}: {error.strerror}")
      raise BackendError.of(failure) from None
    finally:
      os.close(its_stdin)
      os.close(its_stdout)
    link = RelayedLink(child, stream, log, program)
    link.set_up(code, runtime, {**_WORKER_ENVIRONMENT, **environment})
    return link


LOCAL = LocalLauncher()
