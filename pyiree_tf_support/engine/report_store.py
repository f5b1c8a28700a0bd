"""Keeping one report and its traces among the artifacts, whatever made them."""

import dataclasses
import shutil
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from pyiree_tf_support.diagnosis.fair_draw import FairDraw
from pyiree_tf_support.engine import artifacts, judge, reruns, run_log
from pyiree_tf_support.engine.call_results import CallResult
from pyiree_tf_support.reports import results
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support import folders, timeline
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.traces.recording import Recording
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import text

# Folders inside that of a trace.
OP_DUMP = "op_dump"
REPRODUCER = "reproducer"

LONG_TRACE = 200  # With more calls, writing a folder for each takes longer than making them.
_LOGGED_CALLS = 20  # The log of a long trace begins with so many, to show what it is like.


def _no_excuse(backend_name: str, outcome: Outcome, calls: Sequence[CallResult]) -> list[str]:
  return []


@dataclasses.dataclass(frozen=True)
class Test:
  """The test or the command that a comparison belongs to.

  Attributes:
    origin: The file of the test or of the model, which tells apart tests of one name.
    excuse: Marks an outcome on the backend of this name if it is a known failure. Returns warnings.
    request: What was asked, if the calls that are compared do not say that.
    draw: For a validation, the samples by which a diagnosis judges the data as a whole.
    files: Which files a command was given, and how they are run.
    is_made_up: The inputs were generated, and are not the user's.
    requires_values: It fails if no call returns a value. Otherwise that is only a warning.
    only_records: It is run to record the reference's outputs, and so needs no target.
  """

  __test__ = False  # Despite its name, pytest has nothing to collect here.

  name: str
  origin: Path | None = None
  excuse: Callable[[str, Outcome, Sequence[CallResult]], list[str]] = _no_excuse
  request: str | None = None
  draw: FairDraw | None = None
  files: str = ""
  is_made_up: bool = False
  requires_values: bool = False
  only_records: bool = False

  @property
  def is_validation(self) -> bool:
    return self.draw is not None


class ReportStore:
  """One report, and where it and its traces are saved.

  Args:
    folder: The model's, among the artifacts.

  Attributes:
    reference, report: The reference's recording and the report so far, from `start_report` on.
    dumped: The id of the backend whose ops have just been dumped beside its trace.
  """

  reference: Recording
  report: Report

  def __init__(
    self, test: Test, folder: Path, target_ids: Sequence[str], settings: Settings
  ) -> None:
    self._test = test
    self._folder = folder
    self._target_ids = target_ids
    self._settings = settings
    self._request: str | None = None
    self._trace_name: str | None = None  # That of the trace's folder, the same on every backend.
    self.dumped: str | None = None

  def start_report(self, reference: Recording) -> Report:
    """Starts the report with the reference's own outcome."""
    self.reference = reference
    trace, test = reference.trace, self._test
    self._request = reruns.request_of(test.name + test.files, test.request or trace, self._settings)
    root = artifacts.root(self._settings)
    self.report = Report(
      test=test.name,
      module=trace.module_name,
      function=trace.function_name,
      reference=judge.judge_reference(reference),
      seed=self._settings.seed,
      artifacts_dir=str(self._folder),
      function_location=judge.function_location(trace),
      function_source=trace.function_source,
      origin=str(test.origin) if test.origin else None,
      request=self._request,
      artifacts_root=str(root) if self._folder.is_relative_to(root) else None,
      methods=sorted({call.method for call in trace.calls} - {READ_VARIABLES}),
    )
    return self.report

  def save_trace(self, trace: Trace, outcome: Outcome, wrong_calls: Sequence[int]) -> None:
    """Saves a backend's trace, and names its folder in the outcome.

    In a long trace, only the first call and the `wrong_calls` get a folder each.
    """
    folder = self.trace_dir(trace)
    with timeline.span(f"save {trace.backend_id}", "save"):
      # These went with the trace that is being replaced.
      shutil.rmtree(folder / REPRODUCER, ignore_errors=True)
      if trace.backend_id != self.dumped:
        shutil.rmtree(folder / OP_DUMP, ignore_errors=True)
      _write_trace(trace, folder, wrong_calls, self._settings)
    if self._settings.log_all_traces:
      print(trace._format(self._settings.summarize), file=sys.stderr)
    outcome.trace_dir = str(folder)

  def publish(self, quietly: bool = False) -> None:
    """Saves the report beside the traces, and adds it to the run's summary and page."""
    self.save()
    run_log.current().add(self.report, self._settings, quietly)

  def save(self) -> None:
    results.save(self.report, self._result_file(str(self._trace_name)))

  def trace_dir(self, trace: Trace) -> Path:
    """Claims the folder for a trace. The first trace of the comparison settles the name for all."""
    parent = self._folder / text.file_name(trace.backend_id) / "traces"
    owner = f"{self._test.origin} {self._test.name}"
    if self._trace_name:
      return artifacts.claim(parent, self._trace_name, owner)
    folder = artifacts.claim(
      parent, trace.function_name, owner, request=self._request, is_kept=self._holds_other_failure
    )
    self._trace_name = folder.name
    return folder

  def _holds_other_failure(self, trace_name: str) -> bool:
    """Whether the traces of this name are of a failure that this run does not repeat."""
    result = self._result_file(trace_name)
    return reruns.holds_other_failure(result, self._request, self._target_ids)

  def _result_file(self, trace_name: str) -> Path:
    return self._folder / "results" / f"{trace_name}{results.SUFFIX}"


def _write_trace(
  trace: Trace, folder: Path, wrong_calls: Sequence[int], settings: Settings
) -> None:
  """Saves a trace and its log. In a long one, only the calls of interest get a folder each."""
  call_count = len(trace.calls)
  if call_count <= LONG_TRACE or settings.folder_for_each_call:
    trace.serialize(folder)
    trace.save_plaintext(folder, settings.summarize)
    return
  failing = [index for index in wrong_calls if index < call_count][:LONG_TRACE]
  trace._save(folder, {0, *failing})
  logged = {*range(_LOGGED_CALLS), *failing, call_count - 1}
  folders.write_text(folder / "log.txt", trace._format(settings.summarize, logged) + "\n")
