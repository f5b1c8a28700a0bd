"""`pyiree-tf replay`."""

import argparse
from pathlib import Path

from pyiree_tf_support.bundles.replay import replay
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.support.settings import Settings, backend_names


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("trace", type=Path, help="A bundle, or the folder of a saved trace.")
  parser.add_argument(
    "--program", type=Path, help="The .vmfb or .tflite file to run. By default, the trace's own."
  )
  parser.add_argument("--device", help="IREE's device, such as local-task or cuda://1.")
  parser.add_argument(
    "--target_backends", help="Which of a bundle's backends to run. By default, all that can run."
  )
  parser.add_argument(
    "--run_timeout",
    type=float,
    default=Settings.run_timeout,
    help="The seconds that one call may take.",
  )
  options.add_tolerance_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  targets = backend_names(arguments.target_backends)
  settings = Settings(target_backends=targets, run_timeout=arguments.run_timeout)
  given = (arguments.trace, arguments.program, arguments.device, options.tolerance_of(arguments))
  return console.report(replay(*given, settings, console))
