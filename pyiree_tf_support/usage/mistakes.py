"""The mistakes that show in a command line itself, before anything is read or loaded."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.usage import help_text
from pyiree_tf_support.usage.commands import COMMANDS, PROGRAM
from pyiree_tf_support.usage.typed_line import Options, Term, TypedLine

_STANDARD_OUTPUT = 1  # Its file descriptor.
_NUMBER = r"-?(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_COMPILED = (".tflite", ".vmfb")
_ARRAYS = (".npy", ".npz")
# What people call an option, where that is no slip for its name.
_OTHER_NAMES = {
  "backend": "--target_backends",
  "backends": "--target_backends",
  "target_backend": "--target_backends",
  "input": "--dataset",
  "inputs": "--dataset",
  "samples": "--dataset",
  "images": "--dataset",
  "signature": "--method",
  "html": "--report",
  "v": "--verbose",
}
# Each takes numbers with commas between them.
_LISTS_OF_NUMBERS = ("--pixel_range", "--mean", "--std", "--range", "--shape")
# The signs that people write in a requirement, and those that it takes.
_SIGNS = {">": ">=", "=>": ">=", "<": "<=", "=<": "<=", "==": "=", ":": "="}
_WRONG_SIGN = re.compile(rf"([^=<>]+?)({'|'.join(_SIGNS)})\s*({_NUMBER}%?)")


class LineError(UsageError):
  """A command line cannot be read. `meant` is the line that was meant, if that is known."""

  def __init__(self, message: str, meant: TypedLine | None = None) -> None:
    super().__init__(message)
    self.meant = meant


def require_command(line: TypedLine) -> None:
  """Raises unless the line names a command, or asks for the program's help or version."""
  listed = f"The commands are {', '.join(COMMANDS)}. See: {PROGRAM} --help"
  arguments = line.arguments()
  if not arguments:
    if not any(line.has(option) for option in ("-h", "--help", "--version")):
      raise LineError(f"Give a command. {listed}")
    return
  place, word = next(iter(arguments.items()))
  if word in COMMANDS:
    return
  if word in ("help", "version"):
    meant = TypedLine((*line.replaced(place).terms, Term(f"--{word}")))
    raise LineError(f"--{word} is an option, and not a command.", meant)
  if name := corrections.nearest(word, COMMANDS):
    meant = line.replaced(place, Term(None, name))
    raise LineError(f"There is no command {word!r}.{corrections.hint(name)}", meant)
  if os.path.exists(word) and _has_compiled_file(line):
    meant = line.replaced(place, Term(None, "validate"), count=0)
    raise LineError("Give a command before the files.", meant)
  raise LineError(f"There is no command {word!r:.40}. {listed}")


def _has_compiled_file(line: TypedLine) -> bool:
  return any(word.lower().endswith(_COMPILED) for word in line.arguments().values())


def require_sound(line: TypedLine, command: str, actions: Sequence[argparse.Action]) -> None:
  """Raises for the first mistake in a command's options, and then for one in its arguments."""
  options = {name: action for action in actions for name in action.option_strings}
  for place, term in enumerate(line.terms):
    if term.option not in (None, "--"):
      _require_known(line, place, command, options)
  for place, term in enumerate(line.terms):
    if term.option in options and term.value is not None:
      _require_choice(line, place, options[term.option])
      _require_commas(line, place)
      _require_one_value(line, place)
    if term.option == "--require" and term.value is not None:
      _require_limit(line, place)
  _require_arguments(line, command, [each for each in actions if not each.option_strings], options)


def _require_known(line: TypedLine, place: int, command: str, options: Options) -> None:
  term = line.terms[place]
  typed = str(term.option)
  has_its_value_attached = not typed.startswith("--") and typed[:2] in options  # As in `-opage`.
  if typed in options or has_its_value_attached:
    return
  problem = f"{command} has no option {typed}."
  if typed == "--model" and "MODEL" in COMMANDS[command].arguments:
    raise LineError(f"{problem} Give the model right after {command}.")
  names = corrections.candidates(typed, options)
  if _OTHER_NAMES.get(typed.lstrip("-")) in options:
    names = [_OTHER_NAMES[typed.lstrip("-")]]
  if len(names) == 1:
    meant = line.replaced(place, term._replace(option=names[0]))
    raise LineError(problem + corrections.hint(names[0]), meant)
  hint = corrections.hint(" or ".join(names))
  raise LineError(f"{problem}{hint} See: {PROGRAM} {command} --help")


def _require_choice(line: TypedLine, place: int, action: argparse.Action) -> None:
  term = line.terms[place]
  if not action.choices or term.value in action.choices:
    return
  choice = corrections.nearest(str(term.value), action.choices)
  meant = line.replaced(place, term._replace(value=choice)) if choice else None
  raise LineError(f"{term.option} is {' or '.join(action.choices)}, not {term.value!r}.", meant)


