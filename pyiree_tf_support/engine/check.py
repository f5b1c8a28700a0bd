"""From the command line to a model and its calls. What can be refused early is, before TF loads."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.datasets import input_files
from pyiree_tf_support.engine import saved_traces
from pyiree_tf_support.models import model_files
from pyiree_tf_support.models.model_files import ModelFile
from pyiree_tf_support.support.errors import CallError

if TYPE_CHECKING:
  from pyiree_tf_support.engine.model_under_test import Recipe
  from pyiree_tf_support.engine.planned_calls import Calls


@dataclasses.dataclass(frozen=True)
class Subject:
  file: ModelFile
  recipe: "Recipe"
  calls: "Calls"


def load(arguments: argparse.Namespace, console: Console) -> Subject:
  file = model_files.locate(arguments.model)
  _check_input_options(arguments)
  stored = input_files.read(arguments.input)
  tolerance = saved_traces.tolerance_of(arguments)
  trace = saved_traces.load(arguments.trace, tolerance) if arguments.trace else None
  console.loading(f"Loading {file}")
  model_files.import_tensorflow()
  from pyiree_tf_support.engine import planned_calls
  from pyiree_tf_support.engine.model_under_test import Recipe

  try:
    recipe = Recipe(file.source(), (), None, fixed=True)
    if trace is not None:
      chosen = planned_calls.from_trace(trace, arguments, recipe.model, console.note)
    elif stored:
      chosen = planned_calls.from_files(stored, arguments, recipe.model, console.note)
    else:
      chosen = planned_calls.from_signatures(arguments, recipe.model, console.note)
  except (UsageError, CallError):
    raise
  except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
    raise file.cannot_load(error) from None
  methods = recipe.model.methods
  if {id(methods[name]) for name in chosen.methods()} != set(map(id, methods.values())):
    # Compile only what is called.
    recipe = Recipe(recipe.model.source, chosen.methods(), None, fixed=True)
  return Subject(file, recipe, chosen)


def _check_input_options(arguments: argparse.Namespace) -> None:
  generating = [name for name in ("shape", "range", "edge_values") if getattr(arguments, name)]
  ways = [name for name in ("input", "trace") if getattr(arguments, name)] + generating[:1]
  ways += ["method"] * bool(arguments.trace and arguments.method)
  if len(ways) > 1:
    raise UsageError(f"--{ways[0]} and --{ways[1]} each choose the calls. Leave one of them out.")
