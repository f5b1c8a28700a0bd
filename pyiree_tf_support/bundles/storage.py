"""The stored form of a bundle. `docs/artifacts.md` describes the format."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends import registry
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.bundles.replay_script import Script, Step, output_leaves
from pyiree_tf_support.engine.saved_traces import BUNDLED_TRACE, MANIFEST
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.traces import pickles
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import text
from pyiree_tf_support.values.tolerance import Tolerance

FORMAT_VERSION = 2

_VALUES = "values.pkl"


def check_destination(folder: Path) -> None:
  """Raises unless the folder is missing or empty."""
  if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
    raise UsageError(f"{folder} exists. Name a new folder for the bundle, or remove that one.")


def save(folder: Path, reference: Trace, scripts: Sequence[Script]) -> None:
  """Writes a bundle in a hidden folder and then renames that, so that no partial one is left."""
  folder.parent.mkdir(parents=True, exist_ok=True)
  with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".") as scratch:
    staging = Path(scratch, "bundle")
    reference.serialize(staging / BUNDLED_TRACE)
    backends = {script.backend_id: _save_script(script, staging) for script in scripts}
    files = sorted(path for path in staging.rglob("*") if path.is_file())
    digests = {str(path.relative_to(staging)): folders.digest(path) for path in files}
    manifest = {"format_version": FORMAT_VERSION, "backends": backends, "sha256": digests}
    (staging / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")
    staging.rename(folder)


def _save_script(script: Script, staging: Path) -> dict[str, Any]:
  """Writes a backend's files, and returns its entry in the manifest."""
  folder = staging / text.file_name(script.backend_id)
  folder.mkdir()
  with open(folder / _VALUES, "wb") as file:
    pickles.dump(script.values, file)
  runtime, programs = script.runtime, []
  for index, program in enumerate(script.programs):
    assert isinstance(program, WorkerProgram)
    folders.copy(Path(program.file), folder / f"program_{index}{runtime.suffix}")
    programs.append(runtime.options_of_file(program))
  return {
    "runtime": runtime.stored(),
    "runtime_version": runtime.version(),
    "route": script.route,
    "tolerance": script.tolerance,
    "programs": programs,
    "calls": [[dataclasses.asdict(step) for step in steps] for steps in script.calls],
    "outputs": script.outputs,
  }


class Bundle:
  """A stored bundle whose files are all there and unchanged.

  `versions` has, for each bundled backend, the version of the runtime that it was compiled for.
  """

  def __init__(self, folder: Path) -> None:
    self._folder = folder
    try:
      manifest = json.loads((folder / MANIFEST).read_bytes())
      if manifest["format_version"] > FORMAT_VERSION:
        raise UsageError(
          f"{folder} has format version {manifest['format_version']}, which is newer than the "
          f"{FORMAT_VERSION} that this release reads. Upgrade pyiree_tf_support."
        )
      self._backends = dict(manifest["backends"])
      self.versions = {name: str(b["runtime_version"]) for name, b in self._backends.items()}
      for name, digest in manifest["sha256"].items():
        if not (folder / name).is_file() or folders.digest(folder / name) != digest:
          raise UsageError(f"{folder / name} is missing or damaged. Copy the whole bundle again.")
    except UsageError:
      raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
      raise self._damaged(error) from None

  def script(self, backend_id: str, reference: Trace, device: str | None) -> Script:
    """Reads and checks one backend's script. With no `device`, it runs on the bundled one."""
    try:
      script = self._read_script(backend_id, device, reference)
      _check_steps(script, reference)
    except Exception as error:  # A damaged pickle can raise nearly anything.
      raise self._damaged(error) from None
    return script

  def _damaged(self, error: Exception) -> UsageError:
    return UsageError(f"{self._folder / MANIFEST} is damaged ({error!r:.200}). Bundle again.")

  def _read_script(self, backend_id: str, device: str | None, reference: Trace) -> Script:
    fields = self._backends[backend_id]
    folder = self._folder / text.file_name(backend_id)
    runtime = registry.stored_runtime(**fields["runtime"]).on(device)
    programs = [
      runtime.make_program(folder / text.file_name(f"program_{index}{runtime.suffix}"), options)
      for index, options in enumerate(fields["programs"])
    ]
    with open(folder / _VALUES, "rb") as file:
      values = pickles.load(file)
    calls = [[Step(**step) for step in steps] for steps in fields["calls"]]
    tolerance = Tolerance(*fields["tolerance"])
    return Script(
      backend_id=backend_id,
      runtime=runtime,
      programs=programs,
      calls=calls,
      outputs=fields.get("outputs") or _outputs_in_format_1(calls, reference),
      values=values,
      tolerance=(tolerance.rtol, tolerance.atol),
      route=fields["route"],
    )


def _outputs_in_format_1(calls: Sequence[Sequence[Step]], reference: Trace) -> list[Sequence[str]]:
  """Returns the names of each call's outputs, which were the first results of its last step."""
  outputs = []
  for steps, call in zip(calls, reference, strict=True):
    outputs.append(steps[-1].results[: len(output_leaves(call))])
  return outputs


def _check_steps(script: Script, reference: Trace) -> None:
  """Raises `ValueError` if a step or an output names a missing program or an undefined value."""
  defined_names = set(script.values)
  for steps, outputs, call in zip(script.calls, script.outputs, reference.calls, strict=True):
    for step in steps:
      used = set(step.arguments).union(*step.assumes)
      if step.program not in range(len(script.programs)) or used - defined_names:
        raise ValueError(f"a step of {call.method} names what is not in the bundle")
      defined_names.update(step.results)
    if len(outputs) != len(output_leaves(call)) or set(outputs) - defined_names:
      raise ValueError(f"{call.method} has too few results")
