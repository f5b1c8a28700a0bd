"""The shell examples of the manual run, in order, and exit as it says."""

import re
import shlex
from pathlib import Path

MANUAL = (Path(__file__).parent.parent.parent / "docs" / "command-line.md").read_text()


def blocks(language):
  return re.findall(rf"^```{language}\n(.*?)^```", MANUAL, re.M | re.S)


def test_shell_examples(cli):
  Path("model.py").write_text(blocks("python")[0])
  lines = [line for block in blocks("sh") for line in block.replace("\\\n", "").splitlines()]
  assert len(lines) > 10
  for line in lines:
    program, *words = shlex.split(line, comments=True)
    if program == "python":
      exec(words[1], {})
    else:
      ran = cli(*words)
      assert (program, ran.code) == ("pyiree-tf", int("# exits 1" in line)), (line, ran)


def test_every_option_is_in_the_manual(cli, capsys):
  for command in ("check", "compare", "show", "bundle", "replay", "backends", "report"):
    try:
      cli(command, "--help")
    except SystemExit:
      options = set(re.findall(r"^  (?:-\w.*?, )?(--\w+)", capsys.readouterr().out, re.M))
    assert "--json" in options
    assert [option for option in options if option not in MANUAL] == []
