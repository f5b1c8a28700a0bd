"""How long a diagnosis takes, beside the model's own cold compile."""

import collections
import concurrent.futures
import multiprocessing
import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Any

from benchmarks import diagnosis_harness, diagnosis_models
from benchmarks.diagnosis_models import Subject
from benchmarks.diagnosis_runs import BACKENDS, compare, verdict_of
from benchmarks.seeded_faults import faulty, scaled

_SMALL_GRAPH_SECONDS, _COLD_COMPILES = 5.0, 3
_COMPILE = "cold compile"

# A graph, a backend, and the verdict that is due or else `_COMPILE`.
Key = tuple[str, str, str]


def goals(
  settings: dict[str, Any], backends: Sequence[str], repeats: int
) -> Iterator[tuple[str, bool]]:
  """Each repeat has a process of its own, since a process remembers whatever it has compiled."""
  times = collections.defaultdict(list)
  for _ in range(repeats):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
      for key, seconds in process.submit(_time_all, settings, backends).result().items():
        times[key].append(seconds)
  for (graph, backend, verdict), seconds in times.items():
    if verdict == _COMPILE:
      continue
    took, cold = statistics.median(seconds), statistics.median(times[graph, backend, _COMPILE])
    limit = _COLD_COMPILES * cold if graph == "MobileNetV2" else _SMALL_GRAPH_SECONDS
    line = (
      f"{graph} on {backend}, {verdict}: {took:.1f} s, from {min(seconds):.1f} to "
      f"{max(seconds):.1f} (goal: {limit:.1f} s; {_COMPILE} {cold:.1f} s)"
    )
    yield line, took <= limit


def _time_all(settings: dict[str, Any], backends: Sequence[str]) -> dict[Key, float]:
  settings = {**settings, "compile_cache": False}
  for name in backends:  # Starts the workers, which is no part of a compile.
    compare(diagnosis_models.recurrent(), BACKENDS[name](), diagnose=False, **settings)
  times = {}
  for subject in (diagnosis_models.fifty_ops(), diagnosis_models.mobilenet()):
    compare(subject, "tf", diagnose=False, **settings)  # Nor is tracing.
    for name in backends:
      for what, seconds in _time_one(subject, name, settings):
        print(f"  {subject.name} on {name}, {what}: {seconds:.1f} s", flush=True)
        times[subject.name, name, what] = seconds
  return times


def _time_one(subject: Subject, name: str, settings: dict[str, Any]) -> Iterator[tuple[str, float]]:
  """Each time is a comparison's, less that of one which neither compiles nor diagnoses."""

  def seconds(backend: str, verdict: str | None = None) -> float:
    start = time.perf_counter()
    outcome = compare(subject, backend, diagnose=bool(verdict), **settings)
    took = time.perf_counter() - start
    found = outcome.diagnosis
    if verdict and (
      verdict_of(outcome) != verdict or (verdict == "fault" and not (found and found.reproducer))
    ):
      raise RuntimeError(f"{subject.name} on {name} was to be a whole {verdict}, and is {found}")
    return took

  places = diagnosis_models.faults_for(subject)["scaled by 1.0001"]
  fault = scaled(places[len(places) // 2].name)
  variants = {"rounding": BACKENDS[name](), "fault": faulty(BACKENDS[name](), fault)}
  for verdict, backend in variants.items():
    registered = diagnosis_harness.register(backend)
    cold, warm = seconds(registered), seconds(registered)
    if verdict == "rounding":  # Seeding the fault makes the other's compile longer.
      yield _COMPILE, cold - warm
    yield verdict, seconds(registered, verdict) - warm
