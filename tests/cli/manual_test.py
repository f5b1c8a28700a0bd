"""The shell examples of the manual run, in order, and exit as it says."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

DOCS = Path(__file__).parent.parent.parent / "docs"
# Each page, with the number of commands that it has at least.
COMMANDS = {
  "command-line": 11,
  "validation": 3,
  "without-tensorflow": 8,
  "datasets": 5,
  "quantization": 2,
  "does-not-convert": 3,
  "outputs-differ": 3,
  "hunting": 1,
}
PAGES = {name: (DOCS / f"{name}.md").read_text() for name in COMMANDS}


def blocks(language, page):
  return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


@pytest.mark.parametrize(("page", "least"), COMMANDS.items())
def test_shell_examples(cli, page, least):
  # A script has the name that the paragraph before it gives.
  for name, code in re.findall(
    r"`(\w+\.py)`[^\n]*\n\n```python\n(.*?)^```", PAGES[page], re.M | re.S
  ):
    Path(name).write_text(code)
  Path("model.py").write_text(blocks("python", page)[0])
  lines = [line for block in blocks("sh", page) for line in block.replace("\\\n", "").splitlines()]
  assert len(lines) >= least
  for line in lines:
    program, *words = shlex.split(line, comments=True)
    if program == "python":
      exec(words[1], {}) if words[0] == "-c" else runpy.run_path(words[0], run_name="__main__")
    else:
      ran = cli(*words)
      assert (program, ran.code) == ("pyiree-tf", int("# exits 1" in line)), (line, ran)
