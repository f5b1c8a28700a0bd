"""Running many random programs on a backend in one compile, to see which of them go wrong."""

import collections
import dataclasses
import re
import weakref
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.backend import Backend
from pyiree_tf_support.backends.base import Arrays, ScreeningJob
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.hunting import deviation
from pyiree_tf_support.hunting.abilities import Abilities, kind_of
from pyiree_tf_support.hunting.deviation import Deviation
from pyiree_tf_support.hunting.program import RandomProgram, joined
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support import turns
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import CallRecord

_WRONG_VALUE = Failure(Status.MISMATCH, Stage.RUN, "a result differs")
_DECLINES = re.compile(
  r"^(?!(Type|Attribute|Key|Index|Name)Error).*"
  r"((un|not (\w+ )?|only (\w+ )?|n't )(support|implement)|supports? (\w+ )?only)",
  re.IGNORECASE,
)
_TOGETHER, _ROUNDS = 12, 3  # A larger batch compiles no faster, and is refused more often.


@dataclasses.dataclass(frozen=True)
class Miss:
  """A program that a backend gets wrong or fails on, by this route if it has several.

  Attributes:
    named: The lines that the tool's message is about.
    batch: The programs that were compiled together, if it has wrong values.
    is_batch: It is several programs, none of which fails without the others.
  """

  program: RandomProgram
  failure: Failure
  route: str | None
  named: Collection[str] = ()
  deviation: Deviation = Deviation()
  batch: Sequence[RandomProgram] = ()
  is_batch: bool = False

  @property
  def is_refusal(self) -> bool:
    """A runtime may refuse a type that its converter has let through."""
    is_late = self.failure.status == Status.ERROR and _DECLINES.search(self.failure.summary)
    return bool(is_late) or self.failure.status == Status.UNSUPPORTED


