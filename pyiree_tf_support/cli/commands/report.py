"""`pyiree-tf report`."""

import argparse
from pathlib import Path

from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.page import collect, document


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument(
    "folders", nargs="+", type=Path, metavar="DIR", help="The --artifacts_dir of a run or a shard."
  )
  parser.add_argument(
    "-o", "--output", type=Path, default=Path("report.html"), help="By default, report.html."
  )


def run(arguments: argparse.Namespace, console: Console) -> bool:
  page = arguments.output.absolute()
  console.progress("Reading results", announce=False)
  found = []
  for folder in arguments.folders:
    here = list(collect.entries_below(folder)) if folder.is_dir() else []
    if not here:  # A shard that left nothing must not pass for one that went well.
      lack = f"holds no *{results.SUFFIX} file" if folder.is_dir() else "is not a folder"
      raise UsageError(f"{folder} {lack}. Give the --artifacts_dir of a run.")
    found += here
  verdicts = document.write(page, found)
  counts = {verdict: verdicts[verdict] for verdict in ("failed", "passed", "skipped")}
  summary = ", ".join(f"{count} {verdict}" for verdict, count in counts.items() if count)
  if not counts["failed"] and not counts["passed"]:
    console.note("Nothing was compared: these tests were only compiled.")
  console.result(f"{summary}: {page}", {"page": str(page), "tests": counts})
  return not counts["failed"] and counts["passed"] > 0
