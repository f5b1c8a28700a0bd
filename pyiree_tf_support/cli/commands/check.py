"""`pyiree-tf check`."""

import argparse
import contextlib
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import run_log
from pyiree_tf_support.engine.check import Check
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import flags

if TYPE_CHECKING:
  from pyiree_tf_support.models.model import Model


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument(
    "--program",
    metavar="FILE",
    type=Path,
    action="append",
    default=[],
    help="A .tflite or .vmfb of yours to check, or a C array of one.",
  )
  options.add_file_arguments(parser)
  options.add_write_test_argument(parser)
  options.add_flags(parser, options.COMPILE_FLAGS + options.RUN_FLAGS)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = flags.current_settings(**options.given_flags(arguments))
  options.require_new_test(arguments.write_test)
  with contextlib.closing(run_log.current()) as log:
    log.begin(settings)
    check = Check(options.check_options_of(arguments), console)
    check.fit_to_backends(settings)
    if arguments.write_test:
      from pyiree_tf_support.testing import written_test

      written_test.write(arguments.write_test, check, options.given_flags(arguments))
      console.note(f"The same check as a test: {arguments.write_test}")
    # The check builds the model itself, so this callback collects it for the notes below.
    models: set[Model] = set()
    check.after_call = lambda runner: models.add(runner.executable.model)
    with console.sparingly():
      report = check.run(settings)
    if not report:
      _note_layers_in_training_mode(models, console)
  return console.comparison(report, names_artifacts=True)


def _note_layers_in_training_mode(models: Iterable["Model"], console: Console) -> None:
  """Adds a note for each graph with a layer in training mode, such as an active `Dropout`.

  That may be why a conversion failed, and the converter's own message names only the random ops.
  """
  from pyiree_tf_support.diagnosis.graph import training_mode

  for model in models:
    for graph in model.graphs():
      left_on = training_mode.find(graph)
      if left_on:
        console.note(sentence(left_on))
