"""Writes `api.md` from the docstrings, and the first part of `reference.md` from the help."""

import inspect
import pathlib
import textwrap

from pyiree_tf_support import file_test_utils, module_utils, tf_test_utils, tf_utils, trace_utils
from pyiree_tf_support.cli.main import parser_of
from pyiree_tf_support.support import flags
from pyiree_tf_support.usage import help_text
from pyiree_tf_support.usage.commands import COMMANDS

PAGE = pathlib.Path(__file__).with_name("api.md")
REFERENCE = PAGE.with_name("reference.md")
_HEAD = """\
# Public names

`docs/generate_api.py` writes this page from the code. `help(name)` gives a name's arguments.

## Flags

The flags of a test are in [the reference](reference.md#options)."""
_BEGIN = "<!-- docs/generate_api.py writes what follows. -->\n"
_END = "<!-- It writes up to here. -->\n"
_OPTIONS = """
## Options

You can spell a command's option with `-` or `_`. A row that is for `tests` is also a flag of a test
file, and of pytest. There, each switch has its opposite, as `--summarize` has `--nosummarize`."""
_TESTS = "tests"


def _cell(text):
  return " ".join(text.split()).replace("|", "&#124;")


def _row(name, text):
  return f"| `{name}` | {_cell(text)} |"


def _described(prefix, owner, names):
  for name in names:
    item = getattr(owner, name)
    if callable(item) and not name.startswith("_") and item.__doc__:
      yield _row(prefix + name, inspect.getdoc(item).partition("\n\n")[0])


def page():
  lines = [_HEAD]
  cases = {
    tf_test_utils: tf_test_utils.TracedModuleTestCase,
    file_test_utils: file_test_utils.ValidationTestCase,
  }
  for module in (tf_test_utils, file_test_utils, tf_utils, module_utils, trace_utils):
    lines += [f"\n## {module.__name__.rpartition('.')[2]}\n", "| Name | What it is |", "|---|---|"]
    lines += _described("", module, sorted(module.__all__))
    if module in cases:
      case = cases[module]
      names = dict.fromkeys([*vars(case), *vars(file_test_utils.ValidationTestCase)])
      lines += _described(f"{case.__name__}.", case, [name for name in names if name != "setUp"])
  return "\n".join(lines) + "\n"


def _command_section(name):
  command, actions = COMMANDS[name], parser_of(name).actions
  lines = [f"\n### {name}\n", f"`{help_text.usage_of(name)}`\n", f"{command.purpose}\n"]
  arguments = [f"- `{each.metavar}`: {each.help}" for each in actions if not each.option_strings]
  options = [each for group in help_text.grouped(actions).values() for each in group]
  names = ", ".join(f"`{help_text.name_of(each)}`" for each in options)
  lines += [*arguments, f"- Exit codes: {command.exit_codes}."]
  return [*lines, textwrap.fill(f"- Options: {names}.", 100, subsequent_indent="  ")]


def _written(action):
  """Returns an option as it is typed, such as `-o DIR`, `--output DIR`."""
  value = action.metavar or "|".join(action.choices or [action.dest.upper()])
  words = [name if action.nargs == 0 else f"{name} {value}" for name in action.option_strings]
  return ", ".join(f"`{word}`" for word in words).replace("|", "\\|")


def _option_tables():
  """Returns a table for each heading of the help, and one of the flags that only tests have."""
  rows = {heading: {} for heading in help_text.GROUPS}
  only_in_tests = dict(flags.FLAGS)
  for command in COMMANDS:
    for heading, actions in help_text.grouped(parser_of(command).actions).items():
      for action in actions:
        name = help_text.name_of(action)
        users = rows.setdefault(heading, {}).setdefault((name, _written(action), action.help), [])
        users.append(command)
        flag = name[2:] if name[2:] in flags.FLAGS else name[2:].removeprefix("no")
        if flag in only_in_tests:
          del only_in_tests[flag]
          users.insert(0, _TESTS)
  lines = []
  for heading, options in rows.items():
    lines += [f"\n### {heading}\n", "| Option | What it does | For |", "|---|---|---|"]
    for (_, written, text), users in sorted(options.items()):
      listed = "every command" if users == list(COMMANDS) else ", ".join(sorted(users))
      lines.append(f"| {written} | {_cell(text)} | {listed} |")
  lines += ["\n### Only in tests\n", "| Flag | What it does |", "|---|---|"]
  return lines + [_row(f"--{name}", text) for name, (_, text) in sorted(only_in_tests.items())]


def reference():
  before, _, rest = REFERENCE.read_text(encoding="utf-8").partition(_BEGIN)
  _, _, after = rest.partition(_END)
  lines = ["\n## Commands"]
  for name in COMMANDS:
    lines += _command_section(name)
  lines += [_OPTIONS, *_option_tables()]
  return before + _BEGIN + "\n".join(lines) + "\n\n" + _END + after


if __name__ == "__main__":
  PAGE.write_text(page(), encoding="utf-8")
  REFERENCE.write_text(reference(), encoding="utf-8")