def _numbers_after(line: TypedLine, place: int) -> list[str]:
  """Returns the numbers that follow an option's value as words of their own, and name no file."""
  numbers = []
  for term in line.terms[place + 1 :]:
    word = term.value or ""
    if term.option or not re.fullmatch(f"{_NUMBER}[%,]?", word) or os.path.exists(word):
      break
    numbers.append(word)
  return numbers


def _require_commas(line: TypedLine, place: int) -> None:
  """Raises for `--pixel_range 0 1` and `--pixel_range 0-1`."""
  term = line.terms[place]
  if term.option not in _LISTS_OF_NUMBERS:
    return
  more = _numbers_after(line, place)
  numbers = [str(term.value), *more]
  if span := re.fullmatch(rf"({_NUMBER})[-:]({_NUMBER})", numbers[0]):
    numbers[:1] = span.groups()
  if len(numbers) > 1:
    joined = term._replace(value=",".join(number.strip(",") for number in numbers))
    meant = line.replaced(place, joined, count=1 + len(more))
    raise LineError(f"{term.option} takes numbers with commas between them, and no spaces.", meant)


def _require_one_value(line: TypedLine, place: int) -> None:
  """Raises for `--runtime cpu,gpu`, and for a `--require` with several limits."""
  term = line.terms[place]
  values = [value.strip() for value in str(term.value).split(",")]
  if len(values) == 1 or not all(values):
    return
  has_limits = term.option == "--require" and all("=" in value for value in values)
  if term.option == "--runtime" or has_limits:
    meant = line.replaced(place, *(term._replace(value=value) for value in values))
    raise LineError(f"{term.option} takes one value. Repeat it for each.", meant)


def _require_limit(line: TypedLine, place: int) -> None:
  """Raises unless a requirement has a metric, a sign and a limit in one word."""
  term = line.terms[place]
  typed = str(term.value)
  if parts := _WRONG_SIGN.fullmatch(typed):
    metric, sign, limit = parts.groups()
    meant = line.replaced(place, term._replace(value=metric + _SIGNS[sign] + limit))
    raise LineError(f"--require takes =, >= or <= before its limit, and not {sign}", meant)
  if "=" in typed:
    return
  if limits := _numbers_after(line, place)[:1]:
    meant = line.replaced(place, term._replace(value=f"{typed}={limits[0]}"), count=2)
    raise LineError("--require takes a metric and its limit as one word, with =.", meant)
  if file := _redirected_to():
    meant = line.replaced(place, term._replace(value=f"{typed}>={file.removeprefix('=')}"))
    raise LineError(
      f"The shell took the > of --require for a redirection, and made the file {file!r}. Put the "
      "requirement in quotes.",
      meant,
    )
  raise LineError(
    f"--require needs a metric and a limit, and has only {typed!r:.40}. Write it as in "
    "--require top1_agreement=0.99, and put any >= or <= in quotes."
  )


def _redirected_to() -> str | None:
  """Returns the name of standard output's file, if a shell has made that of `metric>=0.9`."""
  try:
    output = os.fstat(_STANDARD_OUTPUT)
    for name in os.listdir():
      if re.fullmatch(f"=?{_NUMBER}%?", name) and os.path.samestat(os.stat(name), output):
        return name
  except OSError:  # There is no standard output, or the folder cannot be read.
    return None
  return None


def _require_arguments(
  line: TypedLine, command: str, wanted: Sequence[argparse.Action], options: Options
) -> None:
  """Raises for too few arguments or too many, and for files that another command compares."""
  (place_of_command, _), *given = line.arguments().items()
  if len(given) < len([each for each in wanted if each.nargs != "*"]):
    example = COMMANDS[command].examples[0].words
    raise LineError(f"Write {help_text.usage_of(command)}, as in: {PROGRAM} {example}")
  if command == "compare" and all(_is_compiled_file(word) for _, word in given):
    meant = line.replaced(place_of_command, Term(None, "validate"))
    raise LineError("compare is for saved traces, and validate for compiled files.", meant)
  if len(given) <= len(wanted) or any(each.nargs in ("*", "+") for each in wanted):
    return
  place, word = given[len(wanted)]
  raise LineError(
    f"{word!r:.60} is one argument too many. Write {help_text.usage_of(command)} and then its "
    f"options. See: {PROGRAM} {command} --help",
    _with_option_for(line, place, options),
  )


def _is_compiled_file(word: str) -> bool:
  return word.lower().endswith(_COMPILED) and os.path.isfile(word)


def _with_option_for(line: TypedLine, place: int, options: Options) -> TypedLine | None:
  """Returns the line with a spare argument as the value of the option that takes its kind."""
  word = str(line.terms[place].value)
  if _is_compiled_file(word) and "--program" in options:
    return line.replaced(place, Term("--program", word))
  if Path(word).suffix in _ARRAYS and "--input" in options:
    return line.replaced(place, Term("--input", word))
  before = line.terms[place - 1]
  if before.option == "--target_backends" and re.fullmatch(r"\w+", word):
    joined = before._replace(value=f"{str(before.value).rstrip(',')},{word}")
    return line.replaced(place - 1, joined, count=2)
  return None
