"""Measures how often diagnosis is right, and how long it takes. Exits 1 if a goal is missed.

python -m benchmarks.diagnosis [timing] [divergences] [seeded] [clean] [--every_place] [--repeats N]
"""

import argparse
import collections
import functools
import itertools
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # When it is run as a file.

import numpy as np

from benchmarks import diagnosis_cases, diagnosis_harness, diagnosis_models, diagnosis_timing
from benchmarks.diagnosis_runs import BACKENDS, compare, verdict_of
from benchmarks.seeded_faults import faulty
from pyiree_tf_support.reports.outcome import Outcome

# LiteRT compiles several times faster than the others, so it takes every other seeded fault.
_ROTATION = ("litert", "iree by xla", "litert", "xla", "litert", "iree")
_PLACES_IN_MOBILENET = 3

Goals = Iterator[tuple[str, bool]]

mobilenet = functools.cache(diagnosis_models.mobilenet)
transformer = functools.cache(diagnosis_models.transformer)


def show(label: str, outcome: Outcome, is_right: bool) -> None:
  found = outcome.diagnosis
  op = f" at {found.op_type} '{found.op_name}'" if found and found.op_type else ""
  why = "" if is_right else f"  <-- {found.reason if found else outcome.summary}"
  print(f"  {label}: {verdict_of(outcome)}{op}{why}", flush=True)


def divergences(settings: dict[str, Any]) -> Goals:
  rows, right = diagnosis_cases.divergences(), 0
  for row in rows:
    outcome = row.run(**settings)
    right += row.is_explained_by(outcome)
    show(str(row), outcome, row.is_explained_by(outcome))
  yield f"real divergences explained: {right} of {len(rows)} (goal: all)", right == len(rows)


def seeded(settings: dict[str, Any], every_place: bool) -> Goals:
  right, verdicts = 0, collections.Counter[str]()
  backends = itertools.cycle(_ROTATION)
  for subject in (transformer(), mobilenet()):
    for kind, faults in diagnosis_models.faults_for(subject).items():
      if subject is mobilenet() and not every_place:
        places = np.linspace(0, len(faults) - 1, _PLACES_IN_MOBILENET).astype(int)
        faults = [faults[place] for place in places]
      for fault, name in zip(faults, backends, strict=False):
        outcome = compare(subject, faulty(BACKENDS[name](), fault), **settings)
        found = outcome.diagnosis
        is_right = found is not None and (found.verdict, found.op_name) == ("fault", fault.name)
        right += is_right
        verdicts[verdict_of(outcome)] += 1
        show(f"{subject.name}, {kind}, on {name}", outcome, is_right)
  total, excused = verdicts.total(), verdicts["rounding"]
  yield f"seeded faults with the right op: {right} of {total} (goal: 95%)", right >= 0.95 * total
  yield f"seeded faults called rounding: {excused} (goal: 0)", not excused


def clean(settings: dict[str, Any]) -> Goals:
  verdicts = collections.Counter[str]()
  small = (diagnosis_models.fifty_ops(), diagnosis_models.recurrent(), transformer())
  for name, make in BACKENDS.items():
    backend = diagnosis_harness.register(make())
    for subject, seed in (*itertools.product(small, range(3)), (mobilenet(), 0)):
      outcome = compare(subject, backend, seed, **settings)
      show(f"{subject.name}, input {seed}, on {name}", outcome, verdict_of(outcome) == "rounding")
      if outcome.status == "mismatch":  # A run that matches or cannot compile is not counted.
        verdicts[verdict_of(outcome)] += 1
  total, faults, unsure = verdicts.total(), verdicts["fault"], verdicts["undetermined"]
  yield f"clean runs that differ: {total} (goal: at least 30)", total >= 30
  yield f"clean runs called fault: {faults} (goal: 0)", not faults
  yield f"clean runs undetermined: {unsure} (goal: at most 10%)", unsure <= 0.1 * total


def main() -> int:
  names = ("timing", "divergences", "seeded", "clean")
  parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
  parser.add_argument("sections", nargs="*", help=f"any of {', '.join(names)}; by default, all")
  parser.add_argument("--every_place", action="store_true", help="seed every layer of MobileNetV2")
  parser.add_argument("--timed_backends", nargs="+", choices=BACKENDS, default=list(BACKENDS))
  parser.add_argument("--repeats", type=int, default=3, help="of each time; the median counts")
  options = parser.parse_args()
  if unknown := set(options.sections) - set(names):
    parser.error(f"there is no section {unknown.pop()}. The sections are {', '.join(names)}.")
  goals = []
  with tempfile.TemporaryDirectory() as folder:
    # A longer budget than the default, so that a busy machine changes no verdict.
    settings = {"artifacts_dir": folder, "diagnosis_timeout": 600.0}
    sections = {
      "timing": diagnosis_timing.goals(settings, options.timed_backends, options.repeats),
      "divergences": divergences(settings),
      "seeded": seeded(settings, options.every_place),
      "clean": clean(settings),
    }
    for name in names:
      if name in (options.sections or names):
        print(name, flush=True)
        goals += sections[name]
  print()
  for line, is_met in goals:
    print(f"{'met   ' if is_met else 'MISSED'} {line}")
  return int(not all(is_met for _, is_met in goals))


if __name__ == "__main__":
  sys.exit(main())
