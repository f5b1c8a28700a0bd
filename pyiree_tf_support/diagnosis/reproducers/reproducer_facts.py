"""Whether a diagnosis has a reproducer to offer."""

from pyiree_tf_support.support.facts import Fact, Statement


class ReproducerOffer(Fact):
  """A reproducer has been written. `script` is the path of its `run.sh`."""

  script: str
  needs_tensorflow: bool
  is_for_far_side: bool = False


class NoReproducer(Fact):
  """None could be written."""

  why: Statement
