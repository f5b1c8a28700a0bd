"""The one worker that parses files, to read their ranges and weights and to examine them."""

from pyiree_tf_support.backends.workers.worker import Worker, worker_for

_LOADER = "pyiree_tf_support.backends.workers.loader:load"
# What it will be asked to run. It imports them as it starts, while this process is busy.
IMPORTS = (
  "pyiree_tf_support.backends.litert.outline",
  "pyiree_tf_support.backends.litert.opened",
  "pyiree_tf_support.diagnosis.quantization.examiner",
  "pyiree_tf_support.diagnosis.weights.pair_reader",
)


def start() -> Worker:
  """Returns the worker, and starts it without waiting if it is not running."""
  return worker_for(_LOADER, None, imports=IMPORTS)
