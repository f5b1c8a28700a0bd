r"""Prints a Markdown table of topics by backend, from the results that test runs saved.

  python benchmarks/backend_table.py ARTIFACTS_DIR [MORE_DIRS ...]
  python benchmarks/backend_table.py ARTIFACTS_DIR --rows '^math_test\.(\w+)\.'

A cell counts the comparisons that matched. A known failure is no match. When several runs hold
the same comparison the newest counts, and a backend that ran counts before one that only compiled.
"""

import argparse
import collections
import re
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report

ROW_FOR_EACH_FILE = r"^(\w+)_test\."

# The outcomes of each row, by backend.
Rows = dict[str, dict[str, list[Outcome]]]


def load_reports(folders: Iterable[Path]) -> list[Report]:
  """Returns the reports below these folders, oldest first."""
  paths = [path for folder in folders for path in folder.rglob(f"*{results.SUFFIX}")]
  return [results.load(path) for path in sorted(paths, key=lambda path: path.stat().st_mtime_ns)]


def only_compiled(outcome: Outcome) -> bool:
  return outcome.status == "skipped" and "--compile_only" in outcome.summary


def deciding_reports(reports: Iterable[Report]) -> dict[tuple[str, str], Report]:
  """Returns the report that counts for each test and backend."""
  chosen: dict[tuple[str, str], Report] = {}
  for report in reports:
    for backend, outcome in report.items():
      earlier = chosen.get((report.test, backend))
      ran_earlier = earlier is not None and not only_compiled(earlier[backend])
      if outcome.status != "skipped" or (only_compiled(outcome) and not ran_earlier):
        chosen[report.test, backend] = report
  return chosen


def group(chosen: dict[tuple[str, str], Report], pattern: re.Pattern[str]) -> Rows:
  rows: Rows = collections.defaultdict(lambda: collections.defaultdict(list))
  for (test, backend), report in chosen.items():
    rows[pattern.search(test)[1]][backend].append(report[backend])
  return rows


def cell(outcomes: Sequence[Outcome], compile_only: bool, with_share: bool = False) -> str:
  if not outcomes:
    return "-"
  good = [o for o in outcomes if o.status == "match" or (compile_only and only_compiled(o))]
  text = f"{len(good)}/{len(outcomes)}"
  if len(good) < len(outcomes):
    text = f"**{text}**"
  if with_share:
    text += f", {len(good) / len(outcomes):.1%}"
  through_xla = sum(outcome.route == "xla" for outcome in good)
  return f"{text} ({through_xla} xla)" if through_xla else text


def format_table(rows: Rows, backends: Sequence[str], heading: str) -> str:
  columns = {b: [outcome for row in rows.values() for outcome in row[b]] for b in backends}
  # A column is of runs or of compiles, so that a compile is never counted as a match.
  compile_only = {
    backend: any(map(only_compiled, outcomes)) and all(o.status != "match" for o in outcomes)
    for backend, outcomes in columns.items()
  }
  lines = [
    [heading, *(f"`{b}`" + " (compiles)" * compile_only[b] for b in backends)],
    ["---"] * (len(backends) + 1),
    *([name, *(cell(rows[name][b], compile_only[b]) for b in backends)] for name in sorted(rows)),
    ["All", *(cell(columns[b], compile_only[b], with_share=True) for b in backends)],
  ]
  return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def parse_arguments() -> argparse.Namespace:
  parser = argparse.ArgumentParser(
    description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
  )
  parser.add_argument("folders", nargs="+", type=Path, help="the --artifacts_dir of each run")
  parser.add_argument(
    "--rows",
    default=ROW_FOR_EACH_FILE,
    type=re.compile,
    help="a pattern for 'file.Class.method' whose first group names the row; other tests are left "
    "out (default: a row for each file)",
  )
  parser.add_argument("--heading", default="Topic", help="the heading of the first column")
  arguments = parser.parse_args()
  if not arguments.rows.groups:
    parser.error("--rows needs a group, in parentheses, to name the row.")
  return arguments


def main() -> None:
  arguments = parse_arguments()
  reports = [r for r in load_reports(arguments.folders) if arguments.rows.search(r.test)]
  chosen = deciding_reports(reports)
  if not chosen:
    sys.exit("Found no results. Run the tests with --artifacts_dir, and name that folder here.")
  backends = list(dict.fromkeys(backend for _, backend in chosen))
  print(format_table(group(chosen, arguments.rows), backends, arguments.heading))
  if failed := sorted({report.test for report in chosen.values() if not report}):
    sys.exit(f"The table includes tests that failed: {', '.join(failed)}")


if __name__ == "__main__":
  main()
