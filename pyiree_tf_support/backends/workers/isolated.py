"""Workers that have the packages of one folder, in place of those of this environment."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path

import pyiree_tf_support
from pyiree_tf_support.backends.workers import launchers
from pyiree_tf_support.backends.workers.links import WorkerLink

# This library is imported from its own file, since the folder around it may be site-packages.
_PROGRAM = """
import importlib.util, runpy, sys
packages, library = sys.argv.pop(1), sys.argv.pop(1)
sys.path.insert(0, packages)
spec = importlib.util.spec_from_file_location("pyiree_tf_support", library)
sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(sys.modules[spec.name])
runpy.run_module("pyiree_tf_support.backends.workers.serve", run_name="__main__")
"""


@dataclasses.dataclass(frozen=True)
class IsolatedLauncher(launchers.Launcher):
  """Starts a worker in this Python, which can import only this library and a folder's packages."""

  shares_files = True

  packages: Path

  def launch(self, runtime: str, environment: Mapping[str, str]) -> WorkerLink:
    # With -I and -S, Python ignores its variables, the working folder and every site-packages.
    options = ["-I", "-S", "-c", _PROGRAM, os.fspath(self.packages), pyiree_tf_support.__file__]
    return launchers.start_locally(launchers.local_variables(environment), runtime, options)
