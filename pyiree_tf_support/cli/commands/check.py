"""`pyiree-tf check`."""

import argparse
import os
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends import registry
from pyiree_tf_support.cli import options
from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.engine import check, judge, run_log, run_page, saved_traces
from pyiree_tf_support.support.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
  options.add_model_arguments(parser)
  parser.add_argument(
    "--write_test", type=Path, metavar="FILE.py", help="Also write this check as a test file."
  )
  options.add_flags(parser, options.COMPILE_FLAGS + options.RUN_FLAGS)


class _TraceFunction:
  """Makes the calls. It has no source, since a report has no use for this library's own."""

  __name__ = "check"

  def __init__(self, checked: check.Subject, console: Console) -> None:
    self._calls, self._console = checked.calls.in_order(), console

  def __call__(self, module: Any) -> None:
    self._console.progress(f"Running on {module._module.backend}")
    try:
      for call in self._calls:
        call.make(module)
    finally:
      self._console.progress(f"Judging and diagnosing {module._module.backend}", announce=False)


def _require_backends(settings: Settings) -> None:
  for name in settings.target_backends or ():
    if reason := registry.lookup(name).unavailable_reason():
      raise UsageError(f"Cannot run {name}: {reason}. To run it elsewhere, use: pyiree-tf bundle")


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = options.settings_of(arguments)
  if arguments.write_test and os.path.lexists(arguments.write_test):
    raise UsageError(f"{arguments.write_test} exists. Give --write_test a new file, or remove it.")
  try:
    run_log.begin(settings)
    checked = check.load(arguments, console)
    _require_backends(settings)  # Only now, since the model's file may register some.
    from pyiree_tf_support.engine.comparison import Comparison
    from pyiree_tf_support.testing import written_test

    name = f"check {checked.file} {' '.join(checked.calls.methods())}"
    function = _TraceFunction(checked, console)
    comparison = Comparison(
      function,
      checked.recipe.modules,
      settings,
      name,
      f"{Path.cwd()} {name}",
      origin=checked.file.path.absolute(),
    )
    if arguments.write_test:
      tolerance, flags = saved_traces.tolerance_of(arguments), options.given_flags(arguments)
      written_test.write(arguments.write_test, checked, tolerance, flags)
      console.note(f"The same check as a test: {arguments.write_test}")
    console.progress("Compiling")
    report = comparison.run()
    judge.require_values(report, comparison.reference_trace)
    comparison.save(report)
    run_page.add(report, settings)
  finally:
    run_log.finish()
  if not report.reference and not (arguments.input or arguments.trace):
    console.note("The model may reject generated inputs. See --range, --shape and --input.")
  return console.report(report, [f"Traces and logs: {report.artifacts_dir}"] * bool(report))
