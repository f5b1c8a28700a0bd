"""Choosing the subcommand, and turning whatever goes wrong into an exit code."""

import contextlib
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from typing import NoReturn

from pyiree_tf_support.backends.workers import launchers, parsing_worker
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.support import installs, large_imports
from pyiree_tf_support.usage.parser import CommandLine, CommandParser, command_in

_PASSED = 0  # The exit code when everything matched.
_FAILED = 1  # The exit code when a backend failed.
_BAD_USE = 2  # The exit code when the command could not do its job.
_SIGNALLED = 128  # A shell adds the number of a signal to this.
# Each file runs in a worker of its own, and most validations have one file or two.
_SPARE_WORKERS = 2


def parser_of(command: str) -> CommandParser:
  """Imports a command, and returns its parser. What that parses has its function as `run`."""
  module = large_imports.load(f"{__package__}.commands.{command}")
  parser = CommandParser(command)
  module.add_arguments(parser)
  parser.add_argument(
    "--verbose", action="store_true", help="Print all that was found, and not only the answer."
  )
  parser.add_argument("--json", action="store_true", help="Print the result as JSON.")
  parser.set_defaults(run=module.run)
  return parser


def main(words: Sequence[str]) -> int:
  """Runs one command line, and returns its exit code."""
  line = CommandLine(words, parser_of)
  with Console(as_json="--json" in words, verbose="--verbose" in words) as console:
    try:
      arguments = line.parse()
      # What a model prints must not end up inside the result.
      with contextlib.redirect_stdout(sys.stderr):
        return _PASSED if arguments.run(arguments, console) else _FAILED
    except BrokenPipeError:  # An `OSError` too, but no bad use. `run` gives it its exit code.
      raise
    except ModuleNotFoundError as error:
      console.error(installs.advice_on(error))
    except OSError as error:
      message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
      console.error(message, line.corrected_for(error))
    except ValueError as error:
      console.error(str(error), line.corrected_for(error))
    return _BAD_USE


def _set_up_process(command: str | None) -> None:
  """Does what must come before the slow imports."""
  os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
  # The least that it takes. Otherwise numpy's idle threads spin, on the cores that workers need.
  os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
  if command == "validate":
    with contextlib.suppress(OSError):  # The launch of a worker that is needed will report it.
      parsing_worker.start()
      launchers.LOCAL.start_spares(_SPARE_WORKERS)


def run() -> NoReturn:
  """The entry point."""
  try:
    _set_up_process(command_in(sys.argv[1:]))
    code = main(sys.argv[1:])
  except KeyboardInterrupt:
    code = _SIGNALLED + signal.SIGINT
  except BrokenPipeError:
    # The reader has gone, as `head` does. Python flushes stdout at exit, which would raise again.
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    code = _SIGNALLED + signal.SIGPIPE
  except Exception:  # Python's own exit code, 1, would blame a backend.
    traceback.print_exc()
    code = _BAD_USE
  sys.exit(code)
