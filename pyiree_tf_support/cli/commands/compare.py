"""`pyiree-tf compare`."""

import argparse
from pathlib import Path

from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.engine import saved_traces


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "reference", type=Path, metavar="REFERENCE", help="The trace whose answers count as right."
  )
  parser.add_argument("target", type=Path, metavar="TARGET", help="The trace to check.")
  options.add_tolerance_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  tolerance = options.tolerance_of(arguments)
  report = saved_traces.compare_folders(arguments.reference, arguments.target, tolerance, console)
  return console.comparison(report)
