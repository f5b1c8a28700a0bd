"""The text of `--help`: examples first, and then the options under plain headings."""

import argparse
import shutil
from collections.abc import Iterable, Sequence

from pyiree_tf_support.usage import commands
from pyiree_tf_support.usage.commands import PROGRAM, Example

# In columns. Lines are no longer than this on a wide terminal, since those are hard to read.
_WIDEST = 100
# In columns. An option that is longer has its help on the next line.
_HELP_STARTS_AT = 30
_COMMON = "Common options"
_OTHER = "Other options"
# An option that is not here goes with the one that was defined before it.
GROUPS = {
  "The samples": "dataset labels columns class_order batch_size calibration pixel_range mean std",
  "What to call": "method run reset_state input trace shape range edge_values rounds seed",
  "The right answers": "expected save_expected retrained reference_backend reference_device",
  "What counts as a pass": "require task rtol atol accept_rounding known",
  "How far to search": "programs minutes shard good bad releases_dir",
  "Your own code": "custom_objects allow_code backends_from",
  "Running a compiled file": (
    "program runtime python device delegate parameters map_function map_input map_output"
  ),
  "Compiling": (
    "target_backends static_shapes iree_import iree_compiler_flags nocompile_cache "
    "compile_cache_dir"
  ),
  "Time and memory": "jobs compile_timeout run_timeout benchmark timeline",
  "Finding the cause": "nodiagnose diagnosis_timeout diagnosis_memory_mb",
  "The results": "output report show_samples artifacts_dir write_test full verbose json",
}
_HEADING_OF = {f"--{name}": heading for heading, names in GROUPS.items() for name in names.split()}


def name_of(option: argparse.Action) -> str:
  """Returns an option's long name."""
  return option.option_strings[-1]


def grouped(actions: Iterable[argparse.Action]) -> dict[str, list[argparse.Action]]:
  """Returns the options by heading, in the order of `GROUPS`. It leaves out `--help`."""
  groups: dict[str, list[argparse.Action]] = {heading: [] for heading in (*GROUPS, _OTHER)}
  heading = _OTHER
  for action in actions:
    if action.option_strings and name_of(action) != "--help":
      heading = _HEADING_OF.get(name_of(action), heading)
      groups[heading].append(action)
  return {heading: options for heading, options in groups.items() if options}


def usage_of(name: str) -> str:
  """Returns how a command is written, such as `pyiree-tf check MODEL`."""
  return f"{PROGRAM} {name} {commands.COMMANDS[name].arguments}".rstrip()


def of_program() -> str:
  """Returns the help of `pyiree-tf` itself."""
  rows = [
    argparse.Action([], name, help=command.purpose) for name, command in commands.COMMANDS.items()
  ]
  formatter = _formatter()
  formatter.add_text(commands.PURPOSE)
  _add_section(formatter, "Commands", rows)
  formatter.add_text(f"{PROGRAM} COMMAND --help has its options, and --version the version.")
  formatter.add_text("Exit codes: 0 it passed, 1 it failed or is inconclusive, 2 bad use.")
  return _examples(commands.EXAMPLES) + formatter.format_help()


def of_command(name: str, actions: Sequence[argparse.Action]) -> str:
  """Returns the help of a command that has these arguments and options."""
  command = commands.COMMANDS[name]
  formatter = _formatter()
  formatter.add_text(command.purpose)
  formatter.add_text(f"Usage: {usage_of(name)} [options]")
  _add_section(formatter, "Arguments", [each for each in actions if not each.option_strings])
  by_name = {name_of(each): each for each in actions if each.option_strings}
  common = [by_name[option] for option in command.common]
  _add_section(formatter, _COMMON, common)
  for heading, options in grouped(actions).items():
    _add_section(formatter, heading, [each for each in options if each not in common])
  formatter.add_text(f"Exit codes: {command.exit_codes}, 2 bad use.")
  return _examples(command.examples) + formatter.format_help()


def _examples(examples: Sequence[Example]) -> str:
  lines = [f"  # {example.purpose}\n  {PROGRAM} {example.words}\n" for example in examples]
  return f"Examples:\n{''.join(lines)}\n"


def _formatter() -> argparse.HelpFormatter:
  width = min(shutil.get_terminal_size(fallback=(_WIDEST, 0)).columns, _WIDEST)
  return argparse.HelpFormatter(PROGRAM, max_help_position=_HELP_STARTS_AT, width=width)


def _add_section(
  formatter: argparse.HelpFormatter, heading: str, actions: Sequence[argparse.Action]
) -> None:
  """Adds a heading and its lines. argparse leaves out a section that has none."""
  formatter.start_section(heading)
  formatter.add_arguments(actions)
  formatter.end_section()
