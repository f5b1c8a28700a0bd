"""Runs a test file that is declared to fail: `expect_failure.py <test file> [flags]`.

It passes only when a target backend failed a comparison. A test that fails for another reason, such
as a bad import or flag, says nothing about the backend.
"""

import os
import runpy
import sys

from pyiree_tf_support.engine import run_log
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import Status


def run_test_file() -> bool:
  """Returns whether the file passed."""
  del sys.argv[0]
  sys.path[0] = os.path.dirname(os.path.abspath(sys.argv[0]))
  try:
    runpy.run_path(sys.argv[0], run_name="__main__")
  except SystemExit as ending:
    return not ending.code
  return True


def main() -> None:
  reports: list[Report] = []
  run_log.current().listeners.append(reports.append)
  os.environ.pop("XML_OUTPUT_FILE", None)  # Bazel then writes one that agrees with the exit status.
  if run_test_file():
    sys.exit("This configuration now passes. Remove it from failing_configurations.")
  outcomes = [outcome for report in reports for outcome in report.values()]
  if all(outcome or outcome.status == Status.INCONCLUSIVE for outcome in outcomes):
    sys.exit("The test failed, but no target backend did. Fix the error above.")
  print("A backend failed, as failing_configurations declares.", file=sys.stderr)


if __name__ == "__main__":
  main()
