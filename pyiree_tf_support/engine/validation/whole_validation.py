"""A whole validation: one of each method that a request names, with one report and recording."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol

from pyiree_tf_support.engine import reruns
from pyiree_tf_support.engine.report_store import ReportStore, Test
from pyiree_tf_support.engine.validation import merged_methods
from pyiree_tf_support.engine.validation.feeder import Feed
from pyiree_tf_support.engine.validation.notes import worded_for
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.brief import answers
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import structure

# The fields of a request that are a part of `rerun_identity` only when they are given.
_RARE_OPTIONS = (
  "reset_state",
  "columns",
  "class_order",
  "pixel_range",
  "mean",
  "std",
  "retrained",
  "task",
)


class ReportMaker(Protocol):
  """A comparison or a validation that is ready to run."""

  @property
  def builder(self) -> ReportStore:
    """After `run`, what can publish the report."""

  def run(self) -> Report: ...


class WholeValidation:
  """A validation of `request.method`, or of each of `request.methods`.

  Args:
    of_method: Returns the validation of the method that a request is for.
    output_names: Returns the names of a method's outputs. It raises if there is no such method.
  """

  builder: ReportStore

  def __init__(
    self,
    request: Request,
    test: Test,
    of_method: Callable[[Request, Test, Recorder | None], ReportMaker],
    output_names: Callable[[str], Sequence[str]],
  ) -> None:
    dataclasses.replace(request, require=None).check()  # Each method checks its own requirements.
    self._request = request
    self._test = test
    self._of_method = of_method
    self._output_names = output_names

  def run(self) -> Report:
    """Returns the report. Any recording is written if the reference has had every sample."""
    if self._request.save_expected is None:
      return self._run(recorder=None)
    with contextlib.closing(Recorder(self._request)) as recorder:
      report = self._run(recorder)
      if recorder.methods_ended == max(len(self._request.methods), 1):
        recorded = recorder.save()
        report.notes += worded_for(report, [recorded])
        answers.add_note(report, recorded)
    return report

  def _run(self, recorder: Recorder | None) -> Report:
    if len(self._request.methods) > 1:
      return self._run_each(recorder)
    validation = self._of_method(self._request, self._test, recorder)
    report = validation.run()
    answers.add_to(report)
    self.builder = validation.builder
    return report

  def _run_each(self, recorder: Recorder | None) -> Report:
    request = _readable_again(self._request)
    names = request.methods
    outputs = {name: self._output_names(name) for name in names}
    limits = _limits_by_method(request, outputs)
    validations = {}
    for name in names:
      # Each needs a name of its own, or its worst samples would be saved over those of the last.
      test_name = f"{self._test.name}: {name} of {', '.join(names)}"
      validations[name] = self._of_method(
        dataclasses.replace(
          request, method=name, require=limits[name], task=_tasks_of(name, request, outputs)
        ),
        dataclasses.replace(self._test, name=test_name),
        recorder,
      )
    reports = {}
    for name, validation in validations.items():
      try:
        reports[name] = validation.run()
        answers.add_to(reports[name])
      except UsageError as error:
        raise UsageError(f"For {name}: {error}") from error
    # Always the first, so that a rerun's result takes the place of this one.
    self.builder = validations[names[0]].builder
    self.builder.report = merged_methods.report_of(self._test.name, reports)
    return self.builder.report


def rerun_identity(method: str, request: Request, feed: Feed, settings: Settings) -> str:
  """Returns a text that is the same when this very validation is run again.

  It has the method, the data set and the options. The worst samples are left out, since a mended
  file has other ones.
  """
  first = feed.first
  dataset = feed.data.dataset
  first_arrays = [reruns.described(leaf) for leaf in structure.leaves(first.arrays)]
  asked = [request.requirements(), request.tolerance, request.batch_size, first.labels is None]
  if not settings.diagnose:  # A diagnosis can fail a file that would pass without.
    asked.append("no diagnosis")
  for name in _RARE_OPTIONS:
    value = getattr(request, name)
    if value is not None and value is not False:
      asked.append((name, value))
  return repr((method, dataset.name, dataset.size, first_arrays, tuple(asked)))


def _readable_again(request: Request) -> Request:
  """Returns a request whose samples and labels each method can read anew."""
  if isinstance(request.dataset, Iterator) or isinstance(request.calibration, Iterator):
    raise UsageError(
      "Each method reads the samples anew, and a generator gives them only once. Give the "
      "function that makes it, or a list."
    )
  if isinstance(request.labels, Iterator):
    return dataclasses.replace(request, labels=list(request.labels))
  return request


def _tasks_of(
  method: str, request: Request, outputs: Mapping[str, Sequence[str]]
) -> list[str] | None:
  """Returns the tasks of one method: all but those that name only another method's outputs.

  An output may be written `METHOD/OUTPUT`, as the report has it, since two may have one name.
  """
  found = []
  for choice in request.tasks():
    paths = [name.partition("/") for name in choice.outputs]
    if paths and all(output in outputs.get(owner, ()) for owner, _, output in paths):
      own = [output for owner, _, output in paths if owner == method]
      if own:
        found.append(f"{','.join(own)}={choice.typed.partition('=')[2]}")
      continue
    owners = [name for name in outputs if set(choice.outputs) <= set(outputs[name])]
    if method in owners or not owners:
      found.append(choice.typed)
  return found or None


def _limits_by_method(
  request: Request, outputs: Mapping[str, Sequence[str]]
) -> dict[str, dict[str, object]]:
  """Shares out the requirements, given the names of each method's outputs.

  One that starts with `METHOD/` is for that method alone. One that names an output is for the
  methods that have it, and any other is for all of them.
  """
  limits = request.require or {}
  if not isinstance(limits, Mapping):
    raise UsageError(f"require must be a dict, not {request.require!r:.80}.")
  shared: dict[str, dict[str, object]] = {method: {} for method in outputs}
  own: dict[str, dict[str, object]] = {method: {} for method in outputs}
  for key, limit in limits.items():
    prefix, _, rest = key.partition("/")
    if rest and prefix in outputs:
      own[prefix][rest] = limit
      continue
    output = key if isinstance(limit, Mapping) else key.rpartition(".")[0]
    owners = [method for method in outputs if output in outputs[method]]
    if not owners:
      owners = list(outputs)
    for method in owners:
      shared[method][key] = limit
  return {method: shared[method] | own[method] for method in outputs}
