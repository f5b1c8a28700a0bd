"""The way in: whether a backend's file has its source's weights. Neither of the two is run."""

import functools
from collections.abc import Collection

from pyiree_tf_support.backends.core.opened_file import KERAS_EXPORTS, FileFunction
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.budget import Budget, Undecided
from pyiree_tf_support.diagnosis.files import file_worker
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.undisturbed import undisturbed
from pyiree_tf_support.diagnosis.weights import conclusion, control
from pyiree_tf_support.diagnosis.weights.account import Account
from pyiree_tf_support.diagnosis.weights.conclusion import ComparedFunction, WeightFinding
from pyiree_tf_support.diagnosis.weights.findings import findings_of
from pyiree_tf_support.diagnosis.weights.source import FlatSource
from pyiree_tf_support.diagnosis.weights.source_conclusion import SourceConclusion
from pyiree_tf_support.diagnosis.weights.weight_facts import MethodNotTraced, NoSuchMethod
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.variables import Variable
from pyiree_tf_support.support.errors import BackendError


def start(runner: Runner) -> None:
  """Starts the worker that will read the file, without waiting for it."""
  if runner.backend.shows_tensors:
    file_worker.start()


def signatures_of(runner: Runner, ran: Collection[str] = ()) -> list[str]:
  """Returns the source's methods that the file has a signature for, each under one name.

  Args:
    ran: The methods to leave out, by any of their names.
  """
  methods = runner.executable.model.methods
  try:
    names = {graph.name for graph in runner.executable.file_functions()}
  except BackendError:  # The file cannot be read, which its calls have said.
    return []
  left_out = {methods[name].name for name in ran if name in methods}
  # Keras exports one function under two names. Both are left out together, or one is listed.
  if left_out.intersection(KERAS_EXPORTS):
    left_out.update(KERAS_EXPORTS)
  names -= left_out
  first_name, second_name = KERAS_EXPORTS
  if first_name in names:
    names.discard(second_name)
  return sorted(names)


def compare_weights(runner: Runner, budget: Budget) -> Diagnosis:
  """Compares every constant of the runner's file with the source's. It never raises.

  The result's `weights` is `confirmed`, `different` or `unconfirmed`.
  """

  def compare_all() -> Diagnosis:
    with undisturbed(budget):
      return _compare_all(runner, budget)

  return conclusion.whatever_happens(compare_all)


def _compare_all(runner: Runner, budget: Budget) -> Diagnosis:
  """Compares each function of the file. One that matches no method of the source is a doubt."""
  model = runner.executable.model
  compared = _compare_functions(runner, budget)
  for name in runner.executable.unmatched_functions():
    why = MethodNotTraced() if name in model.methods else NoSuchMethod()
    compared[name] = ComparedFunction(name, [WeightFinding(why)])
  drawn = SourceConclusion(model, runner.backend.is_prebuilt, has_several=len(compared) > 1)
  return drawn.diagnosis(list(compared.values()))


def _compare_functions(runner: Runner, budget: Budget) -> dict[str, ComparedFunction]:
  """Compares each function of the file that stands for a method of the source."""
  functions = runner.executable.file_functions()
  if not functions:
    raise Undecided("the file has no function for a method of the source")
  written: set[Variable] = set()
  for graph in functions:
    written.update(graph.written)
  comparisons = [
    (graph.name, functools.partial(_compare, runner, graph, function, written, budget))
    for graph, function in functions.items()
  ]
  return conclusion.compare_each(comparisons)


def _compare(
  runner: Runner,
  graph: Graph,
  function: FileFunction,
  written: Collection[Variable],
  budget: Budget,
) -> ComparedFunction:
  """Compares one function. `written` has the variables that any of the methods assigns to."""
  budget.begin("comparing the file's weights with the source's")
  reader = file_worker.reader_of(function.program, budget)
  steps = reader.steps(function.name, function.inputs, function.outputs)
  if steps.unassigned:
    return ComparedFunction(graph.name, unassigned=steps.unassigned)
  source = FlatSource(graph, written, budget)
  account = Account(source, steps, reader, budget)

  def get_control() -> Account | None:
    """Returns the account of a fresh conversion of the source, or None if there is none."""
    fresh = control.convert(runner, graph, function, budget)
    if not fresh:
      return None
    if fresh is function:  # The file is a fresh conversion, and so is its own control.
      return account
    # Places compare only if both files, or neither, know which input and output is which.
    inputs = fresh.inputs if function.inputs else ()
    outputs = fresh.outputs if function.outputs else ()
    fresh_reader = file_worker.reader_of(fresh.program, budget)
    fresh_steps = fresh_reader.steps(fresh.name, inputs, outputs)
    if fresh_steps.unassigned:
      return None
    return Account(source, fresh_steps, fresh_reader, budget)

  findings = findings_of(account, get_control)
  return ComparedFunction(graph.name, findings, layers=len(account.layers))
