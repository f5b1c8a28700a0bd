"""Writing a reproducer's folder, and running it before it is offered."""

import json
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.workers.child import Child
from pyiree_tf_support.diagnosis import kernels
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.evidence import Evidence
from pyiree_tf_support.diagnosis.reproducers import check, programs
from pyiree_tf_support.diagnosis.target import Target
from pyiree_tf_support.traces.failure import Stage, Status, shorten
from pyiree_tf_support.values import dtypes

_RUN_SH = """\
#!/bin/sh
# Exits 1 while the bug is there, 0 once it is gone, and 2 if it cannot tell.
# PYTHON chooses the interpreter, and IREE_COMPILE the compiler.
cd "$(dirname "$0")" || exit 2
python={python}
[ -x "$python" ] || python=python3
command -v "${{PYTHON:-$python}}" > /dev/null || exit 2
exec "${{PYTHON:-$python}}" -B check.py
"""
_README = """\
# {title}

{explanation}

    pip install {packages}
    ./run.sh

`run.sh` exits 1 while the bug is there, 0 once it is gone, and 2 if it cannot tell.

| File | What it is |
|---|---|
| `{program}` | The program |
| `input_*.npy` | Its inputs |
| `expected_*.npy` | The right results, where TensorFlow has any |
| `limit_*.npy` | For a wrong value, how far each element may be from the right one |
| `case.json` | The calls, and any compiler flags |
| `versions.txt` | Where the bug was seen |
"""


def write(evidence: Evidence, target: Target, explanation: Sequence[str], folder: Path) -> bool:
  """Puts a reproducer in `folder` once it has been seen to fail from another place.

  Returns:
    Whether it needs TensorFlow.
  """
  target.budget.begin("running the reproducer")
  with tempfile.TemporaryDirectory() as scratch:
    staged = Path(scratch, "reproducer")
    staged.mkdir()
    packed = programs.pack(target.backend, evidence.attempt, staged)
    case = _describe(evidence, packed, target, staged)
    (staged / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    shutil.copyfile(check.__file__, staged / "check.py")
    (staged / "run.sh").write_text(_RUN_SH.format(python=shlex.quote(sys.executable)))
    (staged / "run.sh").chmod(0o755)
    packages = [*packed.packages, "numpy", "ml_dtypes"]
    (staged / "versions.txt").write_text(_versions(packages))
    readme = _README.format(
      title=f"{target.backend_id}: {case['status']} at {case['stage']}",
      explanation="\n".join(f"- {line.strip()}" for line in explanation),
      packages=" ".join(f"{name}=={toolchain.version(name)}" for name in packages),
      program=packed.program,
    )
    (staged / "README.md").write_text(readme, encoding="utf-8")
    _verify(staged, target)
    shutil.copytree(staged, folder)
  return "tensorflow" in packed.packages


def _describe(
  evidence: Evidence, packed: programs.Packed, target: Target, folder: Path
) -> dict[str, Any]:
  """Saves the arrays, and returns the content of `case.json`."""
  calls = []
  for number, (function, inputs) in enumerate(packed.calls, 1):
    suffix = f"_call_{number}" if number < len(packed.calls) else ""
    saved = [_save(array, folder, f"input_{i}{suffix}") for i, array in enumerate(inputs)]
    calls.append({"function": function, "inputs": saved})
  for position, array in enumerate(evidence.expected):
    _save(array, folder, f"expected_{position}")
  expected = None
  if wrong := evidence.wrong:
    limit = np.asarray(wrong.limit, np.float64)
    expected = {
      **_save(kernels.widen(wrong.expected), folder, f"expected_{wrong.position}"),
      "limit": _save(limit, folder, f"limit_{wrong.position}")["file"],
      "position": wrong.position,
      "result_dtype": dtypes.dtype_name(wrong.dtype),
    }
  failure = evidence.attempt.failure
  return {
    "status": failure.status if failure else Status.MISMATCH,
    "stage": failure.stage if failure else Stage.RUN,
    "program": packed.program,
    "compiler_flags": packed.compiler_flags,
    "compile_timeout": target.settings.compile_timeout,
    "run_timeout": target.settings.run_timeout,
    "runtime": packed.runtime,
    "options": packed.options,
    "calls": calls,
    "expected": expected,
  }


def _save(array: np.ndarray, folder: Path, stem: str) -> dict[str, Any]:
  entry: dict[str, Any] = {"file": f"{stem}.npy", "dtype": dtypes.dtype_name(array.dtype)}
  if entry["dtype"] == "string":
    array = dtypes.as_bytes(array)
    if any(item.endswith(b"\0") for item in array.flat):  # A .npy file drops trailing zero bytes.
      entry["lengths"] = [len(item) for item in array.flat]
    array = array.astype(bytes)
  np.save(folder / entry["file"], np.asarray(array, order="C"), allow_pickle=False)
  return entry


def _versions(packages: Sequence[str]) -> str:
  names = dict.fromkeys([*packages, "tensorflow", "pyiree_tf_support"])
  if "iree-base-compiler" in names:
    names["iree-tools-tf"] = None
  lines = [f"{name} {toolchain.version(name)}" for name in names]
  lines += [f"Python {platform.python_version()}", platform.platform(), toolchain.cpu()]
  return "\n".join(lines) + "\n"


def _verify(staged: Path, target: Target) -> None:
  log = staged.with_name("log")
  with open(log, "wb") as file:
    child = Child([str(staged / "run.sh")], file)
    try:
      code = child.wait(max(target.budget.remaining, 0))
    except subprocess.TimeoutExpired:
      raise Undecided("the time ran out while it was being tried (--diagnosis_timeout)") from None
    finally:
      child.stop()
  if code != check.STILL_THERE:
    last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
    raise Undecided(f"the program does not fail when it runs on its own: {shorten(last_line)}")
