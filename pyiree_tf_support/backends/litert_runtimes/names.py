"""The library's own runtimes for a `.tflite`, by name. Each is imported when it is asked for."""

import pkgutil

from pyiree_tf_support.backends.runtimes.storable import StorableRuntime

# For each name, the function that makes the runtime.
_MAKERS = {
  "fp16": f"{__package__}.half:on_half_precision",
  "gpu": f"{__package__}.gpu:on_gpu",
  "micro": f"{__package__}.micro:on_micro",
}
NAMES = tuple(_MAKERS)


def is_built_in(name: str) -> bool:
  """Whether a name is one of `NAMES`, or that of a release, such as `tflite-runtime==2.14.0`."""
  return name in _MAKERS or "==" in name


def built_in(name: str) -> StorableRuntime:
  """Returns the runtime of such a name. Its own `name` is the same."""
  if name in _MAKERS:
    return pkgutil.resolve_name(_MAKERS[name])()
  return pkgutil.resolve_name(f"{__package__}.releases:on_release")(name)
