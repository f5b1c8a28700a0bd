"""Choosing the subcommand, and turning whatever goes wrong into an exit code."""

import argparse
import contextlib
import os
import re
import signal
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NoReturn

import pyiree_tf_support
from pyiree_tf_support.backends.workers import launchers, parsing_worker
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.support import installs, large_imports
from pyiree_tf_support.support.errors import UsageError

_COMMANDS = {
  "check": "Run a model on each backend, compare the answers, and diagnose what differs.",
  "validate": "Run a data set through a model and its compiled files, and say if they can ship.",
  "hunt": "Find compiler bugs with random programs, and shrink each to a report.",
  "bisect": "Name the release of IREE or LiteRT that brought a reproducer's bug.",
  "compare": "Compare two saved traces.",
  "show": "Print a saved trace.",
  "bundle": "Compile a model for a device elsewhere, and pack it with the reference's answers.",
  "replay": "Run a bundle, or a saved trace on a compiled program, and compare the answers.",
  "backends": "List what can run here, and what to install for the rest.",
  "report": "Make one HTML page of the results below a folder.",
}
_EXIT_CODES = "Exit codes: 0 everything matched, 1 a backend failed, 2 bad use."
_JSON_HELP = "Print the result as JSON."
_VERBOSE_HELP = "Print all that was found, and not only the answer."
_PASSED = 0  # The exit code when everything matched.
_FAILED = 1  # The exit code when a backend failed.
_BAD_USE = 2  # The exit code when the command could not do its job.
_SIGNALLED = 128  # A shell adds the number of a signal to this.
# Each file runs in a worker of its own, and most validations have one file or two.
_SPARE_WORKERS = 2


class _Parser(argparse.ArgumentParser):
  """A parser that raises where argparse would print and exit."""

  def error(self, message: str) -> NoReturn:
    raise UsageError(f"{message}. See: {self.prog} --help")


def _parse(words: Sequence[str]) -> argparse.Namespace:
  """Parses a command line. The result's `run` is the function of the chosen subcommand."""
  parser = _Parser(
    prog="pyiree-tf",
    description="Checks that IREE, XLA and LiteRT give TensorFlow's answers.",
    epilog=_EXIT_CODES,
    allow_abbrev=False,
  )
  version = f"%(prog)s {pyiree_tf_support.__version__}"
  parser.add_argument("--version", action="version", version=version)
  parser.add_argument("--json", action="store_true", help=_JSON_HELP)
  parser.add_argument("--verbose", action="store_true", help=_VERBOSE_HELP)
  options = _add_commands(parser, chosen=_command_in(words))
  arguments, unparsed = parser.parse_known_args(_with_values_joined(words, options))
  if not unparsed:
    return arguments
  if not hasattr(arguments, "files") or any(word.startswith("-") for word in unparsed):
    parser.error(f"unrecognized arguments: {' '.join(unparsed)}")
  # argparse takes no further file once an option has come in between.
  arguments.files = [*arguments.files, *(Path(word) for word in unparsed)]
  return arguments


def _command_in(words: Sequence[str]) -> str | None:
  """Returns the subcommand's name, which is the first word that is not an option."""
  for word in words:
    if not word.startswith("-"):
      return word
  return None


def _add_commands(parser: _Parser, chosen: str | None) -> Mapping[str, argparse.Action]:
  """Adds each subcommand, and returns the options of the chosen one.

  Only that one is imported, since the others may need packages that this machine lacks.
  """
  commands = parser.add_subparsers(metavar="COMMAND", required=True)
  options: Mapping[str, argparse.Action] = {}
  for name, purpose in _COMMANDS.items():
    command = commands.add_parser(
      name, help=purpose, description=purpose, epilog=_EXIT_CODES, allow_abbrev=False
    )
    if name == chosen:
      module = large_imports.load(f"{__package__}.commands.{name}")
      module.add_arguments(command)
      # With a default of its own, this would undo a `--json` that came before the command's name.
      command.add_argument(
        "--json", action="store_true", default=argparse.SUPPRESS, help=_JSON_HELP
      )
      command.add_argument(
        "--verbose", action="store_true", default=argparse.SUPPRESS, help=_VERBOSE_HELP
      )
      command.set_defaults(run=module.run)
      options = command._option_string_actions
  return options


def _with_values_joined(words: Sequence[str], options: Mapping[str, argparse.Action]) -> list[str]:
  """Rewrites each `--option value` as `--option=value`, up to a `--`.

  argparse would take a value that begins with a dash, such as `-1,1` or a compiler's `--flag`, for
  another option. A word that really is one of `options` is never taken as a value.
  """
  joined = []
  remaining = list(words)
  while remaining and remaining[0] != "--":
    word = _with_underscores(remaining.pop(0))
    takes_value = word in options and options[word].nargs is None
    if takes_value and remaining:
      next_name, _, _ = _with_underscores(remaining[0]).partition("=")
      if next_name not in options:
        word += f"={remaining.pop(0)}"
    joined.append(word)
  return joined + remaining


def _with_underscores(word: str) -> str:
  """Returns `--target-backends` as `--target_backends`. A value after `=` stays as it is."""
  return re.sub(r"^--([a-z][a-z-]*)", lambda match: "--" + match[1].replace("-", "_"), word)


def main(words: Sequence[str]) -> int:
  """Runs one command line, and returns its exit code."""
  with Console(as_json="--json" in words, verbose="--verbose" in words) as console:
    try:
      arguments = _parse(words)
      # What a model prints must not end up inside the result.
      with contextlib.redirect_stdout(sys.stderr):
        return _PASSED if arguments.run(arguments, console) else _FAILED
    except BrokenPipeError:  # An `OSError` too, but no bad use. `run` gives it its exit code.
      raise
    except ModuleNotFoundError as error:
      console.error(installs.advice_on(error))
    except OSError as error:
      console.error(f"{error.filename}: {error.strerror}." if error.filename else str(error))
    except ValueError as error:
      console.error(str(error))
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
    _set_up_process(_command_in(sys.argv[1:]))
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
