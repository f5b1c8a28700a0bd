"""Running many random programs on a backend in one compile, to see which of them go wrong.

A `Miss` is a program that goes wrong. A *refusal* is a miss in which the backend says that it does
not support the program. The *kind* of a line is its op and dtypes (see `abilities.py`).
"""

import dataclasses
import weakref
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.compiling.abilities import Calibrates, on_route
from pyiree_tf_support.backends.compiling.backend import Backend
from pyiree_tf_support.backends.core.programs import Arrays, ScreeningJob
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.engine import runtime_remarks
from pyiree_tf_support.hunting import deviation
from pyiree_tf_support.hunting.abilities import Abilities, kind_of
from pyiree_tf_support.hunting.miss import WRONG_VALUE, Miss, is_mentioned, lines_named_in
from pyiree_tf_support.hunting.program import RandomProgram, joined
from pyiree_tf_support.models import interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support import turns
from pyiree_tf_support.support.errors import BackendError, Failure, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import CallRecord

# Programs in one compile. A larger batch compiles no faster, and is refused more often.
_PROGRAMS_TOGETHER = 12
# Programs of one line are far smaller, so more of them share a compile.
_LINES_TOGETHER = 36
# How often a refused program is tried, each time without the lines found to be refused. More rounds
# would save more programs, at a compile for each.
_ROUNDS = 3


class Sifted(NamedTuple):
  """The result of `Screen.sift`.

  `ran` has the programs that were not refused, without the lines that were cut out of them.
  `misses` has what went wrong, except the refusals of single lines, which are no bugs.
  """

  ran: list[RandomProgram]
  misses: list[Miss]


