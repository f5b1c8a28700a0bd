"""The reproducer of a kernel fault: a file of the one op, with the inputs that it was given."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.file_format import Standalone, copy_runtime
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.kernel_check import WrongKernel
from pyiree_tf_support.diagnosis.reproducers import folder as folders
from pyiree_tf_support.diagnosis.reproducers import script
from pyiree_tf_support.diagnosis.reproducers.trial import TrialRun
from pyiree_tf_support.diagnosis.search.evidence import WrongValue
from pyiree_tf_support.support import scratch


def write(found: Examination, wrong: WrongKernel, explanation: Sequence[str], folder: Path) -> str:
  """Returns the line that offers it."""
  kind, job = found.made.program.file_format, found.executable.job
  with (
    tempfile.TemporaryDirectory(dir=scratch.root()) as staging,
    contextlib.closing(TrialRun(Path(staging))) as trial,
  ):
    name = f"model{kind.suffix}"
    function, options = found.examiner.write_alone(wrong.op.index, str(trial.folder / name))
    packages = [*filter(None, [kind.package]), *copy_runtime(kind.runtime, trial.folder)]
    runtime = kind.runtime.partition(":")[2]
    standalone = Standalone(name, runtime, options, [(function, wrong.inputs)], packages)
    value = WrongValue(
      wrong.position, wrong.actual, wrong.expected, wrong.limit, wrong.actual.dtype
    )
    content = (trial.folder / name).read_bytes()
    code = kind.script and script.of_file(content, wrong.inputs, value, kind.script)
    bug = folders.Bug(
      job.backend_id, job.settings, explanation, wrong=value, script=code, op_types=[wrong.op.type]
    )
    return folders.write(standalone, bug, trial, found.budget, folder)
