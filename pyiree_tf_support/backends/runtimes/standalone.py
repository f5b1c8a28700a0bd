"""A program and its runtime, copied to a reproducer's folder to run without this library."""

import dataclasses
import importlib.util
import inspect
import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.core.programs import Arrays, MadeCall, invocations_of_last_program
from pyiree_tf_support.backends.runtimes.storable import NoProgramError, StorableRuntime
from pyiree_tf_support.support import folders
from pyiree_tf_support.values import dtypes


@dataclasses.dataclass(frozen=True)
class Standalone:
  """A program in a reproducer's folder, and how to run it there.

  Attributes:
    runtime: A class in the folder's `runtime.py`, made from the program and `options`.
    calls: Each function with its inputs, as the runtime takes them.
    packages: What must be installed.
    compiler_flags: For a program that is compiled afresh on each run.
    converter: A script in the folder that makes the program afresh, where TensorFlow is installed.
    packages_folder: Where the packages are on this machine, if not in this environment.
    far_side: The runtime and the machine that ran the program, if that was in another Python.
  """

  program: str
  runtime: str
  options: Mapping[str, Any]
  calls: Sequence[tuple[str, Arrays]]
  packages: Sequence[str]
  compiler_flags: Sequence[str] | None = None
  converter: str | None = None
  packages_folder: Path | None = None
  far_side: str | None = None


def copy_standalone(calls: Sequence[MadeCall], folder: Path) -> Standalone:
  """Copies the program that the last call ran, and its runtime, into a reproducer's folder.

  Returns how to repeat there all the calls that went to that program.
  """
  invocations = invocations_of_last_program(calls)
  if not invocations:
    raise NoProgramError(
      "the backend made no file, so its program cannot be run outside this library"
    )
  program = invocations[-1].program
  runtime = StorableRuntime.of(program)
  name = f"model{runtime.suffix}"
  folders.copy(Path(program.file), folder / name)
  options = {**runtime.options, **runtime.options_of_file(program)}
  packages = list(runtime.requirements)
  packages += copy_runtime(runtime.worker_class, folder)
  return Standalone(
    program=name,
    runtime=runtime.worker_class.partition(":")[2],
    options=options,
    calls=[(each.function, each.inputs) for each in invocations],
    packages=packages,
    packages_folder=runtime.packages_folder,
    far_side=runtime.far_side(),
  )


def copy_runtime(worker_class: str, folder: Path) -> list[str]:
  """Copies the module of the worker's class into the folder, as `runtime.py`.

  Returns the large packages that the copy needs: TensorFlow, and this library if it imports
  that.
  """
  spec = importlib.util.find_spec(worker_class.partition(":")[0])
  code = Path(str(spec and spec.origin)).read_text(encoding="utf-8")
  code = code.replace("from pyiree_tf_support.values import dtypes", "import dtypes")
  folders.write_text(folder / "runtime.py", code)
  if "import dtypes" in code:
    shutil.copyfile(inspect.getfile(dtypes), folder / "dtypes.py")
  imported = re.findall(r"^ *(?:from|import) (tensorflow|pyiree_tf_support)\b", code, re.MULTILINE)
  return sorted({*imported, "tensorflow"}) if imported else []
