"""Running a bundle, or a saved trace on a compiled file, and judging the answers.

A `Script` is one backend's way through the trace: which compiled function to call on which values.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.prebuilt import provenance, readers
from pyiree_tf_support.backends.prebuilt.backend import PrebuiltBackend
from pyiree_tf_support.backends.prebuilt.shipped import ShippedFile
from pyiree_tf_support.backends.runtimes import elsewhere, file_description
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.bundles import bare_file, replay_script, small_outputs, storage
from pyiree_tf_support.bundles.replay_script import Script
from pyiree_tf_support.diagnosis.search import swapped_outputs
from pyiree_tf_support.engine import runtime_remarks, saved_traces
from pyiree_tf_support.engine.shipped_files import FileOptions
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support import corrections
from pyiree_tf_support.support.errors import Status, UsageError
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values.tolerance import Tolerance


def replay(
  folder: Path,
  program: Path | None,
  options: FileOptions,
  tolerance: Tolerance,
  settings: Settings,
  progress: Progress,
  allow_code: bool = False,
) -> Report:
  """Repeats the calls in a bundle or a trace. With no `program`, a trace runs on its own file.

  With `allow_code`, the description beside a compiled file may name any class as its runtime, and
  a bundle may name a delegate.
  """
  bundle = storage.Bundle(folder) if (folder / saved_traces.MANIFEST).is_file() else None
  reference = saved_traces.load(folder, tolerance)
  asked_backends = settings.target_backends or ()
  if not reference.calls or any(call.failure for call in reference):
    raise UsageError(
      f"{folder} has no calls, or one that failed, so there is nothing to compare with. "
      "Give a trace in which the reference ran every call."
    )
  if bundle and not program:
    _refuse_options_for_a_file(options)
    scripts, skipped = _bundled_scripts(bundle, reference, asked_backends, options.device, progress)
    for script in scripts:
      _check_named_code(script, folder, allow_code, progress)
  elif asked_backends:
    raise UsageError("--target_backends chooses within a bundle. For a trace, give --program.")
  else:  # One compiled file is run: the given one, or the one that the trace was recorded on.
    _drop_variables(reference, progress)
    file = program or _recorded_program(reference, folder, progress)
    trace_of_file = None if program else reference
    runtime = _runtime_for(file, trace_of_file, options, allow_code)
    scripts = [_script_on_file(reference, file, runtime, options, progress)]
    skipped = {}
  report = _run(scripts, reference, settings, progress, may_be_swapped=bool(program))
  if options.python is not None:
    (script,) = scripts
    report[script.backend_id].vouches_for = provenance.place_of(script.runtime, options.runtimes[0])
  for name, reason in skipped.items():
    report.outcomes[name] = Outcome(name, Status.SKIPPED, summary=reason)
  return report


def _refuse_options_for_a_file(options: FileOptions) -> None:
  """Raises for an option that says nothing of a bundle's own programs."""
  if options.python is not None:
    raise UsageError("--python is for one compiled file. Give --program, or copy the bundle there.")
  if options.runtimes != FileOptions.runtimes:
    raise UsageError("A bundle has its runtimes. Choose with --target_backends, or give --program.")
  if options.parameters:
    raise UsageError("--parameters is for a .vmfb, and a bundle has its weights. Give --program.")


def _script_on_file(
  reference: Trace, file: Path, runtime: StorableRuntime, options: FileOptions, progress: Progress
) -> Script:
  ready = ShippedFile.at(file, options.parameters_of(file)).on(runtime)
  for note in ready.notes:
    progress.note(f"{file.name} {sentence(note)}.")
  return bare_file.script_for(reference, ready, options.names, progress)


