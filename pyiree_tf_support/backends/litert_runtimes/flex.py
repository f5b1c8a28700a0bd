"""Flex ops, which run on TensorFlow's own kernels, and which most runtimes therefore lack."""

import os

from pyiree_tf_support.backends.litert.flat_tables import DamagedFlatbuffer
from pyiree_tf_support.backends.litert_runtimes import op_uses
from pyiree_tf_support.support.errors import BackendError, Stage, Status

# The last release seen to run them from Python. `litert/runtime.py` names it too.
RUNTIME = "tensorflow-cpu==2.18.1"


def ops_in(path: str | os.PathLike[str]) -> list[str]:
  """Returns the names of a file's Flex ops. One that cannot be read has none."""
  try:
    return sorted({use.flex_name for use in op_uses.read(path) if use.flex_name})
  except (DamagedFlatbuffer, OSError):
    return []


def refuse_any_in(path: str | os.PathLike[str], runtime: str) -> None:
  """Raises `unsupported` if a file has Flex ops, in the name of a runtime that lacks them."""
  if ops := ops_in(path):
    kind = "op" if len(ops) == 1 else "ops"
    summary = (
      f"the file needs the Flex {kind} {', '.join(ops)}, which {runtime} lacks. Run it with "
      f"--runtime {RUNTIME}, or convert with built-in ops only"
    )
    raise BackendError(Status.UNSUPPORTED, Stage.RUN, summary)
