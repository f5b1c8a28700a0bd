"""`pyiree-tf replay`."""

import argparse
from pathlib import Path

from pyiree_tf_support.bundles.replay import replay
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.support.settings import Settings, backend_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "trace", type=Path, metavar="TRACE", help="A bundle, or the folder of a saved trace."
  )
  parser.add_argument(
    "--program",
    metavar="FILE",
    type=Path,
    help="The .vmfb or .tflite file to run, or a C array of one. By default, the trace's own.",
  )
  options.add_file_arguments(parser)
  parser.add_argument(
    "--target_backends",
    metavar="NAMES",
    help="Which of a bundle's backends to run. By default, all that can run.",
  )
  parser.add_argument(
    "--run_timeout",
    type=float,
    default=Settings.run_timeout,
    metavar="SECONDS",
    help=f"The seconds that one call may take in a worker. By default, {Settings.run_timeout:g}.",
  )
  parser.add_argument(
    "--allow_code",
    action="store_true",
    help="Load the runtime class that the .pyiree_tf.json file beside a program names, or a "
    "bundle's delegate. A .vmfb, and a bundle's runtime class, run without this.",
  )
  options.add_tolerance_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  targets = backend_names(arguments.target_backends)
  settings = Settings(target_backends=targets, run_timeout=arguments.run_timeout)
  report = replay(
    arguments.trace,
    program=arguments.program,
    options=options.file_options_of(arguments),
    tolerance=options.tolerance_of(arguments),
    settings=settings,
    progress=console,
    allow_code=arguments.allow_code,
  )
  return console.comparison(report)