def _run(
  scripts: Sequence[Script],
  reference: Trace,
  settings: Settings,
  progress: Progress,
  may_be_swapped: bool,
) -> Report:
  """Runs each script, and returns a report that compares the answers with the reference's.

  `may_be_swapped` is for a file that was not made along with the trace, whose outputs may be in
  another order. If they seem to be, its outcome gets a note.
  """
  traces = []
  for script in scripts:
    progress.begin(f"Running on {script.backend_id}")
    traces.append(replay_script.run(script, reference, settings))
  report = saved_traces.judged("replay", reference, traces)
  for script, trace in zip(scripts, traces, strict=True):
    outcome = report[script.backend_id]
    outcome.route = script.route
    runtime_remarks.apply(outcome, script.programs)
    if outcome.status == Status.MATCH and (
      doubts := small_outputs.doubts(script, reference, trace)
    ):
      runtime_remarks.put_in_doubt(outcome, doubts)
    swapped = swapped_outputs.find(reference, trace) if may_be_swapped else None
    if swapped:
      outcome.notes.append(sentence(swapped))
  return report


def _bundled_scripts(
  bundle: storage.Bundle,
  reference: Trace,
  asked_backends: Sequence[str],
  device: str | None,
  progress: Progress,
) -> tuple[list[Script], dict[str, str]]:
  """Returns the bundle's scripts that can run here, and by backend why each other one cannot.

  With no `asked_backends`, all are considered. A backend that was asked for must be able to run.
  """
  scripts, skipped = [], {}
  for name in dict.fromkeys(asked_backends or bundle.versions):
    if name not in bundle.versions:
      meant = corrections.nearest(name, bundle.versions)
      raise UsageError(
        f"The bundle has no {name}. Choose from: {', '.join(bundle.versions)}."
      ).fixed_by(corrections.respelt(name, meant, "target_backends"))
    script = bundle.script(name, reference, device)
    if reason := script.runtime.unavailable_reason():
      skipped[name] = reason
      continue
    scripts.append(script)
    bundled, installed = bundle.versions[name], script.runtime.version()
    if installed != bundled:
      progress.note(f"{name} was bundled for {bundled}, not {installed}.")
  if not scripts or (asked_backends and skipped):
    reasons = " ".join(f"Cannot run {name}: {reason}." for name, reason in skipped.items())
    raise UsageError(reasons or "The bundle holds no backend. Bundle again.")
  return scripts, skipped


def _check_named_code(script: Script, folder: Path, allow_code: bool, progress: Progress) -> None:
  """Checks the code, other than ours, that replaying a bundled script would load.

  A user's runtime class is allowed, and a note names it. A LiteRT delegate is refused without
  `allow_code`, since no bundle that this library writes names one.
  """
  if script.runtime.is_users_class:
    worker_class = script.runtime.worker_class
    progress.note(f"{script.backend_id} runs on the class {worker_class}, which the bundle names.")
    return
  for program in script.programs:
    assert isinstance(program, WorkerProgram)
    delegate = program.options.get("delegate")
    if delegate and not allow_code:
      raise UsageError(
        f"{folder} names the delegate {delegate}, which is code that replaying would run. If you "
        "trust the bundle, pass --allow_code."
      ).fixed_by(corrections.Addition("allow_code"))


def _drop_variables(trace: Trace, progress: Progress) -> None:
  """Removes from a trace the calls that only read the variables, which a file cannot answer.

  If the module was reinitialized before a removed call, the next call is marked so instead.
  """
  for call, following in itertools.pairwise(trace.calls):
    if call.reinitialized and call.method == READ_VARIABLES:
      following.reinitialized = True
  if any(call.method == READ_VARIABLES for call in trace):
    trace.calls = [call for call in trace if call.method != READ_VARIABLES]
    progress.note("A compiled file does not show its variables, so those were not compared.")


