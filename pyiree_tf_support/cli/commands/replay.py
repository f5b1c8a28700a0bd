"""`pyiree-tf replay`."""

import argparse
import itertools
from pathlib import Path

from pyiree_tf_support.backends import file_format
from pyiree_tf_support.backends.file_format import Runtime
from pyiree_tf_support.bundles import bare_file, script, storage
from pyiree_tf_support.bundles.script import Script
from pyiree_tf_support.cli.console import Console, UsageError
from pyiree_tf_support.engine import saved_traces
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.support.errors import Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES, ModuleCall
from pyiree_tf_support.traces.trace import Trace


def add_arguments(parser: argparse.ArgumentParser) -> None:
  parser.add_argument("trace", type=Path, help="A bundle, or the folder of a saved trace.")
  parser.add_argument(
    "--program", type=Path, help="The .vmfb or .tflite file to run. By default, the trace's own."
  )
  parser.add_argument("--device", help="IREE's device, such as local-task or cuda://1.")
  parser.add_argument(
    "--target_backends", help="Which of a bundle's backends to run. By default, all that can run."
  )
  parser.add_argument(
    "--run_timeout",
    type=float,
    default=Settings.run_timeout,
    help="The seconds that one call may take.",
  )
  saved_traces.add_tolerance_arguments(parser)


def run(arguments: argparse.Namespace, console: Console) -> bool:
  settings = Settings(run_timeout=arguments.run_timeout)
  is_bundle = (arguments.trace / saved_traces.MANIFEST).is_file()
  bundle = storage.Bundle(arguments.trace) if is_bundle else None
  reference = saved_traces.load(arguments.trace, saved_traces.tolerance_of(arguments))
  if not reference.calls or any(call.failure for call in reference):
    raise UsageError(
      f"{arguments.trace} has no calls, or one that failed, so there is nothing to compare with. "
      "Give a trace in which the reference ran every call."
    )
  if bundle and not arguments.program:
    scripts, skipped = _bundled_scripts(bundle, reference, arguments, console)
  else:
    if any(call.method == READ_VARIABLES for call in reference):
      reference.calls = _without_variables(reference.calls)
      console.note("A compiled file does not show its variables, so those were not compared.")
    scripts, skipped = [_bare_script(reference, arguments, console)], {}
  traces = []
  for item in scripts:
    console.progress(f"Running on {item.backend_id}")
    traces.append(script.run(item, reference, settings))
  report = saved_traces.judged("replay", reference, traces)
  for item in scripts:
    report[item.backend_id].route = item.route
  for name, reason in skipped.items():
    report.outcomes[name] = Outcome(name, Status.SKIPPED, summary=reason)
  return console.report(report)


def _without_variables(calls: list[ModuleCall]) -> list[ModuleCall]:
  for call, following in itertools.pairwise(calls):
    following.reinitialized |= call.reinitialized and call.method == READ_VARIABLES
  return [call for call in calls if call.method != READ_VARIABLES]


def _bundled_scripts(
  bundle: storage.Bundle, reference: Trace, arguments: argparse.Namespace, console: Console
) -> tuple[list[Script], dict[str, str]]:
  """Returns the scripts that can run here, and why the others cannot."""
  asked = (arguments.target_backends or "").replace(",", " ").lower().split()
  scripts, skipped = [], {}
  for name in dict.fromkeys(asked or bundle.versions):
    if name not in bundle.versions:
      raise UsageError(f"The bundle has no {name}. Choose from: {', '.join(bundle.versions)}.")
    found = bundle.script(name, reference, arguments.device)
    if reason := found.runtime.unavailable_reason():
      skipped[name] = reason
      continue
    scripts.append(found)
    if found.runtime.version() != bundle.versions[name]:
      console.note(
        f"{name} was bundled for {bundle.versions[name]}, not {found.runtime.version()}."
      )
  if not scripts or asked and skipped:
    reasons = " ".join(f"Cannot run {name}: {reason}." for name, reason in skipped.items())
    raise UsageError(reasons or "The bundle holds no backend. Bundle again.")
  return scripts, skipped


def _bare_script(trace: Trace, arguments: argparse.Namespace, console: Console) -> Script:
  if arguments.target_backends:
    raise UsageError("--target_backends chooses within a bundle. For a trace, give --program.")
  file = arguments.program or _own_program(trace, arguments.trace)
  name = next(
    (n for n, suffix in file_format.SUFFIXES.items() if file.suffix.lower() == suffix), None
  )
  if name is None or not file.is_file():
    problem = "is not a compiled program" if file.exists() else "does not exist"
    raise UsageError(f"{file} {problem}. Give --program a .vmfb or a .tflite file.")
  if name == "litert" and arguments.device:
    raise UsageError("--device is for IREE programs. Leave it out for a .tflite file.")
  if arguments.program:
    runtime = Runtime(name, "local-task" if name == "iree" else None)
  else:
    runtime = Runtime(name, trace.backend_driver, trace.backend_name != "tflite_reference")
    console.note(
      f"The answers in this trace are {trace.backend_id}'s own, so a match shows only that they "
      "repeat. To check them, replay the reference's trace with --program."
    )
  runtime = runtime.on(arguments.device)
  if reason := runtime.unavailable_reason():
    raise UsageError(f"Cannot run {file}: {reason}.")
  return bare_file.script_for(trace, file, runtime, console)


def _own_program(trace: Trace, folder: Path) -> Path:
  paths = trace.compiled_paths or {}
  files = {paths.get(call.method, trace.compiled_path) for call in trace}
  if not paths:
    raise UsageError(f"{folder} names no compiled program. Give one with --program.")
  if len(files) > 1:
    raise UsageError(
      f"{folder} ran {len(files)} programs. Use: pyiree-tf bundle MODEL --trace TRACE"
    )
  return Path(str(files.pop()))
