"""Whether the installed TensorFlow is one that this library knows. Asking does not load it."""

import contextlib
import importlib.metadata
import importlib.util
import sys
from pathlib import Path

TESTED = "2.22"

_INSTALL = f"pip install 'tensorflow=={TESTED}.*'"
_PACKAGES = ("tensorflow", "tensorflow-cpu", "tf-nightly", "tf-nightly-cpu")


class MissingPartError(ImportError, ValueError):
  """TensorFlow lacks something. As an `ImportError`, it is never taken for a backend's failure."""


def version() -> str | None:
  if loaded := getattr(sys.modules.get("tensorflow"), "__version__", None):
    return str(loaded)
  for package in _PACKAGES:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
      return importlib.metadata.version(package)
  return None


def untested_warning() -> str | None:
  if not (found := version()) or found.startswith(f"{TESTED}."):
    return None
  return f"TensorFlow {found} is untested with this library. If anything fails, run: {_INSTALL}"


def lacks(part: str) -> str:
  return f"TensorFlow {version() or 'here'} has no {part}. Run: {_INSTALL}"


def has_lite_converter() -> bool:
  if hasattr(loaded := sys.modules.get("tensorflow"), "__version__"):
    return hasattr(getattr(loaded, "lite", None), "TFLiteConverter")
  spec = importlib.util.find_spec("tensorflow")
  folders = (spec and spec.submodule_search_locations) or ()
  return any(Path(folder, "lite", "python", "lite.py").exists() for folder in folders)
