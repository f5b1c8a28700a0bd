"""Telling a fault of LiteRT's converter from one of its runtime."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.notes import Attribution, Clue
from pyiree_tf_support.backends.core.programs import (
  Arrays,
  Job,
  MadeCall,
  invocations_of_last_program,
)
from pyiree_tf_support.backends.litert import convert
from pyiree_tf_support.backends.runtimes.runtime import RuntimeWorker
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.models.unit import Unit
from pyiree_tf_support.support import scratch
from pyiree_tf_support.support.errors import BackendError, LinkFailure
from pyiree_tf_support.traces.call import Invocation
from pyiree_tf_support.traces.recording import CallRecord

# The runtime's options for other kernels, by what it shows if the file is right on them.
_OTHER_KERNELS: dict[Clue, dict[str, Any]] = {
  Clue.RIGHT_WITHOUT_DELEGATE: {"delegates": False},
  Clue.RIGHT_ON_REFERENCE_KERNELS: {"delegates": False, "reference_kernels": True},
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
  """Says whether the converter or the runtime makes the last call wrong. None if it had no file.

  The runtime is at fault if the same file is right on other kernels. Otherwise the converter is,
  unless the file is just the source's one op, which leaves the converter little to get wrong.
  `op_type` is that of the source's op, if it is wrong on its own.
  """
  invocations = invocations_of_last_program(calls)
  if not invocations:
    return None
  program = invocations[-1].program
  for clue, options in _OTHER_KERNELS.items():
    changed = program.options | options
    if changed != program.options and _replays_correctly_with(changed, invocations, job, is_right):
      return Attribution("runtime", clue)
  try:
    worker = RuntimeWorker(program.runtime, program.worker, program.launcher)
    ops = worker.ask_about("op_names", program.file)
  except BackendError as error:
    if isinstance(error.failure, LinkFailure):
      return None
    return Attribution("converter", Clue.CANNOT_BE_LOADED)
  if op_type and len(ops) == 1 and _are_one_op(op_type, ops[0]):
    return Attribution("runtime", Clue.HAS_ONLY_THAT_OP, tuple(ops), is_sure=False)
  distinct = tuple(dict.fromkeys(ops))
  # For a single op, all the kernels may share one bug, so the converter is only suspected.
  return Attribution("converter", Clue.WRONG_ON_ALL_KERNELS, distinct, is_sure=not op_type)


def _are_one_op(in_source: str, in_file: str) -> bool:
  """Whether a TensorFlow op and a LiteRT op seem the same, since one's name holds the other's.

  For example, RealDiv holds DIV, and AddV2 holds ADD.
  """
  ours, theirs = (name.replace("_", "").lower() for name in (in_source, in_file))
  return ours in theirs or theirs in ours


def _replays_correctly_with(
  options: dict[str, Any],
  invocations: Sequence[Invocation],
  job: Job,
  is_right: Callable[[Arrays], bool],
) -> bool:
  """Repeats some calls with other options for the runtime, and judges the last."""
  program = invocations[-1].program
  other = WorkerProgram(
    program.runtime, program.file, options, worker=program.worker, launcher=program.launcher
  )
  try:
    instance = other.load(Job(job.settings, job.backend_id))
    results = [instance.call(each.function, each.inputs, CallRecord()) for each in invocations]
    return is_right(results[-1])
  except BackendError:
    return False


def write_source(unit: Unit, folder: Path) -> str:
  """Writes what the converter was given, and returns the name of a script that converts that."""
  source, saved = unit.source, folder / "saved_model"
  if source:
    shutil.copytree(source.path, saved)
    names, tags = source.names, source.tags
  else:
    convert.save_for_converter(unit, saved, scratch.new_folder() / "log")
    names, tags = list(unit.functions), None
  script = _CONVERT_PY.format(names=list(names), tags=set(tags) if tags else None)
  (folder / "convert.py").write_text(script, encoding="utf-8")
  return "convert.py"
