"""The bugs that a hunt has found, and the file that keeps them."""

import dataclasses
import json
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.reports.stored_hunts import FILE, FORMAT_VERSION
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import Status, UsageError

# A compiler tends to fuse all ops of such a group by one rule, so `Pad + Relu` and `Pad + Tanh`
# most likely show one bug. The first of a group stands for them all.
_FUSED_ALIKE = (
  ("AddV2", "Add", "BiasAdd", "Sub"),
  ("AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp"),
  ("Maximum", "Minimum"),
  ("Pad", "PadV2", "MirrorPad"),
  ("MatMul", "BatchMatMulV2"),
  ("Relu", "Relu6", "LeakyRelu", "Elu", "Selu", "Sigmoid", "Tanh"),
  ("Reshape", "ExpandDims", "Squeeze"),
)
# These treat shapes as `AddV2` does.
_BROADCASTING = ("Maximum", "Mul", "Pow", "RealDiv", "SquaredDifference")
# Two of a tool's messages are one if so many words agree. Fewer would merge different bugs, and
# more would split one bug by the details that follow.
_WORDS_COMPARED = 8


@dataclasses.dataclass
class FoundBug:
  """One cause, however many programs have shown it.

  Attributes:
    status, verdict: A `Status` and a `Verdict`, as the text that the file holds.
    op_types: TensorFlow's names for the ops of the smallest program that shows it.
    seed: That of the first program that did.
    reproducer: A folder with `run.sh` and `report.md`, if the backend makes one.
    test: A test file that fails because of it.
    known: An earlier hunt has found it too, so it does not fail this one.
    variants: Each symptom, with its ops, that is put down to this cause.
  """

  backend: str
  status: str
  verdict: str
  op_types: list[str]
  seed: int
  count: int = 1
  summary: str = ""
  reproducer: str | None = None
  test: str | None = None
  known: bool = False
  variants: list[str] = dataclasses.field(default_factory=list)

  @property
  def title(self) -> str:
    return f"{self.backend}: {self.status} in {' + '.join(self.op_types)}"

  def has_cause_of(self, other: "FoundBug") -> bool:
    """Whether this bug and `other` seem to have the same cause.

    They need the same backend and status. Then the same ops are enough. Except for wrong values, it
    is also enough that the tool's messages begin alike and one bug's ops include the other's.
    """
    if (self.backend, self.status) != (other.backend, other.status):
      return False
    ours = self._ops_to_compare()
    theirs = other._ops_to_compare()
    if ours == theirs:
      return True
    if self.status == Status.MISMATCH or _wording(self.summary) != _wording(other.summary):
      return False
    return ours <= theirs or theirs <= ours

  def is_among(self, earlier: Iterable["FoundBug"]) -> bool:
    """Whether the `earlier` bugs with the same cause together have all of this one's variants.

    A new variant may be another bug, so it does not count as known.
    """
    seen: set[str] = set()
    for bug in earlier:
      if self.has_cause_of(bug):
        seen.update(bug.variants)
    return bool(seen) and seen.issuperset(self.variants)

  def _ops_to_compare(self) -> set[str]:
    """Returns the bug's ops as a set, in which ops that a compiler treats alike have one name.

    `Sub + Relu6` gives `{"fused", "AddV2", "Relu"}`. A single op keeps its own name.
    """
    if len(self.op_types) <= 1:
      return set(self.op_types)
    names = {"fused"}  # Without this marker, `Pad + Pad` would give the same set as one `Pad`.
    for op_type in self.op_types:
      name = _first_of_its_group(op_type)
      # A crash or a refusal depends on the shapes, and not on which arithmetic is done.
      if self.status != Status.MISMATCH and name in _BROADCASTING:
        name = "AddV2"
      names.add(name)
    return names


def _first_of_its_group(op_type: str) -> str:
  for group in _FUSED_ALIKE:
    if op_type in group:
      return group[0]
  return op_type


def _wording(summary: str) -> list[str]:
  """Returns how a tool's message begins, less its names and numbers."""
  words = [word for word in summary.split() if word.isalpha()]
  return words[:_WORDS_COMPARED]


def save(fields: dict[str, Any], folder: Path) -> None:
  """Writes a hunt's result as the `findings.json` of its folder."""
  content = json.dumps({"format_version": FORMAT_VERSION, **fields}, indent=1)
  folders.write_text(folder / FILE, content + "\n")


def load(paths: Iterable[str | os.PathLike[str]]) -> Sequence[FoundBug]:
  """Reads what `--json` printed, the `findings.json` of a hunt, or the folder that has that."""
  bugs: list[FoundBug] = []
  for given in paths:
    path = Path(given, FILE) if Path(given).is_dir() else Path(given)
    try:
      fields = json.loads(path.read_bytes())
      if fields["format_version"] > FORMAT_VERSION:
        raise UsageError(f"{path} is from a newer release. Upgrade pyiree_tf_support.")
      if not isinstance(fields["findings"], list):
        raise TypeError("findings must be a list")
      bugs += [_stored_bug(each) for each in fields["findings"]]
    except UsageError:
      raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
      raise UsageError(f"{path} is not the {FILE} of a hunt ({error!r}). Give that file.") from None
  return bugs


def _stored_bug(fields: dict[str, Any]) -> FoundBug:
  """Reads one finding, and raises `TypeError` for a field that would fail only in mid-hunt."""
  names = {field.name for field in dataclasses.fields(FoundBug)}
  bug = FoundBug(**{name: value for name, value in fields.items() if name in names})
  for name in ("backend", "status", "summary"):
    if not isinstance(getattr(bug, name), str):
      raise TypeError(f"a finding's {name} must be text")
  for name in ("op_types", "variants"):
    items = getattr(bug, name)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
      raise TypeError(f"a finding's {name} must be a list of text")
  return bug
