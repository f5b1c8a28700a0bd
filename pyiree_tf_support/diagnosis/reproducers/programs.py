"""Copying an attempt's program into a reproducer, with the code that runs it, for each family."""

import dataclasses
import inspect
import shlex
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Arrays, Backend
from pyiree_tf_support.backends.building import export
from pyiree_tf_support.backends.executable import RewritingExecutable
from pyiree_tf_support.backends.iree.backend import IREE_INPUT, IreeBackend
from pyiree_tf_support.backends.litert.backend import LiteRtBackend
from pyiree_tf_support.backends.tensorflow.backend import TensorFlowBackend, XlaBackend
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.search.target import Attempt
from pyiree_tf_support.models.unit import Unit
from pyiree_tf_support.values import dtypes


@dataclasses.dataclass(frozen=True)
class Packed:
  """How `check.py` is to run what was copied.

  Attributes:
    runtime: A class in the folder's `runtime.py`, made from the program and `options`.
    calls: Each function with its inputs, as the runtime takes them.
    packages: What must be installed.
  """

  program: str
  runtime: str
  options: dict[str, Any]
  calls: Sequence[tuple[str, Arrays]]
  packages: Sequence[str]
  compiler_flags: Sequence[str] | None = None


def needs_tensorflow(backend: Backend) -> bool:
  return isinstance(backend, (XlaBackend, TensorFlowBackend))


def copy_tensorflow_runtime(folder: Path) -> None:
  if not (folder / "runtime.py").exists():  # A trial that started early may be reading it.
    shutil.copyfile(Path(__file__).with_name("tensorflow_runtime.py"), folder / "runtime.py")


def pack(backend: Backend, attempt: Attempt, folder: Path) -> Packed:
  if isinstance(backend, IreeBackend):
    return _pack_iree(backend, attempt, folder)
  if isinstance(backend, LiteRtBackend):
    return _pack_litert(backend, attempt, folder)
  if needs_tensorflow(backend):
    return _pack_tensorflow(isinstance(backend, XlaBackend), attempt, folder)
  raise Undecided(f"a {type(backend).__name__} cannot be run outside this library")


def _pack_iree(backend: IreeBackend, attempt: Attempt, folder: Path) -> Packed:
  job, invocation = attempt.executable.job, attempt.steps[-1].record.invocation
  assert job.module_dir
  scripts = sorted(job.module_dir.rglob("compile.sh"), key=lambda path: path.stat().st_mtime_ns)
  if invocation:
    scripts = [Path(invocation.program).with_name("compile.sh")]
  if not scripts:
    raise Undecided("the importer, which needs TensorFlow, made no program")
  source = shlex.split(scripts[-1].read_text(), comments=True)[1]
  shutil.copyfile(source, folder / IREE_INPUT)
  _copy_runtime("iree", folder)
  return Packed(
    IREE_INPUT,
    "IreeRuntime",
    {"device": backend.driver, **_call_options(attempt)},
    _invocations(attempt),
    ("iree-base-compiler", "iree-base-runtime"),
    backend.compiler_flags(job),
  )


def _pack_litert(backend: LiteRtBackend, attempt: Attempt, folder: Path) -> Packed:
  invocation = attempt.steps[-1].record.invocation
  if not invocation:
    raise Undecided("the converter, which needs TensorFlow, made no program")
  shutil.copyfile(invocation.program, folder / "model.tflite")
  _copy_runtime("litert", folder)
  options = {"delegates": backend.delegates, **_call_options(attempt)}
  return Packed("model.tflite", "LiteRtRuntime", options, _invocations(attempt), ["ai-edge-litert"])


def _pack_tensorflow(jit_compile: bool, attempt: Attempt, folder: Path) -> Packed:
  executable = attempt.executable
  assert isinstance(executable, RewritingExecutable) and executable.job.module_dir
  graphs = tuple(dict.fromkeys(executable.rewritten(step.graph) for step in attempt.steps))
  unit = Unit(graphs, (), Path(), executable.model.instance)
  export.save(unit, folder / "saved_model", executable.job.module_dir / "export.log")
  copy_tensorflow_runtime(folder)
  calls = [(step.graph.entry, step.inputs) for step in attempt.steps]
  options = {"jit_compile": jit_compile}
  return Packed("saved_model", "TensorFlowRuntime", options, calls, ["tensorflow"])


def _copy_runtime(family: str, folder: Path) -> None:
  """The reproducer runs the very code that the worker ran, which needs one helper module."""
  source = Path(inspect.getfile(Backend)).with_name(family) / "runtime.py"
  code = source.read_text().replace("from pyiree_tf_support.values import dtypes", "import dtypes")
  (folder / "runtime.py").write_text(code)
  shutil.copyfile(inspect.getfile(dtypes), folder / "dtypes.py")


def _call_options(attempt: Attempt) -> dict[str, Any]:
  graphs = [step.graph for step in attempt.steps]
  made = (step.record.invocation for step in attempt.steps)
  last = attempt.steps[-1].record.invocation
  return {
    "output_dtypes": {g.entry: [spec.dtype.name for spec in g.output_specs] for g in graphs},
    "layouts": {
      each.function: each.layout
      for each in made
      if each and each.layout and last and each.program == last.program
    },
  }


def _invocations(attempt: Attempt) -> list[tuple[str, Arrays]]:
  """Returns the calls that went to the same program as the last."""
  last = attempt.steps[-1]
  if not last.record.invocation:
    return [(last.graph.entry, last.inputs)]
  made = (step.record.invocation for step in attempt.steps)
  program = last.record.invocation.program
  return [(each.function, each.inputs) for each in made if each and each.program == program]