class Screen:
  """A quick look at many programs on one backend, with no diagnosis.

  It learns which kinds of line the backend cannot run at all, and cuts those out of programs.
  """

  def __init__(self, named: NamedBackend, settings: Settings) -> None:
    self.named = named
    self.abilities = Abilities()
    # A batch of random programs is seldom compiled twice, and would only crowd the cache.
    self._settings = dataclasses.replace(settings, compile_cache=False)
    # TensorFlow cannot make their graphs, or the runtime has left them wholly to another.
    self._untested = weakref.WeakSet[RandomProgram]()

  def sift(self, programs: Sequence[RandomProgram]) -> Sifted:
    """Runs as much of each program as the backend supports, and returns what went wrong.

    Each new kind of line is first tried alone. Then each round cuts out the lines known to be
    refused, and runs the programs. If one is still refused, its suspected lines are tried alone,
    and it goes into the next round if that has shown more lines to cut.
    """
    ran = []
    misses = self._learn_from_single_lines(self._untried_lines(programs))
    for _ in range(_ROUNDS):
      programs = self._cut_refused_lines(programs)
      refusals = {}
      for miss in self._run_in_batches(programs, _PROGRAMS_TOGETHER):
        if miss.is_refusal:
          refusals[miss.program] = miss
        else:
          misses.append(miss)
      ran += [each for each in programs if each not in refusals and each not in self._untested]
      misses += self._learn_from_single_lines(_suspected_lines(refusals.values()))
      programs = []
      for program, miss in refusals.items():
        if self.abilities.runnable(program) is program:
          misses.append(miss)  # It is refused, though each of its lines is taken.
        else:
          programs.append(program)
    return Sifted(ran, misses)

  def _untried_lines(self, programs: Sequence[RandomProgram]) -> list[RandomProgram]:
    """Returns one line of each untried kind as a program, taken from the first program with one."""
    by_kind = {}
    for program in reversed(programs):
      for line in program.lines:
        if self.abilities.is_untried(program, line):
          by_kind[kind_of(program, line)] = (program, line)
    return [program.only([line.name]) for program, line in by_kind.values()]

  def _cut_refused_lines(self, programs: Sequence[RandomProgram]) -> list[RandomProgram]:
    """Returns the programs without the lines that would be refused, and drops any left empty."""
    cut = [self.abilities.runnable(program) for program in programs]
    return [program for program in cut if program.lines]

  def _learn_from_single_lines(self, programs: Sequence[RandomProgram]) -> list[Miss]:
    """Runs programs of one line, and records in `abilities` which of them the backend can run.

    Returns the misses other than refusals.
    """
    # A backend often refuses every op of some dtype. Sorted by dtype, those spoil fewer batches.
    programs = sorted(programs, key=lambda program: program.values[program.outputs[0]].dtype.name)
    misses = self._run_in_batches(programs, _LINES_TOGETHER)
    failed = {miss.program for miss in misses if not miss.has_wrong_values}
    for program in programs:
      self.abilities.note(program, runs=program not in failed)
    return [miss for miss in misses if not miss.is_refusal]

  def _run_in_batches(self, programs: Sequence[RandomProgram], size: int) -> list[Miss]:
    """Runs the programs with `size` of them in each compile, and returns all the misses."""
    batches = [programs[start : start + size] for start in range(0, len(programs), size)]
    if self.named.backend.traits.converts_in_worker and len(batches) > 1:
      # One batch is traced while a worker converts another.
      by_batch = turns.map_in_turns(self.misses, batches)
    else:
      by_batch = [self.misses(batch) for batch in batches]
    return [miss for misses in by_batch for miss in misses]

  def misses(self, programs: Sequence[RandomProgram], route: str | None = None) -> list[Miss]:
    """Runs the programs in one compile, and returns those that go wrong.

    If the compile or the call fails, the programs are run again in smaller groups to find which are
    to blame. A `route` makes a backend with several ways to import a model use that one.
    """
    if not programs:
      return []
    model, inputs = _combined_model(programs)
    try:
      graph = model.methods["main"].declared_graph()
    except (TypeError, ValueError):  # A graph checks more than an eager op does.
      if len(programs) > 1:
        return self._run_each_part(_halves(programs), route)
      self._untested.add(programs[0])
      return []
    backend = calibrated_on(self.named.backend, model, graph, inputs)
    settings = on_route(backend, self._settings, route)
    # This class of job lets LiteRT's converter skip the steps that change no value.
    job = ScreeningJob(settings, self.named.id)
    record = CallRecord()
    try:
      session = backend.open(model, job).new_session()
      results = [session.call(graph, inputs, record) for _ in range(call_count(programs))]
    except Exception as error:
      failure = Failure.of(error)
      if len(programs) > 1:
        return self._split_failure(programs, failure, route, route_taken=record.route)
      # A fault of the machine or the options would spoil every program, so it ends the hunt.
      # On a backend that quantises, it counts only as a miss of this one program.
      if failure.setup_error and not backend.quantizes:
        raise BackendError.of(failure) from error
      return [Miss(programs[0], failure, record.route, named=lines_named_in(failure).get(0, ()))]
    if record.program and runtime_remarks.remarks_on(record.program).doubt:
      self._untested.update(programs)
      return []
    return self._find_wrong_values(programs, results, record.route)

  def _run_each_part(
    self, parts: Iterable[Sequence[RandomProgram]], route: str | None
  ) -> list[Miss]:
    misses = []
    for part in parts:
      misses += self.misses(part, route)
    return misses

  def _split_failure(
    self,
    programs: Sequence[RandomProgram],
    failure: Failure,
    route: str | None,
    route_taken: str | None,
  ) -> list[Miss]:
    """Returns the misses of programs that have failed together, by finding the ones to blame.

    If the tool refuses lines by name, their programs are blamed and the rest are run again.
    Otherwise two halves are run. If neither fails, the programs together count as one miss.

    `route` is the one that was asked for, if any, and `route_taken` the one that failed.
    """
    lines_by_program = lines_named_in(failure)
    if lines_by_program and failure.status == Status.UNSUPPORTED:
      refused = [
        Miss(programs[number], failure, route_taken, named=lines)
        for number, lines in lines_by_program.items()
      ]
      others = [
        program for number, program in enumerate(programs) if number not in lines_by_program
      ]
      return refused + self.misses(others, route)
    misses = self._run_each_part(_split_in_two(programs, failure), route)
    batch_miss = Miss(joined(programs), failure, route_taken, is_batch=True)
    no_part_fails = all(miss.has_wrong_values for miss in misses)
    if no_part_fails and not batch_miss.is_refusal and not self.named.backend.quantizes:
      misses.append(batch_miss)
    return misses

  def _find_wrong_values(
    self, programs: Sequence[RandomProgram], results: Sequence[Arrays], route: str | None
  ) -> list[Miss]:
    """Returns the programs that differ. `results` has the outputs of all of them, for each call."""
    misses = []
    start = 0
    for program in programs:
      end = start + len(program.outputs)
      actual = []
      for outputs in results:
        actual += [outputs[position] for position in range(start, end)]
      observed = deviation.between(_expected(program, len(results)), actual)
      if observed.size > deviation.tolerance_on(self.named.backend, program):
        misses.append(Miss(program, WRONG_VALUE, route, deviation=observed, batch=programs))
      start = end
    return misses


