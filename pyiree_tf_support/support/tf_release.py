"""Whether the installed TensorFlow is one that this library knows. Asking does not load it."""

import contextlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

from pyiree_tf_support.support import installs

TESTED = "2.22"

_INSTALL = f"pip install 'tensorflow=={TESTED}.*'"
_PACKAGES = ("tensorflow", "tensorflow-cpu", "tf-nightly", "tf-nightly-cpu")


class MissingPartError(ImportError, ValueError):
  """TensorFlow lacks something. As an `ImportError`, it is never taken for a backend's failure."""


def version() -> str | None:
  """Returns the version of the TensorFlow that is loaded, or else of the one that is installed."""
  loaded = getattr(sys.modules.get("tensorflow"), "__version__", None)
  if loaded:
    return str(loaded)
  for package in _PACKAGES:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
      return importlib.metadata.version(package)
  return None


def untested_warning() -> str | None:
  found = version()
  if not found or found.startswith(f"{TESTED}."):
    return None
  return f"TensorFlow {found} is untested with this library. If anything fails, run: {_INSTALL}"


def lacks(part: str) -> str:
  """Returns the message for an error about a part that TensorFlow does not have."""
  if not installs.has_tensorflow():
    return installs.NO_TENSORFLOW
  return f"TensorFlow {version() or 'here'} has no {part}. Run: {_INSTALL}"


def has_lite_converter() -> bool:
  """Whether TensorFlow has `tf.lite`. Importing it is slow, so until then its files are checked."""
  loaded = sys.modules.get("tensorflow")
  if hasattr(loaded, "__version__"):
    return hasattr(getattr(loaded, "lite", None), "TFLiteConverter")
  spec = importlib.util.find_spec("tensorflow")
  if spec is None:
    return False
  folders = spec.submodule_search_locations or ()
  return any(Path(folder, "lite", "python", "lite.py").exists() for folder in folders)
