"""`pyiree-tf bisect`."""

import argparse
import dataclasses

from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.hunting import bisection


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "reproducer", metavar="REPRODUCER", help="The folder that a diagnosis wrote, or its run.sh."
  )
  parser.add_argument("--good", metavar="VERSION", help="The oldest release to consider.")
  parser.add_argument("--bad", metavar="VERSION", help="The newest release to consider.")
  parser.add_argument("--releases_dir", metavar="DIR", help="Where to keep the installed releases.")


def run(arguments: argparse.Namespace, console: Console) -> bool:
  """Returns whether a release with the bug was found, which here is success: exit code 0."""
  result = bisection.bisect(
    arguments.reproducer,
    good=arguments.good,
    bad=arguments.bad,
    cache=arguments.releases_dir,
    progress=console,
  )
  console.result(str(result), dataclasses.asdict(result))
  return bool(result.first_bad)