def call_count(programs: Sequence[RandomProgram]) -> int:
  """Returns how often to call the programs: twice if each has only one line, and else once.

  A second call shows whether the backend keeps the variables' new values. In a longer program,
  those values could move a later op's operand out of the range where that op is defined.
  """
  return 2 if all(len(program.lines) == 1 for program in programs) else 1


def calibrated_on(backend: Backend, model: Model, graph: Graph, inputs: Arrays) -> Backend:
  """Returns the backend, calibrated if it needs that. A program's inputs are its only sample."""
  if not isinstance(backend, Calibrates) or not backend.needs_calibration:
    return backend
  names = interfaces.input_names(graph, model.instance)[0]
  sample = dict(zip(names, inputs, strict=True))
  return backend.calibrated([(graph.name, sample)])


def _halves(programs: Sequence[RandomProgram]) -> list[Sequence[RandomProgram]]:
  middle = len(programs) // 2
  return [programs[:middle], programs[middle:]]


def _split_in_two(
  programs: Sequence[RandomProgram], failure: Failure
) -> list[Sequence[RandomProgram]]:
  """Splits the programs into those with an op that the failure mentions, and the others.

  If either group would be empty, it returns two halves.
  """
  suspects = [program for program in programs if is_mentioned(program, failure)]
  others = [program for program in programs if program not in suspects]
  return [suspects, others] if suspects and others else _halves(programs)


def _suspected_lines(refusals: Iterable[Miss]) -> list[RandomProgram]:
  """Returns one-line programs: the lines that each refusal names, or all of its lines if none."""
  suspects = []
  for miss in refusals:
    names = miss.named or [line.name for line in miss.program.lines]
    suspects += [miss.program.only([name]) for name in names]
  return suspects


def _expected(program: RandomProgram, calls: int) -> list[np.ndarray]:
  """Returns the right outputs of so many calls in a row."""
  if calls == 1 or not program.has_state:
    return [program.values[name] for name in program.outputs] * calls
  inputs = [tf.constant(program.values[name]) for name in program.inputs]
  variables = program.new_variables()
  expected = []
  for _ in range(calls):
    expected += [np.asarray(result) for result in program.run(inputs, variables)]
  return expected


def _combined_model(programs: Sequence[RandomProgram]) -> tuple[Model, list[np.ndarray]]:
  """Returns a model whose one function `main` runs all the programs, and its inputs."""
  variables = [program.new_variables() for program in programs]

  def main(*tensors: tf.Tensor) -> list[tf.Tensor]:
    results = []
    start = 0
    for number, program in enumerate(programs):
      end = start + len(program.inputs)
      with tf.name_scope(f"p{number}"):  # A tool's messages then say which program they are about.
        results += program.run(tensors[start:end], variables[number])
      start = end
    return results

  specs = []
  inputs = []
  for program in programs:
    for name in program.inputs:
      specs.append(tf.TensorSpec(program.shape_of(name), program.values[name].dtype))
      inputs.append(program.values[name])
  return Model.from_function("main", main, specs), inputs
