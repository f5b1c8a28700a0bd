"""What there is to tell of how workers shared a validation's samples."""

from pyiree_tf_support.support.errors import Failure
from pyiree_tf_support.support.facts import Fact


class CopyNotUsed(Fact):
  """A further worker for a file got no samples. With no `failure`, it gave another answer."""

  file: str
  failure: Failure | None
