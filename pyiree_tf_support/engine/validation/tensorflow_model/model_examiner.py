"""Examining a validation's worst samples, by a comparison that saves and diagnoses them."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.backends.compiling.abilities import trace_tolerance
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.diagnosis.fair_draw import FairDraw
from pyiree_tf_support.diagnosis.graph import training_mode
from pyiree_tf_support.diagnosis.result import Diagnosis
from pyiree_tf_support.diagnosis.validation_facts import Doubt, SignaturesNotRun
from pyiree_tf_support.diagnosis.weights import check
from pyiree_tf_support.engine.comparison import Comparison
from pyiree_tf_support.engine.model_under_test import Runners
from pyiree_tf_support.engine.pass_rule import file_weights
from pyiree_tf_support.engine.report_builder import ReportBuilder
from pyiree_tf_support.engine.report_store import Test
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.reference import CallsToExamine
from pyiree_tf_support.engine.validation.tensorflow_model.methods import MethodCall, ValidatedMethod
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import TracedModule
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.tolerance import BY_DTYPE


class ModelExaminer:
  """The `ReferenceExaminer` of a TensorFlow model.

  Args:
    runners: Its reference is the one that the samples go through, and so knows which graphs ran.
    methods_run: All the methods that this run validates, if they were named.

  Attributes:
    builder: After `examine`, what can publish the report.
  """

  has_weights = True
  builder: ReportBuilder

  def __init__(
    self,
    runners: Runners,
    method: ValidatedMethod,
    settings: Settings,
    test: Test,
    methods_run: Sequence[str],
  ) -> None:
    self._runners = runners
    self._targets = {runner.id: runner for runner in runners.targets}
    self._method = method
    self._settings = settings
    self._test = test
    self._methods_run = methods_run

  def examine(self, calls: CallsToExamine) -> Report:
    """Runs the worst calls as a comparison, which saves and diagnoses them, and sets `builder`."""
    tolerance = self._tolerance_to_examine_by(calls.least_hidden_error)
    worst = self._as_python(calls.worst)

    def worst_samples(module: TracedModule) -> None:
      for number, call in enumerate(worst):
        if number > 0 and calls.resets_between:
          module._reinitialize()
        module._call(call.method, *call.args, **call.kwargs, **tolerance)

    draw = FairDraw(
      calls=self._as_python(calls.drawn),
      too_lossy=calls.too_lossy,
      lost={name: self._as_python(own) for name, own in calls.of_lost_classes.items()},
    )
    test = dataclasses.replace(self._test, draw=draw)
    # The pass rule decides on a validation, so this comparison must not let an outcome pass.
    settings = dataclasses.replace(self._settings, accept_rounding=False)
    comparison = Comparison(worst_samples, self._runners, settings, test)
    report = comparison.run()
    self.builder = comparison.builder
    return report

  def compares_weights_of(self, target_id: str) -> bool:
    return True

  def compare_weights(self, target_id: str) -> Diagnosis | None:
    return file_weights.compare_weights(self._targets[target_id], self._settings)

  def doubts_about(self, target_id: str) -> Sequence[Doubt]:
    return ()

  def notes_on(self, report: Report, judged_ids: Sequence[str]) -> list[Statement]:
    """Returns notes on signatures that were not run and, after a failure, on training mode."""
    notes: list[Statement] = []
    for target_id in judged_ids:
      names = _signatures_not_run(self._targets[target_id], self._methods_run or report.methods)
      if names:
        notes.append(SignaturesNotRun(target_id, tuple(names)))
    if not all(report.values()):
      for graph in self._runners.reference.binder.graphs:
        left_on = training_mode.find(graph)
        if left_on:
          notes.append(left_on)
    return notes

  def _as_python(self, calls: Sequence[Call]) -> list[MethodCall]:
    return [self._method.as_python(call) for call in calls]

  def _tolerance_to_examine_by(self, least_hidden_error: float | None) -> dict[str, float]:
    """Returns the `rtol` and `atol` for the worst calls, or an empty dict for the defaults.

    Only calls beyond their tolerance are diagnosed. So a backend's own, looser tolerance is
    replaced, and `atol` goes below any error that passes only because its output is tiny.
    """
    default = self._strictest_default_tolerance()
    tolerance = {}
    if any(trace_tolerance(runner.backend) != BY_DTYPE for runner in self._runners.targets):
      tolerance = {"rtol": default, "atol": default}
    if least_hidden_error:
      tolerance["atol"] = min(least_hidden_error / 2, default)
    return tolerance

  def _strictest_default_tolerance(self) -> float:
    """Returns that of the most precise dtype among the outputs, or 0 if none is a float."""
    tolerances = []
    for graph in self._runners.reference.binder.graphs:
      for spec in graph.output_specs:
        dtype = dtypes.as_dtype(spec.dtype)
        if dtypes.is_inexact(dtype):
          rtol, _ = BY_DTYPE.resolve(dtype)
          tolerances.append(rtol)
    return min(tolerances, default=0.0)


def _signatures_not_run(runner: Runner, methods_run: Sequence[str]) -> list[str]:
  if runner.backend.is_prebuilt and runner.backend.shows_tensors:
    return check.signatures_of(runner, methods_run)
  return []
