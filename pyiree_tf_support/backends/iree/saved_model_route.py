"""The first route into IREE: a SavedModel, through IREE's TensorFlow importer."""

import re
from pathlib import Path
from typing import Any

import tensorflow as tf

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import export, steps, toolchain
from pyiree_tf_support.backends.iree import tools
from pyiree_tf_support.backends.iree.backend import IREE_INPUT
from pyiree_tf_support.backends.models.unit import Unit
from pyiree_tf_support.traces.failure import BackendError, Stage, Status, summarize_exception

ROUTE = "saved_model"
_LOG = "import.log"
_FILES = ("tf_input.mlir", IREE_INPUT, export.SAVED_MODEL, _LOG)


def import_unit(unit: Unit, job: Job) -> steps.Built:
  """Returns the import, which all targets share."""
  tool_versions = toolchain.versions("iree-tools-tf", "iree-base-compiler")
  key = steps.step_key(ROUTE, unit.digest, tf.__version__, tf.version.GIT_VERSION, tool_versions)
  return steps.start(
    "import", key, lambda folder: _import(unit, job, folder), job, cacheable=unit.cacheable
  ).result()


def publish(built: steps.Built, unit: Unit, job: Job) -> Path:
  """Puts an import among the artifacts, and raises its failure if it has one."""
  published = built.publish(job.module_dir and job.module_dir / unit.folder, _FILES)
  if job.settings.keep_saved_model and (kept := job.backend_dir(unit.folder / "saved_model")):
    steps.publish(built.folder / export.SAVED_MODEL, kept)
  built.raise_failure(published)
  return published


def _import(unit: Unit, job: Job, folder: Path) -> dict[str, Any]:
  saved_model = folder / export.SAVED_MODEL
  steps.publish(export.saved_model(unit, job), saved_model)
  _rename_signature_wrappers(saved_model / "saved_model.pb")
  names, bytecode = ",".join(unit.functions), folder / "iree_input.mlirbc"
  with export.tool_in_process(folder / _LOG, Stage.IMPORT, _summarize):
    from iree.tools.tf.scripts.iree_import_tf.__main__ import import_saved_model

    tf_input = tf.mlir.experimental.convert_saved_model(str(saved_model), names, False)
    (folder / "tf_input.mlir").write_text(tf_input, encoding="utf-8")
    import_saved_model(
      output_path=str(bytecode),
      saved_model_dir=str(saved_model),
      exported_names=names,
      import_type="savedmodel_v2",
      tags="",
    )
  arguments = [str(bytecode), "--allow-unregistered-dialect", "-o", str(folder / IREE_INPUT)]
  tools.run("iree-opt", arguments, folder / _LOG, Stage.IMPORT, job.settings.compile_timeout)
  bytecode.unlink()
  # The importer leaves what it cannot lower in place, and the compiler would crash on that.
  content = (folder / IREE_INPUT).read_bytes()
  if left := dict.fromkeys(re.findall(rb'"(tf(?:_executor)?\.\w+)"\(', content)):
    ops = b", ".join(list(left)[:4]).decode()
    raise BackendError(Status.UNSUPPORTED, Stage.IMPORT, f"the importer cannot lower {ops}", _LOG)
  if b"!tf_type.string" in content:
    raise BackendError(Status.UNSUPPORTED, Stage.IMPORT, "IREE has no strings", _LOG)
  return {"digest": steps.file_digest(folder / IREE_INPUT)}


def _rename_signature_wrappers(proto: Path) -> None:
  """The importer erases functions with this prefix, but a loaded signature's method calls one."""
  content, prefix = proto.read_bytes(), b"__inference_signature_wrapper_"
  if prefix in content:  # The new name has the same length, so the protocol buffer stays whole.
    proto.write_bytes(content.replace(prefix, b"__inference_signature_wrapped_"))


def _summarize(error: Exception) -> str:
  return (
    tools.line_that_matters(str(error)) if "error: " in str(error) else summarize_exception(error)
  )
