"""Opening and judging stored traces, by the same rules as a test."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.cli.console import UsageError
from pyiree_tf_support.engine import judge
from pyiree_tf_support.reports.outcome import Report
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

MANIFEST, BUNDLED_TRACE = "bundle.json", "trace"


def add_tolerance_arguments(parser: argparse.ArgumentParser) -> None:
  for name, kind in (("rtol", "relative"), ("atol", "absolute")):
    parser.add_argument(f"--{name}", type=float, help=f"The {kind} tolerance for every call.")


def tolerance_of(arguments: argparse.Namespace) -> Tolerance:
  return Tolerance(arguments.rtol, arguments.atol)


def load(path: Path, override: Tolerance = BY_DTYPE) -> Trace:
  """Returns the trace in a folder or a bundle, with `override` as each call's tolerance."""
  if not path.exists():
    raise UsageError(f"{path} does not exist. Give the folder of a saved trace.")
  if (path / MANIFEST).is_file():
    path /= BUNDLED_TRACE
  elif not (path / "metadata.pkl").exists():
    for depth in ("*", "traces/*", "*/traces/*", "*/*/traces/*"):
      if inner := next(path.glob(f"{depth}/metadata.pkl"), None):
        raise UsageError(f"{path} is not a whole trace. Give one such as {inner.parent}")
  trace = Trace.load(path)
  for call in trace.calls:
    chosen = override.otherwise(Tolerance(call.rtol, call.atol))
    call.rtol, call.atol = dataclasses.astuple(chosen)
  return trace


def judged(name: str, reference: Trace, targets: Sequence[Trace]) -> Report:
  """Returns the report of a test that recorded these traces."""
  # Nothing stored says whether a trace function expected the error that its last call raised.
  failed_last = bool(reference.calls and reference.calls[-1].failure)
  run = judge.Run(reference, fatal_call=len(reference.calls) - 1 if failed_last else None)
  report = Report(name, reference.module_name, reference.function_name, judge.judge_reference(run))
  for target in targets:
    findings = list(compare.findings(reference, target))
    report.outcomes[target.backend_id] = judge.judge_target(run, judge.Run(target), findings)
  if report.reference and (empty := judge.emptiness(reference)):
    report.problems.append(empty)
  elif report.reference:
    report.warnings = judge.warnings(reference, [target.backend_tolerance for target in targets])
  judge.require_values(report, reference)
  return report