class Screen:
  """It learns which kinds of line the backend cannot run at all, and cuts those out of programs."""

  def __init__(self, named: NamedBackend, settings: Settings) -> None:
    self.named, self._settings = named, dataclasses.replace(settings, compile_cache=False)
    self.abilities = Abilities()
    self._untraced = weakref.WeakSet[RandomProgram]()  # No backend has seen these.

  def sift(self, programs: Sequence[RandomProgram]) -> tuple[list[RandomProgram], list[Miss]]:
    """Returns the programs as they were run, and the misses that are no refusal of one line."""
    abilities, ran = self.abilities, list[RandomProgram]()
    lines = ((p, line) for p in programs[::-1] for line in p.lines if abilities.is_untried(p, line))
    new = {kind_of(p, line): (p, line) for p, line in lines}
    found = self._try_alone([p.only([line.name]) for p, line in new.values()])
    for _ in range(_ROUNDS):
      programs = [program for program in map(abilities.runnable, programs) if program.lines]
      misses = self._in_batches(programs, _TOGETHER)
      refusals = {miss.program: miss for miss in misses if miss.is_refusal}
      found += [miss for miss in misses if not miss.is_refusal]
      ran += [p for p in programs if p not in refusals and p not in self._untraced]
      found += self._try_alone(
        [p.only([n]) for p, m in refusals.items() for n in m.named or (x.name for x in p.lines)]
      )
      programs = [program for program in refusals if abilities.runnable(program) is not program]
      found += [miss for program, miss in refusals.items() if program not in programs]
    return ran, found

  def _in_batches(self, programs: Sequence[RandomProgram], size: int) -> list[Miss]:
    batches = [programs[start : start + size] for start in range(0, len(programs), size)]
    overlaps = self.named.backend.converts_in_worker and batches[1:]
    found = turns.map_in_turns(self.misses, batches) if overlaps else map(self.misses, batches)
    return [miss for misses in found for miss in misses]

  def _try_alone(self, programs: Sequence[RandomProgram]) -> list[Miss]:
    programs = sorted(programs, key=lambda p: p.values[p.outputs[0]].dtype.name)
    misses = self._in_batches(programs, 3 * _TOGETHER)
    failed = {miss.program: miss for miss in misses if miss.failure is not _WRONG_VALUE}
    for program in programs:
      self.abilities.note(program, program not in failed)
    return [miss for miss in misses if not miss.is_refusal]

  def misses(self, programs: Sequence[RandomProgram], route: str | None = None) -> list[Miss]:
    """A failure spoils a whole compile, so that is split: by the tool's message, or in halves."""
    if not programs:
      return []
    model, inputs = _together(programs)
    halves = programs[: len(programs) // 2], programs[len(programs) // 2 :]
    try:
      graph, record = model.methods["main"].declared_graph(), CallRecord()
    except (TypeError, ValueError):  # A graph checks more than an eager op does.
      self._untraced.update(() if programs[1:] else programs)
      return [miss for half in halves if programs[1:] for miss in self.misses(half, route)]
    backend, settings = calibrated_on(self.named.backend, model, graph, inputs), self._settings
    job = ScreeningJob(backend.on_route(settings, route) if route else settings, self.named.id)
    try:
      session = backend.open(model, job).new_session()
      # A second call shows lost state. In a longer program it could leave an op's domain.
      count = 2 if all(len(program.lines) == 1 for program in programs) else 1
      calls = [session.call(graph, inputs, record) for _ in range(count)]
    except Exception as error:
      failure = Failure.of(error)
      if failure.setup_error and len(programs) == 1 and not backend.quantizes:
        raise BackendError.of(failure) from error
      named = _named_lines(failure)
      if len(programs) == 1:
        return [Miss(programs[0], failure, record.route, named[0])]
      if named and failure.status == Status.UNSUPPORTED:
        refused = [Miss(programs[i], failure, record.route, lines) for i, lines in named.items()]
        return refused + self.misses([p for i, p in enumerate(programs) if i not in named], route)
      suspects = [p for p in programs if _is_mentioned(p, failure)]
      if 0 < len(suspects) < len(programs):
        halves = suspects, [p for p in programs if p not in suspects]
      found = [miss for half in halves for miss in self.misses(half, route)]
      whole = Miss(joined(programs), failure, record.route, is_batch=True)
      is_lost = all(miss.failure is _WRONG_VALUE for miss in found)
      return found + [whole] * (is_lost and not whole.is_refusal and not backend.quantizes)
    return list(self._wrong_values(programs, calls, record.route))

  def _wrong_values(
    self, programs: Sequence[RandomProgram], calls: Sequence[Arrays], route: str | None
  ) -> Iterator[Miss]:
    end = 0
    for program in programs:
      start, end = end, end + len(program.outputs)
      expected = [program.values[name] for name in program.outputs] * len(calls)
      if program.has_state and calls[1:]:
        given = [tf.constant(program.values[name]) for name in program.inputs]
        variables = program.new_variables()
        expected = [np.asarray(result) for _ in calls for result in program.run(given, variables)]
      found = deviation.between(expected, [call[i] for call in calls for i in range(start, end)])
      if found.size > deviation.tolerance(program, self.named.backend.quantizes):
        yield Miss(program, _WRONG_VALUE, route, deviation=found, batch=programs)


def calibrated_on(backend: Backend, model: Model, graph: Graph, inputs: Arrays) -> Backend:
  """A program has one set of inputs, so those are all the samples that there are."""
  if not backend.needs_calibration:
    return backend
  names = interfaces.input_names(graph, model.instance)[0]
  return backend.calibrated([(graph.name, dict(zip(names, inputs, strict=True)))])


def _named_lines(failure: Failure) -> dict[int, set[str]]:
  """Returns the lines that the errors in a log are about, by the number of their program."""
  log = Path(failure.log).read_text(errors="replace") if failure.log else ""
  named = collections.defaultdict(set)
  for message in (line for line in log.splitlines() if "error: " in line or "{{node " in line):
    for number, name in re.findall(r"\bp(\d+)/(t\d+)/", message):
      named[int(number)].add(name)
  return named


def _is_mentioned(program: RandomProgram, failure: Failure) -> bool:
  """A guess, by which to split a batch: a runtime's `(LOG_SOFTMAX)` is our `log_softmax`."""
  words = re.findall(r"\(([A-Z_\d]+)\)|/(\w+)\.cc|(?:symbol: f?|kernel for )(\w+)", failure.summary)
  starts = tuple(word.lower().replace("_", "")[:6] for pair in words for word in pair if word)
  return any(start in line.op.replace("_", "") for line in program.lines for start in starts)


def _together(programs: Sequence[RandomProgram]) -> tuple[Model, list[np.ndarray]]:
  """Returns one function that runs the programs side by side, and its inputs."""
  variables = [program.new_variables() for program in programs]

  def main(*tensors: Any) -> list[Any]:
    remaining, results = iter(tensors), []
    for number, program in enumerate(programs):
      with tf.name_scope(f"p{number}"):
        results += program.run([next(remaining) for _ in program.inputs], variables[number])
    return results

  inputs = [(p, name) for p in programs for name in p.inputs]
  specs = [tf.TensorSpec(p.shape_of(name), p.values[name].dtype) for p, name in inputs]
  model = Model.from_function("main", main, specs)
  return model, [p.values[name] for p, name in inputs]
