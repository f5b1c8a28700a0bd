"""The reproducer of a kernel fault: a file of the one op, with the inputs that it was given."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.runtimes.standalone import Standalone, copy_runtime
from pyiree_tf_support.backends.runtimes.storable import StorableRuntime
from pyiree_tf_support.backends.workers import far_object
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.reproducers import file_script
from pyiree_tf_support.diagnosis.reproducers import folder as folders
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import ReproducerOffer
from pyiree_tf_support.diagnosis.reproducers.trial_run import TrialRun
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue
from pyiree_tf_support.support import scratch


def write(
  found: Examination, wrong: WrongKernel, explanation: Sequence[str], job: Job, folder: Path
) -> ReproducerOffer:
  """Writes the reproducer of a wrong kernel into a folder, and returns what offers it."""
  runtime = StorableRuntime.of(found.made.program)
  value = WrongValue(wrong.position, wrong.actual, wrong.expected, wrong.limit, wrong.actual.dtype)
  with (
    tempfile.TemporaryDirectory(dir=scratch.root()) as staging,
    contextlib.closing(TrialRun(Path(staging))) as trial,
  ):
    path = trial.folder / f"model{runtime.suffix}"
    standalone = _write_program(found, wrong, path)
    code = None
    script = runtime.script()
    if script:
      code = file_script.of_file(path.read_bytes(), wrong.inputs, value, script)
    bug = folders.Bug(
      job.backend_id, job.settings, explanation, wrong=value, script=code, op_types=[wrong.op.type]
    )
    return folders.write(standalone, bug, trial, found.budget, folder)


def _write_program(found: Examination, wrong: WrongKernel, path: Path) -> Standalone:
  """Writes a file of the one op, with a copy of its runtime beside it."""
  runtime = StorableRuntime.of(found.made.program)
  function, options = found.examiner.write_alone(wrong.op.index, str(path))
  packages = list(runtime.requirements)
  packages += copy_runtime(runtime.worker_class, path.parent)
  _, _, runtime_class = runtime.worker_class.partition(":")
  return Standalone(
    program=path.name,
    runtime=runtime_class,
    options=far_object.runtimes_own(options),
    calls=[(function, wrong.inputs)],
    packages=packages,
    packages_folder=runtime.packages_folder,
  )
