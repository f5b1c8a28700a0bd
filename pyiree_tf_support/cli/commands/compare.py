"""`pyiree-tf compare`."""

import argparse
from pathlib import Path

from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.engine import saved_traces
from pyiree_tf_support.traces.compare import is_one_recording, same_tolerances


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("reference", type=Path, help="The trace whose answers count as right.")
  parser.add_argument("target", type=Path, help="The trace to check.")
  saved_traces.add_tolerance_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  tolerance = saved_traces.tolerance_of(arguments)
  reference = saved_traces.load(arguments.reference, tolerance)
  target = saved_traces.load(arguments.target, tolerance)
  if arguments.reference.samefile(arguments.target):
    raise UsageError(f"Both traces are {arguments.target}, which proves nothing. Give two traces.")
  if is_one_recording(reference, target):
    raise UsageError(
      f"{arguments.reference} and {arguments.target} are copies of one recording, which proves "
      "nothing. Give the traces of two runs."
    )
  pairs = zip(reference, target, strict=False)
  if not all(same_tolerances(ours, theirs) for ours, theirs in pairs):
    console.note("The traces were recorded with different tolerances. Pass --rtol and --atol.")
  return console.report(saved_traces.judged("compare", reference, [target]))
