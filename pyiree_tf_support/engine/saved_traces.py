"""Opening and judging stored traces, by the same rules as a test."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.engine import judge
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

MANIFEST, BUNDLED_TRACE = "bundle.json", "trace"


def load(path: Path, override: Tolerance = BY_DTYPE) -> Trace:
  """Returns the trace in a folder or a bundle, with `override` as each call's tolerance."""
  if not path.exists():
    raise UsageError(f"{path} does not exist. Give the folder of a saved trace.")
  if not (path / "metadata.pkl").exists() and not (path / MANIFEST).is_file():
    for depth in ("*", "traces/*", "*/traces/*", "*/*/traces/*"):
      if inner := next(path.glob(f"{depth}/metadata.pkl"), None):
        raise UsageError(f"{path} is not a whole trace. Give one such as {inner.parent}")
  trace = Trace.load(trace_in(path))
  for call in trace.calls:
    chosen = override.otherwise(Tolerance(call.rtol, call.atol))
    call.rtol, call.atol = dataclasses.astuple(chosen)
  return trace


def compare_folders(
  reference: Path, target: Path, tolerance: Tolerance, progress: Progress
) -> Report:
  expected, actual = load(reference, tolerance), load(target, tolerance)
  if trace_in(reference).samefile(trace_in(target)):
    raise UsageError(f"Both traces are {target}, which proves nothing. Give two traces.")
  if expected.recording_id and expected.recording_id == actual.recording_id:
    raise UsageError(
      f"{reference} and {target} are copies of one recording, which proves nothing. Give the "
      "traces of two runs."
    )
  if not all(map(compare.same_tolerances, expected, actual)):
    progress.note("The traces were recorded with different tolerances. Pass --rtol and --atol.")
  return judged("compare", expected, [actual])


def judged(name: str, reference: Trace, targets: Sequence[Trace]) -> Report:
  """Returns the report of a test that recorded these traces."""
  made = Recording(None, reference)
  # Nothing stored says whether a trace function expected the error that its last call raised.
  if reference.calls and reference.calls[-1].failure:
    made.fatal_call = len(reference.calls) - 1
  report = Report(name, reference.module_name, reference.function_name, judge.judge_reference(made))
  for target in targets:
    findings = list(compare.findings(reference, target))
    report.outcomes[target.backend_id] = judge.judge_target(made, Recording(None, target), findings)
  judge.add_remarks(report, reference, (target.backend_tolerance for target in targets))
  judge.require_values(report, reference)
  return report


def trace_in(path: Path) -> Path:
  return path / BUNDLED_TRACE if (path / MANIFEST).is_file() else path
