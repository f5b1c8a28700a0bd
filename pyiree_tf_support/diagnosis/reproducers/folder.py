"""Writing a reproducer's folder."""

import dataclasses
import json
import platform
import re
import shlex
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.runtimes.standalone import Standalone
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import ReproducerOffer
from pyiree_tf_support.diagnosis.reproducers.trial_run import TrialRun
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue, wrong_output
from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.values import dtypes, npy

# A title names so many kinds of op and counts the rest, which keeps it to about a line.
_TITLED_OPS = 8
# `check.py` knows an error by this many of its first words. Another error is another bug.
_WORDS_OF_AN_ERROR = 3
# The folders of an absolute path, which would mean nothing to a reader on another machine.
_FOLDERS = re.compile(r"(?<= )/\S*/")
# What a requirement such as `numpy<2` has, and a bare name has not.
_HAS_VERSION = re.compile("[=<]")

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
_REPORT = """\
# {title}

```
{explanation}
```

## To reproduce

```sh
pip install {packages}
```

{steps}

## Versions

```
{versions}```
"""


@dataclasses.dataclass(frozen=True)
class Bug:
  """What a reproducer is to show: a `failure`, or else a `wrong` value.

  Attributes:
    explanation: The lines of the diagnosis.
    expected: TensorFlow's outputs, where the backend gives none.
    script: Shows it too, with no file beside it.
    op_types: The ops that it takes, for the title.
    faulty_op_type: The one that is blamed, which the title names however many there are.
    explains_the_value: The explanation already shows a wrong value, so the report need not.
  """

  backend_id: str
  settings: Settings
  explanation: Sequence[str]
  failure: Failure | None = None
  wrong: WrongValue | None = None
  expected: Sequence[np.ndarray] = ()
  script: str | None = None
  op_types: Sequence[str] = ()
  faulty_op_type: str | None = None
  explains_the_value: bool = False

  @property
  def title(self) -> str:
    what = f"{self.failure.status} at {self.failure.stage}" if self.failure else "wrong values"
    kinds = list(dict.fromkeys(self.op_types))
    if self.faulty_op_type and self.faulty_op_type not in kinds[:_TITLED_OPS]:
      kinds = list(dict.fromkeys([self.faulty_op_type, *kinds]))
    title = f"{self.backend_id}: {what}"
    if kinds:
      title += f" for {' + '.join(kinds[:_TITLED_OPS])}"
    if len(kinds) > _TITLED_OPS:
      title += f" and {len(kinds) - _TITLED_OPS} more"
    return title


def write(
  standalone: Standalone, bug: Bug, trial: TrialRun, budget: Budget, folder: Path
) -> ReproducerOffer:
  """Completes the trial's folder, and copies it to `folder` once it has shown the bug there.

  The backend has already put its program and its runtime there, which `standalone` describes.
  """
  budget.begin("running the reproducer")
  staged = trial.folder
  packages = list(standalone.packages)
  if standalone.packages_folder:  # Our numpy may be too new for them.
    trial.use_packages_in(standalone.packages_folder)
  else:
    packages += ["numpy", "ml_dtypes"]
  to_install = [*packages, "tensorflow"] if standalone.converter else packages
  case = _save_case(bug, standalone, staged)
  (staged / "case.json").write_text(json.dumps(case, indent=2) + "\n")
  (staged / "versions.txt").write_text(_versions(packages, toolchain.cpu(), standalone.far_side))
  (staged / "README.md").write_text(_readme(bug, standalone, to_install), encoding="utf-8")
  (staged / "report.md").write_text(_report(bug, packages, standalone.far_side), encoding="utf-8")
  # A refusal that needs TensorFlow is not tried: the tool has only just refused this very
  # program, and loading TensorFlow again is slow.
  is_slow_refusal = case["status"] == Status.UNSUPPORTED and "tensorflow" in packages
  # Nor is one for another machine, whose fault need not show on this one.
  if not is_slow_refusal and not standalone.far_side:
    trial.require_failure(budget)
  shutil.copytree(staged, folder)
  return ReproducerOffer(
    str(folder / "run.sh"),
    needs_tensorflow="tensorflow" in to_install,
    is_for_far_side=bool(standalone.far_side),
  )


def _readme(bug: Bug, standalone: Standalone, packages: Sequence[str]) -> str:
  readme = _README.format(
    title=bug.title,
    explanation="\n".join(f"- {line.strip()}" for line in bug.explanation),
    packages=_pinned(packages),
    program=standalone.program,
  )
  if standalone.converter:
    readme += _OF_THE_SOURCE
  return readme


