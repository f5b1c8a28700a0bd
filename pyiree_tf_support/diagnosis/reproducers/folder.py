"""Writing a reproducer's folder."""

import dataclasses
import json
import platform
import re
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.file_format import Standalone
from pyiree_tf_support.diagnosis import wording
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.graph import kernels
from pyiree_tf_support.diagnosis.reproducers import script
from pyiree_tf_support.diagnosis.reproducers.trial import TrialRun
from pyiree_tf_support.diagnosis.rounding.error_model import magnitude
from pyiree_tf_support.diagnosis.rounding.noise import distance
from pyiree_tf_support.diagnosis.search.evidence import WrongValue
from pyiree_tf_support.diagnosis.search.target import Attempt, Target
from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import dtypes, npy

_TITLED_OPS = 4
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
| `report.md` | The bug, ready to paste into a tracker |
| `versions.txt` | Where the bug was seen |
"""
_OF_THE_SOURCE = """\
| `saved_model`, `convert.py` | The source, which each run converts afresh if it has TensorFlow |
"""


@dataclasses.dataclass(frozen=True)
class Bug:
  """What a reproducer is to show: a `failure`, or else a `wrong` value.

  Attributes:
    expected: TensorFlow's outputs, where the backend gives none.
    script: Shows it too, with no file beside it.
    op_types: The ops that it takes, for the title.
  """

  backend_id: str
  settings: Settings
  explanation: Sequence[str]
  failure: Failure | None = None
  wrong: WrongValue | None = None
  expected: Sequence[np.ndarray] = ()
  script: str | None = None
  op_types: Sequence[str] = ()

  @property
  def title(self) -> str:
    what = f"{self.failure.status} at {self.failure.stage}" if self.failure else "wrong values"
    ops = " + ".join(dict.fromkeys(self.op_types))
    return f"{self.backend_id}: {what}" + f" for {ops}" * (0 < len(self.op_types) <= _TITLED_OPS)


def write(standalone: Standalone, bug: Bug, trial: TrialRun, budget: Budget, folder: Path) -> str:
  """Puts a reproducer in `folder`, once it has failed elsewhere. Returns a line to offer it."""
  budget.begin("running the reproducer")
  staged = trial.folder
  case = _describe(bug, standalone, staged)
  (staged / "case.json").write_text(json.dumps(case, indent=2) + "\n")
  packages = [*standalone.packages, "numpy", "ml_dtypes"]
  (staged / "versions.txt").write_text(_versions(packages))
  wanted = [*packages, *["tensorflow"] * bool(standalone.converter)]
  readme = _README.format(
    title=bug.title,
    explanation="\n".join(f"- {line.strip()}" for line in bug.explanation),
    packages=_pinned(wanted),
    program=standalone.program,
  )
  readme += _OF_THE_SOURCE * bool(standalone.converter)
  (staged / "README.md").write_text(readme, encoding="utf-8")
  (staged / "report.md").write_text(_report(bug, packages), encoding="utf-8")
  # The tool has only just refused this very program, and loading TensorFlow again is slow.
  if case["status"] != Status.UNSUPPORTED or "tensorflow" not in packages:
    trial.require_failure(budget)
  shutil.copytree(staged, folder)
  how = "Reproduce" if "tensorflow" in wanted else "Reproduce without TensorFlow"
  return f"{how}: {folder / 'run.sh'}"


def script_of(attempt: Attempt, target: Target, wrong: WrongValue | None) -> str | None:
  """The script's tolerance is well within the error, which is itself beyond rounding."""
  call = attempt.steps[-1]
  code = target.backend.script(attempt.executable.job.settings, call.record.route)
  if (
    not code or len(attempt.steps) > 1 or attempt.executable.rewritten(call.graph) is not call.graph
  ):
    return None
  tolerance = 1e-4
  if wrong and wrong.actual.shape == wrong.expected.shape:
    errors = (
      distance(wrong.actual, wrong.expected) / (1 + magnitude(wrong.expected.astype(complex)))
      if wrong.expected.dtype.kind in "biuf"
      else 0
    )
    tolerance = float(f"{min(np.max(errors, initial=0) / 4, 1e-2):.0e}")
  return script.of(call, code, tolerance)


