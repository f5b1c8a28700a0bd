"""Opening and judging stored traces, by the same rules as a test."""

from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.engine import judge
from pyiree_tf_support.reports.comparison_facts import SavedTolerancesDiffer
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import BY_DTYPE, Tolerance

# In a bundle: the file that makes it one, and the folder of the reference's trace.
MANIFEST = "bundle.json"
BUNDLED_TRACE = "trace"

_TRACE_FILE = "metadata.pkl"  # Every trace's folder has it.
# Where traces lie below the folders that a user may give by mistake, the nearest first.
_PLACES_OF_TRACES = ("*", "traces/*", "*/traces/*", "*/*/traces/*")


def load(path: Path, override: Tolerance = BY_DTYPE) -> Trace:
  """Returns the trace in a folder or a bundle, with `override` as each call's tolerance."""
  if not path.exists():
    raise UsageError(f"{path} does not exist. Give the folder of a saved trace.").fixed_by(
      corrections.for_path(path)
    )
  if not (path / _TRACE_FILE).exists() and not (path / MANIFEST).is_file():
    inner = _some_trace_below(path)
    if inner:
      raise UsageError(f"{path} is not a whole trace. Give one such as {inner}")
  trace = Trace.load(trace_in(path))
  for call in trace.calls:
    chosen = override.otherwise(Tolerance(call.rtol, call.atol))
    call.rtol, call.atol = chosen.rtol, chosen.atol
  return trace


def _some_trace_below(folder: Path) -> Path | None:
  for place in _PLACES_OF_TRACES:
    for file in folder.glob(f"{place}/{_TRACE_FILE}"):
      return file.parent
  return None


def compare_folders(
  reference: Path, target: Path, tolerance: Tolerance, progress: Progress
) -> Report:
  """Returns the report on two saved traces, which must be of two runs."""
  expected, actual = load(reference, tolerance), load(target, tolerance)
  if trace_in(reference).samefile(trace_in(target)):
    raise UsageError(f"Both traces are {target}, which proves nothing. Give two traces.")
  if expected.recording_id and expected.recording_id == actual.recording_id:
    raise UsageError(
      f"{reference} and {target} are copies of one recording, which proves nothing. Give the "
      "traces of two runs."
    )
  pairs = zip(expected.calls, actual.calls, strict=False)
  if not all(compare.same_tolerances(theirs, ours) for theirs, ours in pairs):
    progress.note(sentence(SavedTolerancesDiffer()))
  return judged("compare", expected, [actual])


def judged(name: str, reference: Trace, targets: Sequence[Trace]) -> Report:
  """Returns the report of a test that recorded these traces."""
  recording = Recording(None, reference)
  # Nothing stored says whether a trace function expected the error that its last call raised.
  if reference.calls and reference.calls[-1].failure:
    recording.fatal_call = len(reference.calls) - 1
  own_outcome = judge.judge_reference(recording)
  report = Report(name, reference.module_name, reference.function_name, own_outcome)
  for target in targets:
    findings = list(compare.findings(reference, target))
    outcome = judge.judge_target(recording, Recording(None, target), findings)
    report.outcomes[target.backend_id] = outcome
  tolerances = [Tolerance(*target.backend_tolerance) for target in targets]
  judge.add_remarks(report, reference, tolerances, requires_values=True)
  return report


def trace_in(path: Path) -> Path:
  """Returns the folder of a bundle's trace, or `path` itself if it is no bundle."""
  return path / BUNDLED_TRACE if (path / MANIFEST).is_file() else path
