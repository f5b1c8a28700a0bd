"""What is found of the runtime that ran a file. `reports/words/runtimes.py` words these."""

from pyiree_tf_support.diagnosis.validation_facts import Doubt, Objection, SampleSpan
from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact


class RuntimeInDoubt(Doubt):
  """The runtime itself says why right answers would say nothing of it."""

  why: Fact


class RemarksFailed(Fact):
  """The runtime could not say how it had run the file."""

  failure: Failure


class CpuCannotRunIt(Fact):
  """A file was to be held to itself on `cpu`, which failed on these samples.

  Attributes:
    on_runtime: How the file failed on the runtime under test, or None if it ran there.
  """

  samples: SampleSpan
  on_runtime: Failure | None


class LeftWithoutAReference(Fact):
  """The whole decision on such a file."""

  target: str
  why: CpuCannotRunIt


class JudgedByLabelsAlone(Fact):
  """A file was to be held to itself on `cpu`, which cannot run it, and there are labels."""

  failure: Failure


class OutputsShowNoKernel(Doubt):
  """A file agrees with itself on `cpu`, on outputs that are constant or saturated."""


class MayBeRoundingApart(Doubt):
  """A quantised file loses this against itself on `cpu`, on kernels that were not examined."""

  loss: Objection


class DepartsFromCpu(Fact):
  """A runtime's answers are further from those of the same file on `cpu` than rounding goes.

  Attributes:
    channel: Along the last axis, or None for the output as a whole.
    error, limit: The root mean square of the difference, and the most that is put down to rounding.
  """

  output: str
  channel: int | None
  error: float
  limit: float
  samples: int


class WrongKernelOfRuntime(Fact):
  """An integer op is so many `steps` off on the inputs that it got. None is for another shape."""

  op_type: str
  op_name: str
  steps: float | None
