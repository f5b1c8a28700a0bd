"""Checking a model's file with no test: its calls come from files, a trace or its signatures."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyiree_tf_support.backends.prebuilt import provenance
from pyiree_tf_support.datasets import input_files
from pyiree_tf_support.engine import method_outcomes, saved_traces, selection, shipped_files
from pyiree_tf_support.engine.check_options import CheckOptions
from pyiree_tf_support.engine.method_outcomes import JudgedPlan
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.models import model_files
from pyiree_tf_support.reports.check_facts import InputsMayBeRejected
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.errors import CallError, Status, UsageError
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import TracedModule

if TYPE_CHECKING:  # These load TensorFlow.
  from pyiree_tf_support.backends.runner import Runner
  from pyiree_tf_support.engine.comparison import Comparison
  from pyiree_tf_support.engine.planned_calls import CallPlan


class Check:
  """A model's file and the calls to make on it. An instance is itself the trace function.

  Making one first checks all the options that need no TensorFlow, so that bad use is told
  quickly. It then loads the model and plans the calls.

  Attributes:
    file: The model's file.
    calls: The calls to make.
    after_call: Is shown the runner after each call.
  """

  __name__ = "check"  # A trace and its folder are named after the trace function.

  def __init__(self, options: CheckOptions, progress: Progress) -> None:
    self.options = options
    self._progress = progress
    self.file = model_files.locate(options.model, options.custom_objects, options.allow_code)
    self.after_call: Callable[[Runner], None] = lambda runner: None
    stored = input_files.read(options.input)
    trace = saved_traces.load(options.trace, options.tolerance) if options.trace else None
    files = shipped_files.targets(options.program, options.file_options)
    progress.loading(f"Loading {self.file}")
    model_files.import_tensorflow()
    from pyiree_tf_support.engine import call_planning
    from pyiree_tf_support.engine.model_under_test import ModelUnderTest

    try:
      self._subject = ModelUnderTest(self.file.source(), may_change=False)
      model = self._subject.model
      if trace is not None:
        self.calls = call_planning.from_trace(trace, options, model, self._note)
      elif stored:
        self.calls = call_planning.from_files(stored, options, model, self._note)
      else:
        self.calls = call_planning.from_signatures(options, model, self._note)
    except (UsageError, CallError):
      raise
    except (Exception, SystemExit) as error:  # A script's own exit code must not become ours.
      raise self.file.cannot_load(error) from None
    if not files and not self._calls_every_method():
      # The methods that are not called need not compile.
      self._subject = ModelUnderTest(model.source, self.calls.methods(), may_change=False)
    self._subject.files = files

  def _calls_every_method(self) -> bool:
    """Whether the plan calls each method of the model, under any of that method's names."""
    methods = self._subject.model.methods
    called = {id(methods[name]) for name in self.calls.methods()}
    return called == {id(method) for method in methods.values()}

  def _note(self, note: Statement) -> None:
    self._progress.note(sentence(note))

  def __call__(self, module: TracedModule) -> None:
    """Acts as the trace function: makes the planned calls on one backend."""
    runner = module._module
    self._progress.begin(f"Running on {runner.id.removesuffix('_ref')}")
    try:
      for call in self.calls.in_order():
        call.make(module)
        self.after_call(runner)
    finally:
      self._progress.begin(f"Judging and diagnosing {runner.id}", announce=False)

  def comparison(self, command: str, settings: Settings, **fields: Any) -> "Comparison":
    """Returns the comparison that makes these calls. `fields` are further ones of `Comparison`."""
    from pyiree_tf_support.engine.comparison import Comparison

    options = self.options
    test = Test(
      name=f"{command} {self.file} {' '.join(self.calls.methods())}",
      origin=self.file.path.absolute(),
      files=shipped_files.identity(options.program, options.file_options),
      is_made_up=not (options.input or options.trace or options.range),
      requires_values=True,
    )
    return Comparison(self, self._subject, settings, test, **fields)

  def fit_to_backends(self, settings: Settings) -> None:
    """Removes from `self.calls` those that a prebuilt file cannot make.

    Raises if a backend that was named cannot run here.
    """
    selection.require_named(settings)
    targets, _ = selection.targets(settings, self._subject.files)
    if all(named.backend.shows_variables for named in targets):
      return
    is_chosen = bool(self.options.method or self.options.trace)
    for runner in self._subject.runners(settings).targets:
      if not runner.backend.shows_variables:
        self.calls = self.calls.within_reach_of(runner, is_chosen, self._note)

  def run(self, settings: Settings) -> Report:
    """Compares the backends, and publishes the report."""
    self._progress.begin("Compiling")
    comparison = self.comparison("check", settings, is_rejected=self.calls.is_rejected)
    report = comparison.run()
    report.warnings += [sentence(warning) for warning in self.calls.warnings]
    if report.reference and len(self.calls.methods()) > 1:
      for outcome in report.values():
        if outcome.status != Status.SKIPPED:
          outcome.methods = self._judge_each_method(outcome, comparison)
    if self.options.file_options.python is not None:
      for file in self._subject.files:
        report[file.id].vouches_for = provenance.place_of(file.backend, file.name)
    comparison.builder.publish(quietly=True)
    if not report.reference and not (self.options.input or self.options.trace):
      self._note(InputsMayBeRejected())
    return report

  def _judge_each_method(self, outcome: Outcome, first: "Comparison") -> dict[str, Outcome]:
    """Returns one backend's outcome for each method, running the check again where needed."""
    backend_id = outcome.backend_id
    runners = self._subject.runners(first.settings, recheck=False)
    target = [runner for runner in runners.targets if runner.id == backend_id]
    on_one_target = dataclasses.replace(first, subject=dataclasses.replace(runners, targets=target))
    judged = JudgedPlan(self.calls, outcome, first.builder.calls.get(backend_id, ()))
    return method_outcomes.of(judged, functools.partial(self._rerun, on_one_target, backend_id))

  def _rerun(self, comparison: "Comparison", backend_id: str, part: "CallPlan") -> JudgedPlan:
    """Runs a comparison with only a part of the calls, as a test of another name."""
    full_plan = self.calls
    left_out = ", ".join(name for name in full_plan.methods() if name not in part.methods())
    test = dataclasses.replace(comparison.test, name=f"{comparison.test.name} without {left_out}")
    again = dataclasses.replace(comparison, test=test)
    # The comparison's trace function is this object, which makes the calls in `self.calls`.
    self.calls = part
    try:
      report = again.run()
    finally:
      self.calls = full_plan
    return JudgedPlan(part, report[backend_id], again.builder.calls.get(backend_id, ()))
