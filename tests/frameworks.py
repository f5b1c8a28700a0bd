"""Other frameworks for the slow tests, each installed once, and outside our own environment.

They are kept in the folder that `PYIREE_TF_FRAMEWORKS` names. Each is in a folder named for its
pins, so a new pin is a new install.
"""

import os
import sys
import tempfile
import venv
from pathlib import Path

from tests import installs


def _kept(pins, install):
  default = Path.home() / ".cache" / "pyiree_tf_frameworks"
  cache = Path(os.environ.get("PYIREE_TF_FRAMEWORKS") or default).absolute()
  folder = cache / "_".join(pin.replace("==", "-") for pin in pins)
  if not folder.exists():
    cache.mkdir(parents=True, exist_ok=True)
    # It gets its name only when it is whole, so an install that was cut short is never used.
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
      install(Path(scratch) / "new")
      (Path(scratch) / "new").rename(folder)
  return folder


def packages(*pins):
  """Returns a folder for `PYTHONPATH`. What these packages need must be in our environment."""

  def install(folder):
    pip = (sys.executable, "-m", "pip")
    installs.run(*pip, "install", "--no-deps", "--target", folder, *pins, cwd=folder.parent)

  return _kept(pins, install)


def environment(*pins):
  """Returns a virtual environment with these packages, and all that they need."""

  def install(folder):
    venv.create(folder, symlinks=True)
    installs.pip(folder / "bin", "install", *pins)

  return _kept(pins, install)
