"""Reading a command line, with our own help and errors."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NoReturn

import pyiree_tf_support
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.usage import help_text, mistakes
from pyiree_tf_support.usage.commands import COMMANDS, PROGRAM
from pyiree_tf_support.usage.typed_line import TypedLine


class CommandParser(argparse.ArgumentParser):
  """The parser of one command, or with None of the program. It raises where argparse would exit."""

  def __init__(self, command: str | None) -> None:
    super().__init__(prog=f"{PROGRAM} {command}" if command else PROGRAM, allow_abbrev=False)
    self.command = command

  @property
  def actions(self) -> Sequence[argparse.Action]:
    """Its arguments and options, in the order in which they were added."""
    return self._actions

  def error(self, message: str) -> NoReturn:
    raise UsageError(f"{message}. See: {self.prog} --help")

  def format_help(self) -> str:
    if self.command is None:
      return help_text.of_program()
    return help_text.of_command(self.command, self.actions)


def command_in(words: Sequence[str]) -> str | None:
  """Returns the first word that is not an option, if that is the name of a command."""
  first = next(iter(TypedLine.of(words, options={}).arguments().values()), None)
  return first if first in COMMANDS else None


class CommandLine:
  """The words that `pyiree-tf` was given.

  Args:
    parser_of: Makes a command's parser. It is called only for the one that is named, since the
      others may need packages that this machine lacks.
  """

  def __init__(self, words: Sequence[str], parser_of: Callable[[str], CommandParser]) -> None:
    self._words = words
    self._parser_of = parser_of
    self._line = TypedLine.of(words, options={})

  def parse(self) -> argparse.Namespace:
    """Returns the arguments, or prints the help or the version and exits."""
    mistakes.require_command(self._line)
    command = command_in(self._words)
    if command is None or self._line.terms[0].option == "--version":
      self._describe_program()
    parser = self._parser_of(command)
    line = self._line = TypedLine.of(self._words, parser._option_string_actions)
    if line.has("--help") or line.has("-h"):
      parser.print_help()
      parser.exit()
    mistakes.require_sound(line, command, parser.actions)
    without_command = line.replaced(min(line.arguments()))
    arguments, unparsed = parser.parse_known_args(without_command.for_argparse())
    if unparsed and not hasattr(arguments, "files"):
      parser.error(f"{unparsed[0]} must come before the options")
    if unparsed:  # argparse takes no further file once an option has come in between.
      arguments.files = [*arguments.files, *(Path(word) for word in unparsed if word != "--")]
    return arguments

  def _describe_program(self) -> NoReturn:
    parser = CommandParser(None)
    if self._line.has("--version"):
      print(PROGRAM, pyiree_tf_support.__version__)
    else:
      parser.print_help()
    parser.exit()

  def corrected_for(self, error: Exception) -> str | None:
    """Returns the command that would not have raised this error, ready to paste, if it is known."""
    meant = None
    if isinstance(error, mistakes.LineError):
      meant = error.meant
    elif isinstance(error, UsageError):
      meant = self._line.corrected(error.corrections)
    elif isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
      other_path = corrections.for_path(Path(error.filename))
      meant = self._line.corrected([other_path]) if other_path else None
    return meant.to_paste() if meant else None
