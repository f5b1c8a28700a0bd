"""What the tests of the runners share: one file, and the verdicts that each must give it."""

import pathlib
from xml.etree import ElementTree

SAMPLE = pathlib.Path(__file__).parent / "samples/mixed_verdicts/verdicts.py"
BACKEND = "drops_signs"
PASSES = {
  "test_doubles_positive": True,
  "test_doubles_negative": False,
  "test_doubles_tiny": True,
  "test_known_failure": True,
  "test_stale_known_failure": False,
}


def passes_in(*junit_files):
  """Returns whether each test of some JUnit reports passed."""
  passes = {}
  for file in junit_files:
    for case in ElementTree.parse(file).iter("testcase"):
      passed = not any(child.tag in ("failure", "error", "skipped") for child in case)
      passes[case.get("name")] = passes.get(case.get("name"), True) and passed
  return passes
