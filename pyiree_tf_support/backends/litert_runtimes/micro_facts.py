"""What a file needs of a microcontroller. `reports/words/microcontrollers.py` has the words."""

from pyiree_tf_support.support.facts import Fact


class ArenaNeeded(Fact):
  """The least arena in which Micro loads a file, in a build whose pointers have so many `bits`."""

  size_bytes: int
  bits: int


class OpsToRegister(Fact):
  """The C++ `lines` that register a file's ops, and the number of its resource variables."""

  lines: tuple[str, ...]
  variables: int
