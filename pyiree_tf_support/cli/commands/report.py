"""`pyiree-tf report`."""

import argparse
import dataclasses
from pathlib import Path

from pyiree_tf_support.cli.console import Console
from pyiree_tf_support.reports.page import collect, document, hunts, sample_cells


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
  parser.add_argument(
    "--show_samples",
    action="store_true",
    help="Show the samples that were kept under --show_samples. The page then holds your data.",
  )


def run(arguments: argparse.Namespace, console: Console) -> bool:
  page = arguments.output.absolute()
  console.begin("Reading results", announce=False)
  found = collect.results_of_runs(arguments.folders)
  has_samples = sample_cells.are_in(found.entries)
  if not arguments.show_samples:
    sample_cells.remove_from(found.entries)
    if has_samples:
      console.note("The results hold samples of your data. Add --show_samples to show them.")
  elif has_samples:
    console.note("The page holds samples of your data.")
  else:
    console.note("These results hold no samples. Validate again with --show_samples.")
  tests_by_ending = document.write(page, found.entries, hunts=found.hunts)
  hunted = hunts.totals(hunts.merge(found.hunts))
  counts = {ending: tests_by_ending[ending] for ending in ("failed", "passed", "skipped")}
  summary = ", ".join(f"{count} {ending}" for ending, count in counts.items() if count)
  if hunted.hunts:
    summary = f"{summary}; {hunted}" if summary else str(hunted)
  elif not counts["failed"] and not counts["passed"]:
    console.note("Nothing was compared: these tests were only compiled.")
  fields = {"page": str(page), "tests": counts, "hunts": dataclasses.asdict(hunted)}
  console.result(f"{summary}: {page}", fields)
  return not counts["failed"] and not hunted.failed and counts["passed"] + hunted.hunts > 0
