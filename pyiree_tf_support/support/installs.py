"""Saying what to install. The light install has neither TensorFlow nor IREE's compiler.

This library is in no package index, so no advice here names it.
"""

import importlib.util

NO_TENSORFLOW = "TensorFlow is not installed. Run: pip install tensorflow"

# The package of each module that `setup.py` asks for.
_PACKAGE_BY_MODULE = {
  "absl": "absl-py",
  "ai_edge_litert": "ai-edge-litert",
  "flatbuffers": "flatbuffers",
  "h5py": "h5py",
  "iree.compiler": "iree-base-compiler",
  "iree.runtime": "iree-base-runtime",
  "iree.tools": "iree-tools-tf",
  "ml_dtypes": "ml_dtypes",
  "numpy": "numpy",
  "packaging": "packaging",
  "PIL": "pillow",
  "psutil": "psutil",
  "pycocotools": "pycocotools",
  "soundfile": "soundfile",
  "tensorflow": "tensorflow",
  "tqdm": "tqdm",
}


class MissingPackageError(ModuleNotFoundError):
  """A package is not installed. The message is one line, with what needs it and what to run."""


def has_tensorflow() -> bool:
  """Whether TensorFlow can be imported. Asking does not load it."""
  spec = importlib.util.find_spec("tensorflow")
  # Python takes any folder of that name for a package, which then has no origin and no code.
  return spec is not None and spec.origin is not None


def require_tensorflow(what: str) -> None:
  """Raises unless TensorFlow is installed. `what` needs it, and opens the message."""
  if not has_tensorflow():
    message = f"{what} needs TensorFlow, which is not installed. Run: pip install tensorflow"
    raise MissingPackageError(message, name="tensorflow")


def advice_on(error: ModuleNotFoundError) -> str:
  """Returns one line that says what a command could not import, and what to do about it."""
  if isinstance(error, MissingPackageError) or not error.name:
    return str(error)
  package = _PACKAGE_BY_MODULE.get(error.name)
  if package:
    return f"This command needs {package}, which is not installed. Run: pip install {package}"
  # A guess at the package's name could be a stranger's package.
  return f"Python cannot import {error.name}. Install it, or add its folder to PYTHONPATH."
