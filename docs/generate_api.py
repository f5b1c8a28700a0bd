"""Writes `api.md` from the docstrings and the help of the flags."""

import inspect
import pathlib

from pyiree_tf_support import file_test_utils, module_utils, tf_test_utils, tf_utils, trace_utils
from pyiree_tf_support.support import flags

PAGE = pathlib.Path(__file__).with_name("api.md")
_HEAD = """\
# Flags and public names

`docs/generate_api.py` writes this page from the code. `help(name)` gives a name's arguments, and
`pyiree-tf COMMAND --help` a command's options.
"""


def _row(name, text):
  return f"| `{name}` | {' '.join(text.split()).replace('|', '&#124;')} |"


def _described(prefix, owner, names):
  for name in names:
    item = getattr(owner, name)
    if callable(item) and not name.startswith("_") and item.__doc__:
      yield _row(prefix + name, inspect.getdoc(item).partition("\n\n")[0])


def page():
  lines = [_HEAD, "## Flags\n", "| Flag | What it does |", "|---|---|"]
  lines += [_row(f"--{name}", text) for name, (_, text) in sorted(flags.FLAGS.items())]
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


if __name__ == "__main__":
  PAGE.write_text(page(), encoding="utf-8")