def _runtime_for(
  file: Path, trace_of_file: Trace | None, options: FileOptions, allow_code: bool
) -> StorableRuntime:
  """Returns what runs a file under these options, or raises if this machine cannot.

  Args:
    trace_of_file: The trace that was recorded on this very file, if that is what is replayed.
  """
  runtime = _default_runtime(file, trace_of_file, allow_code)
  if options.runtimes != FileOptions.runtimes:
    runtime = _named_runtime(file, options)
  if options.device and "device" not in runtime.options:
    raise UsageError(f"--device is for IREE programs. Leave it out for a {runtime.suffix} file.")
  recorded_device = None if trace_of_file is None else trace_of_file.backend_driver
  runtime = runtime.on(options.device or recorded_device)
  if options.delegate:
    with_delegate = options.backend(file).runtime
    assert isinstance(with_delegate, StorableRuntime)
    runtime = with_delegate
  runtime = runtime.in_python(options.python)
  link_failure = elsewhere.link_failure(runtime)
  if reason := link_failure.summary if link_failure else runtime.unavailable_reason():
    raise UsageError(f"Cannot run {file}: {reason}.")
  return runtime


def _named_runtime(file: Path, options: FileOptions) -> StorableRuntime:
  """Returns the one runtime that `--runtime` names."""
  if len(options.runtimes) > 1 or options.delegate:
    raise UsageError("A replay runs on one runtime. Give one --runtime, and no --delegate with it.")
  (name,) = options.runtimes
  runtime = PrebuiltBackend(file, runtime=name).runtime
  if not isinstance(runtime, StorableRuntime):
    raise UsageError(f"Only a built-in runtime can replay. For {name}, use validate or check.")
  return runtime


def _default_runtime(file: Path, trace_of_file: Trace | None, allow_code: bool) -> StorableRuntime:
  """Returns a file's runtime before `--device` and `--delegate` are applied.

  The description beside the file decides if the trace was recorded on that file, or if no backend
  makes files with that suffix. Otherwise the runtime is that of a backend which does, by preference
  the trace's backend.
  """
  if readers.is_c_source(readers.split_choice(file)[0]):
    file = ShippedFile.at(file).program()
  described = file_description.read(file) if file.is_file() else None
  preferred = "" if trace_of_file is None else trace_of_file.backend_name
  runtime = registry.runtime_for_replay(file.suffix, preferred)
  if described and (trace_of_file is not None or not runtime):
    runtime = _described_runtime(file, described, allow_code)
  if runtime is None or not file.is_file():
    problem = "is not a compiled program" if file.exists() else "does not exist"
    raise UsageError(f"{file} {problem}. Give --program a .vmfb or a .tflite file.").fixed_by(
      corrections.for_path(file)
    )
  return runtime


def _described_runtime(
  file: Path, described: file_description.FileDescription, allow_code: bool
) -> StorableRuntime:
  """Returns the runtime that a file's description names. An unknown class needs `allow_code`."""
  path, runtime = file_description.path_for(file), described.runtime_class
  if runtime and not allow_code and not registry.comes_with_a_backend(runtime):
    raise UsageError(
      f"{path} names the runtime {runtime}, which is code that replaying would run. If you trust "
      "the file, pass --allow_code."
    ).fixed_by(corrections.Addition("allow_code"))
  try:
    return registry.stored_runtime(**described.runtime)
  except (LookupError, ValueError) as error:
    raise UsageError(f"{path} is damaged ({error!r}). Run its test again, or remove it.") from None


def _recorded_program(trace: Trace, folder: Path, progress: Progress) -> Path:
  """Returns the one compiled file that a trace was recorded on."""
  paths = trace.compiled_paths or {}
  files = {paths.get(call.method, trace.compiled_path) for call in trace}
  if not paths:
    raise UsageError(f"{folder} names no compiled program. Give one with --program.")
  if len(files) > 1:
    raise UsageError(
      f"{folder} ran {len(files)} programs. Use: pyiree-tf bundle MODEL --trace TRACE"
    )
  progress.note(
    f"The answers in this trace are {trace.backend_id}'s own, so a match shows only that they "
    "repeat. To check them, replay the reference's trace with --program."
  )
  return Path(str(files.pop()))
