"""What a hunt has found, as data and as the text that is printed."""

import dataclasses
from pathlib import Path
from typing import Any

from pyiree_tf_support.hunting import findings
from pyiree_tf_support.hunting.findings import FoundBug
from pyiree_tf_support.reports.text import table
from pyiree_tf_support.reports.words.hunts import BackendRanNoProgram, UndeterminedPrograms
from pyiree_tf_support.reports.words.table import sentence
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text


@dataclasses.dataclass
class HuntResult:
  """What a hunt has found. It is true when the hunt has run to its end, and no bug is new.

  Attributes:
    checked: For each backend, how many programs it has run, once the ops it lacks were cut out.
    refused: For each backend, how many kinds of op it has refused on their own.
    undetermined: Folders with the test of a program that differs, and is not shown to be a bug.
    interrupted: The hunt has not reached its end, whatever has stopped it.
    seed, shard, edge_values: The options of those names.
    backends: The id of each that it was to try.
    request: A hash of those options and the flags. Only a rerun has the same.
    began, seconds: When it began, as `time.time()`, and how long it has taken.
  """

  folder: Path
  programs: int = 0
  findings: list[FoundBug] = dataclasses.field(default_factory=list)
  checked: dict[str, int] = dataclasses.field(default_factory=dict)
  refused: dict[str, int] = dataclasses.field(default_factory=dict)
  undetermined: list[str] = dataclasses.field(default_factory=list)
  interrupted: bool = False
  seed: int = 0
  shard: tuple[int, int] = (0, 1)
  edge_values: bool = False
  backends: list[str] = dataclasses.field(default_factory=list)
  request: str | None = None
  began: float | None = None
  seconds: float = 0.0

  def __bool__(self) -> bool:
    has_each_backend_run = bool(self.checked) and all(self.checked.values())
    if self.interrupted or not has_each_backend_run:
      return False
    return all(bug.known for bug in self.findings)

  def to_json(self) -> dict[str, Any]:
    return {"passed": bool(self), **dataclasses.asdict(self), "folder": str(self.folder)}

  def __str__(self) -> str:
    lines = [self._heading()]
    for bug in self.findings:
      lines += ["", *_lines_of_bug(bug)]
    rows = [
      ("", name, f"{text.count(count, 'program')} run; {self.refused[name]} kinds of op refused")
      for name, count in self.checked.items()
    ]
    lines += ["", table(rows), ""]
    lines += [sentence(note) for note in self._notes()]
    lines.append(f"Findings: {self.folder / findings.FILE}")
    return "\n".join(lines)

  def in_brief(self) -> str:
    """Returns the text without the known bugs and the figures of each backend."""
    lines = [f"{self._heading()}, on {', '.join(self.checked)}"]
    for bug in self.findings:
      if not bug.known:
        lines += ["", *_lines_of_bug(bug)]
    lines += [sentence(note) for note in self._notes()]
    return "\n".join([*lines, f"Findings: {self.folder / findings.FILE}"])

  def _heading(self) -> str:
    new = [bug for bug in self.findings if not bug.known]
    bugs = text.count(len(self.findings), "bug")
    heading = f"{bugs} ({len(new)} new) in {text.count(self.programs, 'program')}"
    if self.interrupted:
      heading += ", before the interruption"
    return heading

  def _notes(self) -> list[Fact]:
    notes: list[Fact] = []
    for name, count in self.checked.items():
      if count == 0:
        notes.append(BackendRanNoProgram(name))
    if self.undetermined:
      notes.append(UndeterminedPrograms(len(self.undetermined)))
    return notes


def _lines_of_bug(bug: FoundBug) -> list[str]:
  seen = f"{text.count(bug.count, 'time')}, first with seed {bug.seed}"
  if bug.known:
    seen += ", known"
  lines = [f"{bug.title} ({seen})"]
  if bug.summary:
    lines.append(f"  {bug.summary}")
  if len(bug.variants) > 1:
    lines.append(f"  Also as: {'; '.join(bug.variants[1:])}")
  lines.append(f"  Test: {bug.test}")
  if bug.reproducer:
    lines.append(f"  Report: {Path(bug.reproducer, 'report.md')}")
  return lines