def _report(bug: Bug, packages: Sequence[str]) -> str:
  """Has no path of this machine's, which would mean nothing to a reader."""
  told = "\n".join(re.sub(r"(?<= )/\S*/", "", line) for line in bug.explanation)
  if bug.failure:
    told += (
      f"\n\nExpected a result, as TensorFlow gives. Got {bug.failure.status}: {bug.failure.summary}"
    )
  elif bug.wrong and "expected" not in told:
    told += f"\n\nGot {wording.outcome(bug.wrong)}"
  needs = dict.fromkeys([*packages, *["tensorflow"] * ("import tensorflow" in (bug.script or ""))])
  if bug.script and "iree.tools.tf" in bug.script:
    needs["iree-tools-tf"] = None
  steps = (
    f"```python\n{bug.script}```"
    if bug.script
    else "```sh\n./run.sh  # In the attached folder.\n```"
  )
  return (
    f"# {bug.title}\n\n```\n{told}\n```\n\n"
    f"## To reproduce\n\n```sh\npip install {_pinned(needs)}\n```\n\n{steps}\n\n"
    f"## Versions\n\n```\n{_versions(packages, briefly=True)}```\n"
  )


def _describe(bug: Bug, standalone: Standalone, folder: Path) -> dict[str, Any]:
  """Saves the arrays, and returns the content of `case.json`."""
  calls = []
  for number, (function, inputs) in enumerate(standalone.calls, 1):
    suffix = f"_call_{number}" if number < len(standalone.calls) else ""
    saved = [_save(array, folder, f"input_{i}{suffix}") for i, array in enumerate(inputs)]
    calls.append({"function": function, "inputs": saved})
  for position, array in enumerate(bug.expected):
    _save(array, folder, f"expected_{position}")
  expected = None
  if wrong := bug.wrong:
    limit = np.asarray(wrong.limit, np.float64)
    expected = {
      **_save(kernels.widen(wrong.expected), folder, f"expected_{wrong.position}"),
      "limit": _save(limit, folder, f"limit_{wrong.position}")["file"],
      "position": wrong.position,
      "result_dtype": dtypes.dtype_name(wrong.dtype),
    }
  failure = bug.failure
  said = failure.summary.partition(": ")[2] if failure and failure.is_rejection else ""
  return {
    "status": failure.status if failure else Status.MISMATCH,
    "stage": failure.stage if failure else Stage.RUN,
    "words": [word for word in said.split() if word.isalpha()][:3],  # Another error is another bug.
    "program": standalone.program,
    "compiler_flags": standalone.compiler_flags,
    "converter": standalone.converter,
    "compile_timeout": bug.settings.compile_timeout,
    "run_timeout": bug.settings.run_timeout,
    "runtime": standalone.runtime,
    "options": standalone.options,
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
  npy.save(array, folder / entry["file"])
  return entry


def _pinned(packages: Iterable[str]) -> str:
  return " ".join(f"{name}=={toolchain.version(name)}" for name in packages)


def _versions(packages: Sequence[str], briefly: bool = False) -> str:
  names = dict.fromkeys([*packages, "tensorflow", "pyiree_tf_support"])
  if "iree-base-compiler" in names:
    names["iree-tools-tf"] = None
  lines = [f"{name} {toolchain.version(name)}" for name in names]
  cpu = toolchain.cpu()
  cpu = next(iter(re.findall(r"model name\s*: (.*)", cpu)), cpu) if briefly else cpu
  lines += [f"Python {platform.python_version()}", platform.platform(), cpu]
  return "\n".join(lines) + "\n"
