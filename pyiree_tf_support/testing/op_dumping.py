"""Which run of a comparison has its ops dumped, under `--dump_ops` or in a `dump_ops` block."""

import contextlib
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend
from pyiree_tf_support.compat.compiled_module import CompiledModule
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.op_dumps.dumping import dump_ops
from pyiree_tf_support.op_dumps.reader import read_op_dump
from pyiree_tf_support.support.settings import Settings

FOLDER = "op_dump"


def backend_to_dump(modules: Sequence[CompiledModule], settings: Settings) -> str | None:
  """Returns the id of the first backend that runs TensorFlow in this process, if a dump is due."""
  if not settings.dump_ops and not instrumentation.is_attached():
    return None
  for module in modules:
    if isinstance(module.backend_info._backend, TensorFlowBackend):
      return module.backend
  raise ValueError(
    "Op dumps need tf or tf_eager. Name one in --reference_backend or --target_backends."
  )


@contextlib.contextmanager
def dumping(trace_dir: Path, settings: Settings) -> Iterator[None]:
  """Dumps the block's ops: to the caller's own dump if there is one, else beside the trace."""
  with instrumentation.paused(False):
    if instrumentation.is_attached() or not settings.dump_ops:
      yield
      return
    folder = trace_dir / FOLDER
    options = (
      settings.dump_op_regex,
      settings.dump_tensor_dtypes,
      settings.dump_circular_buffer_size,
    )
    with dump_ops(folder, settings.dump_ops, *options):
      yield
  print(f"Dumped {read_op_dump(folder).summary()}\n  in {folder}", file=sys.stderr)
