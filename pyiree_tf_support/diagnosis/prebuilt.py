"""Explaining a mismatch in a file that was built elsewhere, and that cannot be looked into.

The source is compiled afresh. If that is wrong in the same way, it can be examined in the file's
place. Otherwise the file's answers are held against float64.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from pyiree_tf_support.backends.backend import Backend
from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.registry import NamedBackend
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget, Undecided
from pyiree_tf_support.diagnosis.diagnose import Case, diagnose
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.rounding import noise, whole_trace
from pyiree_tf_support.diagnosis.search import swapped_outputs
from pyiree_tf_support.traces import compare
from pyiree_tf_support.traces.recording import Recording, unrecorded
from pyiree_tf_support.traces.trace import Trace

_ROUNDING = "Explained by rounding: both sides are as near float64 as is usual."
_DIFFERENT = (
  "A different model: this file is not what the source compiles to today, and rounding does not "
  "explain it. Were its weights or its graph taken from another version?"
)


def diagnose_file(case: Case, fresh_build: Backend) -> Diagnosis:
  settings, runner = case.settings, case.target.runner
  budget = Budget(settings.diagnosis_timeout, settings.diagnosis_memory_mb * MEGABYTE, runner.id)
  try:
    if any(finding.kind != compare.FindingKind.OUTPUTS for finding in case.findings[:1]):
      raise Undecided("a prebuilt file cannot be taken apart, so no op can be checked")
    if advice := swapped_outputs.advice(case.reference.trace, case.target.trace):
      # Undetermined would pass on a requirement, and logits and probabilities agree on top-1.
      return Diagnosis("different_model", reason=advice, lines=(f"As it was matched, {advice}",))
    if runner.backend.quantizes:
      raise Undecided("the file is quantised, and no limit is known for that error")
    with budget.showing_progress(), np.errstate(all="ignore"):
      budget.begin("compiling the source afresh")
      fresh = _repeated(case, fresh_build, budget)
      findings = list(compare.findings(case.reference.trace, fresh.trace))
      if not findings or any(compare.findings(fresh.trace, case.target.trace)):
        return _against_float64(case, budget, _about(findings))
  except Undecided as error:
    return Diagnosis(reason=str(error), lines=(f"Undetermined: {error}",))
  route = next((record.route for record in fresh.records.values() if record.route), None)
  left = dataclasses.replace(settings, diagnosis_timeout=max(budget.remaining, 1e-3))
  found = diagnose(Case(case.reference, fresh, findings, route, case.folder, left))
  line = "A fresh build of the source gives the same answers, so that was examined."
  return dataclasses.replace(found, lines=(line, *found.lines))


def _repeated(case: Case, backend: Backend, budget: Budget) -> Recording:
  """Makes the file's calls on a fresh build, up to the first that fails."""
  target, limit = case.target, min(case.settings.compile_timeout, budget.remaining)
  job = Job(dataclasses.replace(case.settings, compile_timeout=limit), target.runner.id)
  named = NamedBackend(job.backend_id, job.backend_id, backend)
  runner = Runner(target.runner.executable.model, named, job)
  fresh = Recording(runner, Trace(runner, None))
  fresh.trace.backend_tolerance = target.trace.backend_tolerance
  with contextlib.suppress(Exception):  # It is recorded, and found by comparing.
    for step in target.steps:
      if step._follows_reset:
        runner.reinitialize()
        fresh.note_reset()
      block: Callable = contextlib.nullcontext if step in target.trace.calls else unrecorded
      with block():
        fresh.call(step.method, step.inputs, step.kwargs, rtol=step.rtol, atol=step.atol)
  return fresh


def _about(findings: Sequence[compare.Finding]) -> str:
  if not findings:
    return "A fresh build of the source is right on these inputs."
  if findings[0].kind == compare.FindingKind.OUTPUTS:
    return "A fresh build of the source differs too, in another way."
  return f"A fresh build of the source fails: {findings[0].message}"


def _against_float64(case: Case, budget: Budget, about_fresh: str) -> Diagnosis:
  target = case.target
  model = target.runner.executable.model
  calls = history.calls_of(model, target.trace, target.steps, case.reference.steps)
  run, resets = whole_trace.Float64Run(budget), 0
  doubts = [f.message for f in case.findings if f.kind != compare.FindingKind.OUTPUTS]
  for call in (call for call in calls if call.differing or call.written):
    if call.resets != resets:
      run.reset()
      resets = call.resets
    envelopes = run.envelopes(call, call.inputs, run.exact(call, call.inputs))
    for output in call.differing:
      envelope = envelopes[output.position]
      is_outside = whole_trace.is_outside(output.actual, envelope, output.differs)
      # A replay that the reference does not bear out is no ground for blaming the file.
      if is_outside and not whole_trace.is_outside(output.expected, envelope, gain=noise.AMPLIFIED):
        reason = "the file cannot be looked into, so no op is blamed"
        lines = (about_fresh, _DIFFERENT)
        return Diagnosis("different_model", reason=reason, lines=lines, call=call.number)
      doubts += whole_trace.doubts(call, output, envelope, envelope, None)
    doubts += whole_trace.coarse_ops(call)
  outputs = [output for call in calls if call.differing for output in call.outputs]
  if doubts or not outputs:
    reason = doubts[0] if doubts else "the two sides return different structures"
    return Diagnosis(reason=reason, lines=(about_fresh, f"Undetermined: {reason}"))
  reason = "rounding explains it, so there is no faulty op and no reproducer"
  tolerance = whole_trace.passing_tolerance(outputs)
  return Diagnosis("rounding", reason=reason, lines=(about_fresh, _ROUNDING), tolerance=tolerance)
