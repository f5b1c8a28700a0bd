"""A hunt: random programs on each backend, and each bug that they show listed once.

Each batch of programs goes through three steps. A `Screen` runs them quickly, and returns a `Miss`
for each that goes wrong. `smallest_parts` shrinks each miss to a few lines. `confirming` then
diagnoses those lines, to decide whether they show a bug.
"""

import collections
import contextlib
import dataclasses
import gc
import itertools
import math
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pyiree_tf_support.backends.compiling import abilities
from pyiree_tf_support.diagnosis.inquiries import refusal
from pyiree_tf_support.engine import artifacts, reruns, run_log, selection
from pyiree_tf_support.engine.report_builder import ReportBuilder
from pyiree_tf_support.hunting import confirming, findings, smallest_parts
from pyiree_tf_support.hunting.deviation import DeviationSymptom, is_beyond_rounding
from pyiree_tf_support.hunting.findings import FoundBug
from pyiree_tf_support.hunting.generator import random_program
from pyiree_tf_support.hunting.hunt_result import HuntResult
from pyiree_tf_support.hunting.miss import Miss
from pyiree_tf_support.hunting.program import RandomProgram, joined
from pyiree_tf_support.hunting.screening import Screen
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.reports import stored_hunts
from pyiree_tf_support.support.errors import BackendError, Status, UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import text

_DEFAULT_PROGRAMS = 100  # When neither a number of programs nor a time is given.
# Programs in the first batch: one compile's worth, so that the first findings come soon.
_FIRST_BATCH = 12
# Each batch doubles the programs so far, up to this. Progress is shown only between batches.
_LARGEST_BATCH = 192
# Once so many misses of a group were no bug, another is diagnosed only if it is far more off. That
# saves a diagnosis for each rounding error, and may miss a small fault in the same ops.
_TIMES_HARMLESS = 3
_FAR_MORE = 4  # Times the largest deviation that was no fault.


@dataclasses.dataclass(frozen=True)
class HuntOptions:
  """What a hunt is to try. Each field is the option of `pyiree-tf hunt` that has its name."""

  programs: int | None = None
  minutes: float | None = None
  seed: int = 0
  shard: tuple[int, int] = (0, 1)
  edge_values: bool = False
  known: Sequence[str | os.PathLike[str]] = ()
  backends_from: Sequence[Path] = ()

  def __post_init__(self) -> None:
    for name, value in (("programs", self.programs), ("minutes", self.minutes)):
      if value is not None and not 0 < value < math.inf:
        raise UsageError(f"--{name} must be above zero, not {value}.")
    if self.seed < 0:
      raise UsageError(f"--seed must be 0 or more, not {self.seed}.")
    index, shard_count = self.shard
    if not 0 <= index < shard_count:
      raise UsageError("A shard is INDEX/COUNT, with an index from 0, as in --shard 0/4.")
    if self.programs and index >= self.programs:
      raise UsageError("This shard gets none of the programs. Give more --programs.")

  def seeds(self) -> Iterator[int]:
    """Returns this shard's seeds. They have no end if only a time is given."""
    index, shard_count = self.shard
    programs = self.programs
    if programs is None and self.minutes is None:
      programs = _DEFAULT_PROGRAMS
    return itertools.islice(itertools.count(self.seed), index, programs, shard_count)


class _MissGroup(NamedTuple):
  """The key of a group of misses that are so alike that one diagnosis serves for all of them.

  Attributes:
    functions: The op of each line. It is empty for a miss that takes a whole batch of programs.
    has_float16: Misses in float16 are grouped separately, since its rounding is what most often
      looks like a fault.
  """

  backend_id: str
  status: Status
  symptom: DeviationSymptom
  functions: tuple[str, ...]
  has_float16: bool


def _group_of(miss: Miss, backend_id: str) -> _MissGroup:
  program = miss.program
  operands = [program.values[name] for line in program.lines for name in line.uses]
  return _MissGroup(
    backend_id=backend_id,
    status=miss.failure.status,
    symptom=miss.deviation.symptom,
    functions=() if miss.is_batch else tuple(line.function for line in program.lines),
    has_float16=any(operand.dtype == "float16" for operand in operands),
  )


