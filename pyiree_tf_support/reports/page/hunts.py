"""Hunts as the page shows them: each with its bugs' details, and without those that were rerun."""

import collections
import dataclasses
import enum
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pyiree_tf_support.reports.page.entries import Entry
from pyiree_tf_support.reports.stored_hunts import StoredBug, StoredHunt
from pyiree_tf_support.values import text


class HuntEnding(enum.StrEnum):
  """What became of a hunt. The first that applies counts."""

  NEW_BUGS = "new_bugs"
  INTERRUPTED = "interrupted"
  IDLE_BACKEND = "idle_backend"  # One of its backends has run no program, in any of the hunts.
  PASSED = "passed"


@dataclasses.dataclass(frozen=True)
class HuntTotals:
  """What the hunts of a page add up to. `failed` counts the hunts that did not pass."""

  hunts: int
  failed: int
  interrupted: int
  programs: int
  new_bugs: int
  known_bugs: int

  def __str__(self) -> str:
    none = "no new bug" if self.known_bugs else "no bug"
    bugs = text.count(self.new_bugs, "new bug") if self.new_bugs else none
    known = f" and {self.known_bugs} known" if self.known_bugs else ""
    words = f"{bugs}{known} in {text.count(self.programs, 'program')}"
    if self.interrupted:
      return f"{words}, interrupted"
    if self.failed and not self.new_bugs:
      return f"{words}, but a backend ran none"
    return words


def attach(bug: StoredBug, entry: Entry) -> None:
  """Gives a bug the entry of its comparison, in which a known bug is no failure."""
  # The trace function is our own, and tells nothing of the bug.
  bug.entry = {name: value for name, value in entry.items() if name not in ("source", "location")}
  bug.entry["seed"] = bug.seed  # That of the hunt's first program would not show the bug again.
  for cell in entry["cells"].values():
    if "diagnosis" in cell:
      cell["diagnosis"]["ops"] = bug.op_types
    if bug.known:
      cell.update(failed=False, excuse="known")


def merge(hunts: Iterable[StoredHunt]) -> list[StoredHunt]:
  """Returns each hunt once, newest first, less those that another has repeated."""
  by_id = {hunt.id: hunt for hunt in sorted(hunts, key=_completeness)}
  kept: list[StoredHunt] = []
  newer_by_request = collections.defaultdict[str, list[StoredHunt]](list)
  for hunt in sorted(by_id.values(), key=lambda hunt: hunt.began or 0, reverse=True):
    newer = newer_by_request[hunt.request or hunt.id]
    if not any(_repeats(later, hunt) for later in newer):
      kept.append(hunt)
      newer.append(hunt)
  return kept


def _completeness(hunt: StoredHunt) -> tuple[float, int]:
  """Orders the copies of one hunt: one may be from its middle, or have only its `findings.json`."""
  return hunt.seconds or 0, sum(bug.entry is not None for bug in hunt.bugs)


def _repeats(later: StoredHunt, earlier: StoredHunt) -> bool:
  """Whether a hunt with the same seed and flags has tried all that an earlier one did."""
  if later.interrupted or later.programs < earlier.programs:
    return False
  # An interruption leaves programs uncounted, and one of those may have shown a bug.
  index, shard_count = later.shard
  first_untried = (later.seed or 0) + index + later.programs * shard_count
  if any(bug.seed >= first_untried for bug in earlier.bugs):
    return False
  return earlier.checked.keys() <= _backends_that_ran([later])


def _backends_that_ran(hunts: Iterable[StoredHunt]) -> set[str]:
  return {backend for hunt in hunts for backend, count in hunt.checked.items() if count}


def _ending(hunt: StoredHunt, backends_that_ran: Collection[str]) -> HuntEnding:
  if any(not bug.known for bug in hunt.bugs):
    return HuntEnding.NEW_BUGS
  if hunt.interrupted:
    return HuntEnding.INTERRUPTED
  if not hunt.checked or any(backend not in backends_that_ran for backend in hunt.checked):
    return HuntEnding.IDLE_BACKEND
  return HuntEnding.PASSED


def _endings(hunts: Sequence[StoredHunt]) -> list[HuntEnding]:
  # A generated test is a hunt of one program, which a sound backend may well refuse.
  backends = _backends_that_ran(hunts)
  return [_ending(hunt, backends) for hunt in hunts]


def totals(hunts: Sequence[StoredHunt]) -> HuntTotals:
  """Adds up hunts that have been merged."""
  bugs = [bug for hunt in hunts for bug in hunt.bugs]
  return HuntTotals(
    hunts=len(hunts),
    failed=sum(ending != HuntEnding.PASSED for ending in _endings(hunts)),
    interrupted=sum(hunt.interrupted for hunt in hunts),
    programs=sum(hunt.programs for hunt in hunts),
    new_bugs=sum(not bug.known for bug in bugs),
    known_bugs=sum(bug.known for bug in bugs),
  )


def hunts_data(hunts: Iterable[StoredHunt]) -> dict[str, Any] | None:
  """Returns what `hunts.js` draws, or None if there is no hunt."""
  merged = merge(hunts)
  if not merged:
    return None
  total = totals(merged)
  each = [
    {"ending": ending, "hunt": dataclasses.asdict(hunt)}
    for hunt, ending in zip(merged, _endings(merged), strict=True)
  ]
  return {"headline": str(total), "failed": total.failed, "each": each}


def hunts_in(data: dict[str, Any] | None) -> list[StoredHunt]:
  """Returns the hunts that `hunts_data` has put on a page."""
  return [StoredHunt.from_dict(each["hunt"]) for each in data["each"]] if data else []
