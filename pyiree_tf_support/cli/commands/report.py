"""`pyiree-tf report`."""

import argparse
from pathlib import Path

from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.reports.page import collect, document


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "folders", nargs="+", type=Path, metavar="DIR", help="The --artifacts_dir of a run or a shard."
  )
  parser.add_argument(
    "-o",
    "--output",
    type=Path,
    default=Path("report.html"),
    metavar="FILE.html",
    help="The page to write. By default, report.html.",
  )


def run(arguments: argparse.Namespace, console: Console) -> bool:
  page = arguments.output.absolute()
  console.begin("Reading results", announce=False)
  tests_by_ending = document.write(page, collect.entries_of_runs(arguments.folders))
  counts = {ending: tests_by_ending[ending] for ending in ("failed", "passed", "skipped")}
  summary = ", ".join(f"{count} {ending}" for ending, count in counts.items() if count)
  if not counts["failed"] and not counts["passed"]:
    console.note("Nothing was compared: these tests were only compiled.")
  console.result(f"{summary}: {page}", {"page": str(page), "tests": counts})
  return not counts["failed"] and counts["passed"] > 0