class Hunt:
  """A search for bugs. If it is stopped or raises, `result` has what was found so far."""

  def __init__(self, options: HuntOptions, settings: Settings, progress: Progress) -> None:
    self._options = options
    self._settings = settings
    self._progress = progress
    self._known = findings.load(options.known)
    targets, _ = selection.targets(settings)
    self._screens = [Screen(named, settings) for named in targets]
    self.result = HuntResult(
      _new_folder(options, settings),
      seed=options.seed,
      shard=options.shard,
      edge_values=options.edge_values,
      backends=[named.id for named in targets],
      request=reruns.request_of(
        "hunt", repr((options.seed, *options.shard, options.edge_values)), settings
      ),
    )
    self._start = time.monotonic()
    self._bug_by_group: dict[_MissGroup, FoundBug] = {}
    # The size of each deviation that was examined, and was no bug.
    self._harmless_sizes = collections.defaultdict[_MissGroup, list[float]](list)
    self._examined_count = 0

  @instrumentation.paused()
  def run(self) -> HuntResult:
    self._start = time.monotonic()
    self.result.began = time.time()
    seeds = self._options.seeds()
    self.result.interrupted = True  # Until the very end, since a signal leaves no time to say so.
    self._save()
    try:
      with _gc_skipping_existing_objects(), run_log.current().under_way(self._settings):
        while batch := list(itertools.islice(seeds, self._batch_size())):
          self._run_batch(batch)
          self._save()
      self.result.interrupted = False
    except SystemExit as error:
      if error.code:
        raise
      # Left alone, the exit code 0 would say that the hunt had found no bug.
      raise UsageError("A backend has called sys.exit. Have it raise an error.") from None
    except BackendError as error:
      raise UsageError(f"A backend cannot run at all: {error}") from None
    finally:
      self._save()
    return self.result

  def _save(self) -> None:
    self.result.seconds = time.monotonic() - self._start
    findings.save(self.result.to_json(), self.result.folder)
    run_log.current().add_hunt(self.result.folder, self._settings)

  def _batch_size(self) -> int:
    """Returns how many programs to try next: under `--minutes`, no more than there is time for."""
    done = self.result.programs
    size = min(max(done, _FIRST_BATCH), _LARGEST_BATCH)
    if not self._options.minutes or not done:
      return size
    elapsed = time.monotonic() - self._start
    seconds_left = 60 * self._options.minutes - elapsed
    affordable = math.ceil(seconds_left * done / elapsed)
    return max(0, min(size, affordable))

  def _run_batch(self, seeds: Sequence[int]) -> None:
    programs = [random_program(seed, edge_values=self._options.edge_values) for seed in seeds]
    for screen in self._screens:
      bugs = text.count(len(self.result.findings), "bug")
      step = f"{screen.named.id}: {self.result.programs} programs, {bugs}"
      self._progress.begin(step, announce=False)
      self._search(screen, programs)
    self.result.programs += len(programs)

  def _search(self, screen: Screen, programs: Sequence[RandomProgram]) -> None:
    """Runs the programs on one backend, and follows up the smallest parts that go wrong."""
    sifted = screen.sift(programs)
    for miss in sifted.misses:
      for part in smallest_parts.smallest(screen, miss):
        self._follow_up(screen, part)
    name = screen.named.id
    self.result.checked[name] = self.result.checked.get(name, 0) + len(sifted.ran)
    self.result.refused[name] = screen.abilities.refused

  def _follow_up(self, screen: Screen, miss: Miss) -> None:
    """Diagnoses a miss and adds any bug to `result`, unless the miss's group is already settled.

    A miss whose group has shown a bug only adds to that bug's count. One whose group has often been
    harmless is dropped, unless it deviates far more than those did.
    """
    if miss.failure.status != Status.MISMATCH and len(miss.program.lines) == 1:
      # The backend cannot run this one line, so later programs should leave it out.
      screen.abilities.note(miss.program, runs=False)
      if miss.is_refusal:  # To lack an op is no bug.
        return
    group = _group_of(miss, screen.named.id)
    if group in self._bug_by_group:
      self._bug_by_group[group].count += 1
      return
    harmless_sizes = self._harmless_sizes[group]
    size = miss.deviation.size
    if len(harmless_sizes) < _TIMES_HARMLESS or size > _FAR_MORE * max(harmless_sizes):
      if bug := self._examine(screen, miss):
        self._bug_by_group[group] = bug
      else:
        harmless_sizes.append(size)

  def _examine(self, screen: Screen, miss: Miss) -> FoundBug | None:
    """Diagnoses a miss in a new folder. Returns the finding that it belongs to, or None.

    The folder is kept only for a new bug, or for a miss that remains undetermined.
    """
    # A run searches for the causes of only so many refusals, and a long hunt would use those up.
    refusal.allow_another_search()
    self._examined_count += 1
    folder = self.result.folder / f"{self._examined_count:03}"
    examined = confirming.confirm(
      screen.named, miss, self._settings, folder, backend_files=self._options.backends_from
    )
    if examined.bug:
      listed = self._add_finding(examined.bug, examined.builder)
      if listed is not examined.bug:  # The earlier one has a folder already.
        shutil.rmtree(folder)
      return listed
    in_half = abilities.is_in_half_precision(screen.named.backend)
    passes_alone = examined.passes and len(miss.batch) > 1
    if passes_alone and is_beyond_rounding(miss.program, miss.deviation, in_half):
      # It goes wrong only beside the programs that it was compiled with.
      shutil.rmtree(folder)
      batch_miss = dataclasses.replace(miss, program=joined(miss.batch), batch=(), is_batch=True)
      self._follow_up(screen, batch_miss)
    elif examined.is_explained:
      shutil.rmtree(folder)
    else:
      self.result.undetermined.append(str(folder))
    return None

  def _add_finding(self, bug: FoundBug, builder: ReportBuilder) -> FoundBug:
    """Adds a bug to the findings, or to the finding that has its cause. Returns that finding."""
    same_cause = [earlier for earlier in self.result.findings if bug.has_cause_of(earlier)]
    if same_cause:
      listed = same_cause[0]
      listed.count += 1
      listed.variants = list(dict.fromkeys([*listed.variants, *bug.variants]))
    else:
      listed = bug
      builder.save()
      self.result.findings.append(bug)
      self._progress.begin(bug.title)
    listed.known = listed.is_among(self._known)
    self._save()
    return listed


def _new_folder(options: HuntOptions, settings: Settings) -> Path:
  """Returns a folder for a hunt. It is never an earlier one's, whose findings would be lost."""
  root = artifacts.root(settings)
  index, shard_count = options.shard
  name = f"{stored_hunts.FOLDER_PREFIX}{options.seed}"
  if shard_count > 1:
    name += f"_{index}_of_{shard_count}"

  def has_findings(folder_name: str) -> bool:
    return (root / folder_name / findings.FILE).exists()

  return artifacts.claim(root, name, "hunt", is_kept=has_findings)


@contextlib.contextmanager
def _gc_skipping_existing_objects() -> Iterator[None]:
  """Keeps the collector from walking all of TensorFlow each time that it frees a graph."""
  if gc.get_freeze_count():  # The caller has done this, and must not be undone.
    yield
    return
  gc.freeze()
  try:
    yield
  finally:
    gc.unfreeze()
