"""The shell examples of the manual run, in order, and exit and print as it says."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.cli import manual_files

ROOT = Path(__file__).parent.parent.parent
DOCS = ROOT / "docs"
# Each page that runs, with the number of commands that it has at least.
COMMANDS = {
  "quantization": 3,
  "wrong-on-the-phone": 3,
  "does-not-load": 4,
  "does-not-convert": 3,
  "changed-after-an-upgrade": 5,
  "validation": 5,
  "without-tensorflow": 8,
  "datasets": 5,
  "tasks": 6,
  "runtimes": 4,
  "command-line": 12,
  "diagnosis": 3,
  "backends": 1,
  "hunting": 1,
}
# These pages speak of files that the reader has, and show no script that makes them.
MAKERS = {"tasks": manual_files.for_tasks, "runtimes": manual_files.for_runtimes}
PAGES = {page.stem: page.read_text() for page in sorted(DOCS.glob("*.md"))}
README = (ROOT / "README.md").read_text()
NUMBER = r"-?\d+(\.\d+)?(e[-+]?\d+)?"


def commands_in(block):
  return block.replace("\\\n", "").splitlines()


def examples_in(text):
  """Returns each `sh` block, with the output that is shown right after it or else nothing."""
  block = r"((?:(?!```).*\n)*)```\n"
  return re.findall(rf"^```sh\n{block}(?:\n```\n{block})?", text, re.M)


def write_scripts(text):
  """The first script is `model.py`, unless the paragraph before it gives it another name."""
  scripts = re.findall(r"((?:.+\n)+)\n```python\n((?s:.*?))^```", text, re.M)
  for paragraph, code in reversed(scripts):
    named = re.search(r"`(\w+\.py)`", paragraph)
    Path(named[1] if named else "model.py").write_text(code)


def run(cli, line):
  """Runs a line, which must exit as its comment says. Returns what `pyiree-tf` printed."""
  program, *words = shlex.split(line, comments=True)
  if program == "python":
    exec(words[1], {}) if words[0] == "-c" else runpy.run_path(words[0], run_name="__main__")
    return ""
  ran = cli(*words)
  assert (program, ran.code) == ("pyiree-tf", int("# exits 1" in line)), (line, ran)
  return ran.out


def wording(text):
  """Returns a text without what may differ in another run: its figures and its layout."""
  text = re.sub(r"_\d+\b", "", text)  # Keras numbers the models and layers of a whole process.
  return " ".join(re.sub(NUMBER, "0", text).split())


def missing_from(printed, shown):
  """Returns the parts of the shown output that were not printed, or not in that order."""
  rest = wording(printed)
  missing = []
  for part in re.split(r"\n|\.\.\.", shown):
    place = rest.find(wording(part))
    if place < 0:
      missing.append(part)
    else:
      rest = rest[place + len(wording(part)) :]
  return missing


@pytest.mark.parametrize(("page", "least"), COMMANDS.items())
def test_shell_examples(cli, page, least):
  write_scripts(PAGES[page])
  if page in MAKERS:
    MAKERS[page]()
  examples = examples_in(PAGES[page])
  assert sum(len(commands_in(block)) for block, _ in examples) >= least
  for block, shown in examples:
    printed = [run(cli, line) for line in commands_in(block)]
    assert missing_from(printed[-1], shown) == [], printed[-1]


def test_shown_output_may_differ_only_in_figures_and_in_what_it_leaves_out():
  printed = "a.tflite passes\n  It has -1.5e-3 dB,   in /tmp/out/run.sh\n  The end"
  assert missing_from(printed, "a.tflite passes\nIt has 4 dB, in .../run.sh\n...") == []
  assert missing_from(printed, "a.tflite fails\nThe end") == ["a.tflite fails"]
  assert missing_from(printed, "The end\na.tflite passes") == ["a.tflite passes"]


def test_the_readme_shows_the_example_of_the_page_about_validation():
  command, shown = examples_in(README)[-1]
  commands, real = examples_in(PAGES["validation"])[0]
  assert (command.strip(), shown) == (f"./run {commands_in(commands)[-1]}", real)


def test_every_command_parses(cli, monkeypatch):
  blocks = re.findall(r"^```(?:sh|console)\n(.*?)^```", "".join(PAGES.values()), re.M | re.S)
  lines = [line for block in blocks for line in commands_in(block) if line.startswith("pyiree-tf ")]
  assert len(lines) > sum(COMMANDS.values())
  for line in lines:
    command, *words = shlex.split(line, comments=True)[1:]
    monkeypatch.setattr(f"pyiree_tf_support.cli.commands.{command}.run", lambda *_: True)
    assert cli(command, *words).code == 0, line