def _report(bug: Bug, packages: Sequence[str], far_side: str | None) -> str:
  """Returns the text for a bug tracker, with none of this machine's paths."""
  explanation = "\n".join(_FOLDERS.sub("", line) for line in bug.explanation)
  if bug.failure:
    got = f"{bug.failure.status}: {bug.failure.summary}"
    explanation += f"\n\nExpected a result, as TensorFlow gives. Got {got}"
  elif bug.wrong and not bug.explains_the_value:
    explanation += f"\n\nGot {wrong_output(bug.wrong)}"
  needed = list(packages)
  steps = "```sh\n./run.sh  # In the attached folder.\n```"
  if bug.script:
    steps = f"```python\n{bug.script}```"
    if "import tensorflow" in bug.script:
      needed.append("tensorflow")
    if "iree.tools.tf" in bug.script:
      needed.append("iree-tools-tf")
  return _REPORT.format(
    title=bug.title,
    explanation=explanation,
    packages=_pinned(dict.fromkeys(needed)),
    steps=steps,
    versions=_versions(packages, _cpu_model(), far_side),
  )


def _save_case(bug: Bug, standalone: Standalone, folder: Path) -> dict[str, Any]:
  """Saves the arrays, and returns the content of `case.json`."""
  calls = []
  for number, (function, inputs) in enumerate(standalone.calls, 1):
    # The last call, which shows the bug, has the plain names.
    suffix = f"_call_{number}" if number < len(standalone.calls) else ""
    saved = [_save(array, folder, f"input_{i}{suffix}") for i, array in enumerate(inputs)]
    calls.append({"function": function, "inputs": saved})
  for position, array in enumerate(bug.expected):
    _save(array, folder, f"expected_{position}")
  failure = bug.failure
  return {
    "status": failure.status if failure else Status.MISMATCH,
    "stage": failure.stage if failure else Stage.RUN,
    "words": _first_words(failure) if failure and failure.is_rejection else [],
    "program": standalone.program,
    "compiler_flags": standalone.compiler_flags,
    "converter": standalone.converter,
    "compile_timeout": bug.settings.compile_timeout,
    "run_timeout": bug.settings.run_timeout,
    "runtime": standalone.runtime,
    "options": standalone.options,
    "calls": calls,
    "expected": _save_right_value(bug.wrong, folder) if bug.wrong else None,
  }


def _first_words(failure: Failure) -> list[str]:
  """Returns the first words of what the runtime raised, after the type of its exception."""
  _, _, message = failure.summary.partition(": ")
  return [word for word in message.split() if word.isalpha()][:_WORDS_OF_AN_ERROR]


def _save_right_value(wrong: WrongValue, folder: Path) -> dict[str, Any]:
  """Saves the right value and its limit, and returns the entry that `check.compare` reads."""
  right = wrong.expected
  if dtypes.is_inexact(right.dtype):
    right = dtypes.widen(right)
  expected = _save(right, folder, f"expected_{wrong.position}")
  limit = _save(np.asarray(wrong.limit, np.float64), folder, f"limit_{wrong.position}")
  return {
    **expected,
    "limit": limit["file"],
    "position": wrong.position,
    "result_dtype": dtypes.dtype_name(wrong.dtype),
  }


def _save(array: np.ndarray, folder: Path, stem: str) -> dict[str, Any]:
  """Saves an array, and returns the entry by which `check.load` reads it."""
  entry: dict[str, Any] = {"file": f"{stem}.npy", "dtype": dtypes.dtype_name(array.dtype)}
  if entry["dtype"] == "string":
    array = dtypes.as_bytes(array)
    if any(item.endswith(b"\0") for item in array.flat):  # A .npy file drops trailing zero bytes.
      entry["lengths"] = [len(item) for item in array.flat]
    array = array.astype(bytes)
  npy.save(array, folder / entry["file"])
  return entry


def _pinned(packages: Iterable[str]) -> str:
  """Returns what to give pip. This library is in no package index, so it is given by its path."""
  words = []
  for name in packages:
    if name == "pyiree_tf_support":
      words.append(f"path/to/{name}")
    elif _HAS_VERSION.search(name):
      words.append(shlex.quote(name))
    else:
      words.append(f"{name}=={toolchain.version(name)}")
  return " ".join(words)


def _versions(packages: Sequence[str], cpu: str, far_side: str | None) -> str:
  names = [*packages, "tensorflow", "pyiree_tf_support"]
  if "iree-base-compiler" in names:
    names.append("iree-tools-tf")
  lines = [
    name if _HAS_VERSION.search(name) else f"{name} {toolchain.version(name)}"
    for name in dict.fromkeys(names)
  ]
  lines += [f"Python {platform.python_version()}", platform.platform(), cpu]
  if far_side:
    lines = [f"Seen with {far_side}", "", "The machine that tested it has:", *lines]
  return "\n".join(lines) + "\n"


def _cpu_model() -> str:
  """Returns the processor's name, without its long list of features."""
  cpu = toolchain.cpu()
  model = re.search(r"model name\s*: (.*)", cpu)
  return model[1] if model else cpu
