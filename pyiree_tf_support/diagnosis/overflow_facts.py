"""What is found by running each sample with float16's range."""

from pyiree_tf_support.diagnosis.validation_facts import Doubt
from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact


class SampleOverflows(Fact):
  """With every op held to float16's range, this output of a sample is spoiled."""

  sample: str
  output: str


class CallOverflows(Fact):
  """The same for a call of a trace. `number` counts from 1."""

  number: int
  method: str


class OverflowsNotRuledOut(Doubt):
  """The file runs with float32's range, and with float16's it has failed on this sample."""

  sample: str
  failure: Failure


class OverflowsNotLookedFor(Fact):
  """A file that passes could not be run with float16's range."""

  target: str
  failure: Failure
