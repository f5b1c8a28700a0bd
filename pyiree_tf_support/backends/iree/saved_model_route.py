"""The first route into IREE: a SavedModel, through IREE's TensorFlow importer."""

import ast
import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import export, steps, toolchain
from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.backends.iree.vmfb import BYTECODE, IREE_INPUT
from pyiree_tf_support.backends.workers.converter import IREE_IMPORTER
from pyiree_tf_support.models.saved_model_entries import SIGNATURE, EntryPoint
from pyiree_tf_support.models.unit import Unit
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import BackendError, Stage, Status

ROUTE = "saved_model"
_LOG, _TF_INPUT = "import.log", "tf_input.mlir"
_FILES = (_TF_INPUT, IREE_INPUT, export.SAVED_MODEL, _LOG)
# Each text has the weights at twice their size. Past this, the artifacts get the bytecode alone.
LARGE_BYTES = 16 << 20


def start_importer(unit: Unit, job: Job) -> None:
  if not steps.is_done(_key(unit, job), job):
    IREE_IMPORTER.start()


def import_unit(unit: Unit, job: Job) -> steps.Built:
  """Returns the import, which all targets share."""
  cacheable = unit.cacheable and tools.files_of("iree-opt") is not None
  return steps.start(
    "import", _key(unit, job), lambda folder: _import(unit, job, folder), job, cacheable=cacheable
  ).result()


def _key(unit: Unit, job: Job) -> str:
  importer = (
    toolchain.version("iree-tools-tf"),
    toolchain.package_digest("iree.tools.tf", "**/*.py"),
  )
  tensorflow = tf.__version__, tf.version.GIT_VERSION, toolchain.tensorflow_digest()
  entries = unit.source and unit.source.entries
  printer = tools.digest_of("iree-opt", job) or job.identity
  return steps.step_key(ROUTE, unit.digest, entries, importer, tensorflow, printer)


def publish(built: steps.Built, unit: Unit, job: Job) -> Path:
  """Puts an import among the artifacts, and raises its failure if it has one."""
  # The user's own folder may be the very one that an earlier run exported.
  names = [name for name in _FILES if not unit.source or name != export.SAVED_MODEL]
  folder = job.module_dir and job.module_dir / unit.folder
  if (built.folder / BYTECODE).exists():
    for name in names[:-1] if folder else ():
      folders.copy(built.folder / "nothing", Path(folder or "", name))  # An earlier run's.
    names = [_LOG]
  published = built.publish(folder, [*names, BYTECODE])
  if job.settings.keep_saved_model and (kept := job.backend_dir(unit.folder / "saved_model")):
    original = Path(unit.source.path) if unit.source else built.folder / export.SAVED_MODEL
    if not (kept.is_relative_to(original) or original.is_relative_to(kept)):
      folders.copy(original, kept)
  built.raise_failure(published)
  return published


def _import(unit: Unit, job: Job, folder: Path) -> dict[str, Any]:
  IREE_IMPORTER.start()
  source, bytecode = unit.source, folder / BYTECODE
  if not source:
    folders.copy(export.saved_model(unit, job), folder / export.SAVED_MODEL)
    _rename_signature_wrappers(folder / export.SAVED_MODEL / "saved_model.pb")
  by_signature = source and any(entry.kind == SIGNATURE for entry in source.entries.values())
  IREE_IMPORTER.run(
    "run",
    folder / _LOG,
    Stage.IMPORT,
    job.settings.compile_timeout,
    tf_input=folder / _TF_INPUT,
    output_path=str(bytecode),
    saved_model_dir=source.path if source else str(folder / export.SAVED_MODEL),
    exported_names=",".join(source.names if source else unit.functions),
    import_type="savedmodel_v1" if by_signature else "savedmodel_v2",
    tags=",".join(source.tags or ["serve"]) if source else "",
  )
  arguments = [str(bytecode), "--allow-unregistered-dialect", "-o", str(folder / IREE_INPUT)]
  tools.run("iree-opt", arguments, folder / _LOG, Stage.IMPORT, job.settings.compile_timeout)
  if bytecode.stat().st_size <= LARGE_BYTES:
    bytecode.unlink()
  # The importer leaves what it cannot lower in place, and the compiler would crash on that.
  content = (folder / IREE_INPUT).read_bytes()
  if left := dict.fromkeys(re.findall(rb'"(tf(?:_executor)?\.\w+)"\(', content)):
    ops = b", ".join(list(left)[:4]).decode()
    raise BackendError(Status.UNSUPPORTED, Stage.IMPORT, f"the importer cannot lower {ops}", _LOG)
  if b"!tf_type.string" in content:
    raise BackendError(Status.UNSUPPORTED, Stage.IMPORT, "IREE has no strings", _LOG)
  entries = source.entries if source else {}
  tf_input = (folder / _TF_INPUT).read_text(encoding="utf-8") if entries else ""
  layouts = {name: _layout(entry, tf_input, content) for name, entry in entries.items()}
  return {"digest": folders.digest(folder / IREE_INPUT), "layouts": layouts}


def _layout(entry: EntryPoint, tf_input: str, iree_input: bytes) -> dict[str, Any]:
  """Reads what the importer has called a function, and where it has put each of its values."""
  exported = rf'tf_saved_model\.exported_names = \[[^]]*"{re.escape(entry.name)}"'
  pattern = rf'^  func\.func @"?(.*?)"?\((.*?)(?:\) -> (.*))? attributes {{.*{exported}'
  if found := re.search(pattern, tf_input, re.MULTILINE):
    names = (re.sub(r"^__inference_(.+)_\d+$", r"\1", found[1]), found[1])
    present = [n for n in names if re.search(rf'func @"?{re.escape(n)}"?\('.encode(), iree_input)]
    inputs, outputs = (_index_paths(text or "") for text in (found[2], found[3]))
    if present and (set(inputs), set(outputs)) == (set(entry.inputs), set(entry.outputs)):
      return {
        "function": present[0],
        "inputs": [inputs.index(path) for path in entry.inputs],
        "outputs": [outputs.index(path) for path in entry.outputs],
      }
  summary = f"the importer does not export {entry.name} with all of its arguments and results"
  raise BackendError(Status.UNSUPPORTED, Stage.IMPORT, summary, _LOG)


def _index_paths(declarations: str) -> list[tuple[Any, ...]]:
  paths = re.findall(r"tf_saved_model\.index_path = (\[.*?\])[,}]", declarations)
  return [tuple(ast.literal_eval(path)) for path in paths]


def _rename_signature_wrappers(proto: Path) -> None:
  """The importer erases functions with this prefix, but a loaded signature's method calls one."""
  content, prefix = proto.read_bytes(), b"__inference_signature_wrapper_"
  if prefix in content:  # The new name has the same length, so the protocol buffer stays whole.
    proto.write_bytes(content.replace(prefix, b"__inference_signature_wrapped_"))
