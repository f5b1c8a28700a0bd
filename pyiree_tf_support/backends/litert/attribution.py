"""Telling a fault of LiteRT's converter from one of its runtime."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.backend import Attribution
from pyiree_tf_support.backends.base import Arrays, Job, MadeCall
from pyiree_tf_support.backends.litert import convert
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import START_TIMEOUT, worker_for
from pyiree_tf_support.models.unit import Unit
from pyiree_tf_support.support import scratch
from pyiree_tf_support.support.errors import BackendError, Stage
from pyiree_tf_support.traces.recording import CallRecord

_OTHER_KERNELS: dict[str, dict[str, Any]] = {
  "without the XNNPACK delegate": {"delegates": False},
  "with LiteRT's reference kernels": {"delegates": False, "reference_kernels": True},
}
_CONVERT_PY = '''"""Converts the source afresh. It exits 3 if there is no TensorFlow to do that."""

import sys

try:
  import tensorflow as tf
except ImportError:
  sys.exit(3)

converter = tf.lite.TFLiteConverter.from_saved_model("saved_model", {names!r}, {tags!r})
with open(sys.argv[1], "wb") as file:
  file.write(converter.convert())
'''


def attribute(
  calls: Sequence[MadeCall], job: Job, is_right: Callable[[Arrays], bool], op_type: str | None
) -> Attribution | None:
  if not (last := calls[-1].record.invocation):
    return None
  program = last.program
  for kernels, options in _OTHER_KERNELS.items():
    changed = program.options | options
    if changed != program.options and _is_right(program, changed, calls, job, is_right):
      return Attribution("runtime", f"the same file is right {kernels}")
  worker, asked = worker_for(program.runtime, program.worker), {"path": program.file}
  try:
    ops = worker.request("ask", "op_names", asked, timeout=START_TIMEOUT, stage=Stage.RUN)
  except BackendError:
    return Attribution("converter", "the runtime cannot even load its file")
  names = sorted((name.replace("_", "").lower() for name in (op_type or "", *ops)), key=len)
  if op_type and len(ops) == 1 and names[0] in names[1]:  # As DIV is RealDiv, and ADD is AddV2.
    return Attribution("runtime", f"the file has only the op {ops[0]}", is_sure=False)
  made = f"a file of {', '.join(dict.fromkeys(ops)) or 'no ops'}"
  why = f"it has made {made}, which is wrong whichever kernels the runtime runs it with"
  return Attribution("converter", why, is_sure=not op_type)


def _is_right(
  program: WorkerProgram,
  options: dict[str, Any],
  calls: Sequence[MadeCall],
  job: Job,
  is_right: Callable[[Arrays], bool],
) -> bool:
  made = [each for call in calls if (each := call.record.invocation) and each.program is program]
  other = WorkerProgram(program.runtime, program.file, options, worker=program.worker)
  try:
    instance = other.load(Job(job.settings, job.backend_id))
    return is_right([instance.call(each.function, each.inputs, CallRecord()) for each in made][-1])
  except BackendError:
    return False


def write_source(unit: Unit, folder: Path) -> str:
  """Writes what the converter was given, and returns the name of a script that converts that."""
  source, saved = unit.source, folder / "saved_model"
  if source:
    shutil.copytree(source.path, saved)
  else:
    convert.save_for_converter(unit, saved, scratch.new_folder() / "log")
  names, tags = list(source.names if source else unit.functions), source and source.tags
  script = _CONVERT_PY.format(names=names, tags=set(tags) if tags else None)
  (folder / "convert.py").write_text(script, encoding="utf-8")
  return "convert.py"
