"""Running the command of an example's README, and holding what it prints to that README."""

import dataclasses
import os
import re
import shutil
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "examples"
NAMES = sorted(readme.parent.name for readme in EXAMPLES.glob("*/README.md"))
# A validation names the processor and the host, up to the end of a sentence that may be wrapped.
MACHINE = re.compile(r"\bon\s+Linux\s.*?\.$", re.M | re.S)

# A number with its unit. The digits in a name, such as `int8` or `top-1`, are wording.
FIGURE = re.compile(r"(?<![\w-])(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)(%| dB|(?![\w]))")
# Another CPU rounds in another way, and so trains a slightly different model. A figure may then
# move by this share of itself,
MOVE_AS_A_SHARE = 0.25
# but a percentage or a number of decibels by this many points, whatever its size,
MOVE_IN_POINTS = 5
# and any figure by this many of its last digit.
MOVE_IN_LAST_DIGITS = 2
# What may differ wholly: the worst samples, the hash of a kept file, and a runtime's release.
UNSTABLE = re.compile(r"#\d+|[\w/]+\.png|_[0-9a-f]{8}\b|(?<=litert )\d[\w.]+|(?<=micro )\d[\w.]+")


def block(language, name):
  """Returns the match of the README's one block in this language. Group 1 is the content."""
  text = (EXAMPLES / name / "README.md").read_text()
  (found,) = re.finditer(rf"^```{language}\n(.*?)^```", text, re.M | re.S)
  return found


@dataclasses.dataclass
class Run:
  name: str
  folder: Path
  printed: str

  def check_against_readme(self):
    shown = block("text", self.name)[1]
    assert wording(self.printed) == wording(shown), self.printed
    assert moved_figures(self.printed, shown) == [], self.printed

  def write_into_readme(self):
    found = block("text", self.name)
    text = found.string[: found.start(1)] + self.printed + found.string[found.end(1) :]
    (EXAMPLES / self.name / "README.md").write_text(text)


def run(name, scratch, bin_dir=None):
  """Runs a copy of the example, and checks its exit code. `bin_dir` is another install's."""
  folder = scratch / name
  shutil.copytree(EXAMPLES / name, folder, ignore=shutil.ignore_patterns("out", "__pycache__"))
  env = dict(os.environ)
  if bin_dir:
    env.pop("PYTHONPATH", None)
  env["PATH"] = f"{bin_dir or Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
  command = block("sh", name)[1]
  done = subprocess.run(command, shell=True, cwd=folder, env=env, capture_output=True, text=True)
  code = 1 if command.endswith("# exits 1\n") else 0
  assert done.returncode == code and done.stdout, done.stdout + done.stderr
  return Run(name, folder, MACHINE.sub("on <your machine>.", done.stdout))


def steady(text):
  """Returns the text without its layout, which follows from the widths of figures and paths."""
  return UNSTABLE.sub("?", " ".join(text.split()))


def wording(text):
  return FIGURE.sub(r"N\2", steady(text)).split()


def moved_figures(printed, shown):
  """Returns the pairs of figures that are too far apart, in two texts of the same wording."""
  moved = []
  pairs = zip(FIGURE.findall(steady(printed)), FIGURE.findall(steady(shown)), strict=True)
  for (new, unit), (old, _) in pairs:
    new_value, old_value = Decimal(new.replace(",", "")), Decimal(old.replace(",", ""))
    last_digit = 10.0 ** old_value.as_tuple().exponent
    allowed = MOVE_IN_POINTS if unit else MOVE_AS_A_SHARE * abs(float(old_value))
    if abs(new_value - old_value) > max(allowed, MOVE_IN_LAST_DIGITS * last_digit):
      moved.append((new + unit, old + unit))
  return moved
