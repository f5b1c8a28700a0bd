"""Which op of a reference file each op with constants of another file stands for."""

from pyiree_tf_support.backends.core.opened_file import FileFunction
from pyiree_tf_support.diagnosis.budget import Budget
from pyiree_tf_support.diagnosis.weights import between_files
from pyiree_tf_support.diagnosis.weights.pair_facts import PairedLayer

__all__ = ["PairedLayer", "paired_layers"]


def paired_layers(
  reference: FileFunction, target: FileFunction, budget: Budget
) -> list[PairedLayer]:
  """Returns the target's ops that have real constants and a counterpart in the reference.

  Ops inside a loop or a branch are left out, and so is a fused LSTM. It raises `Undecided` if a
  file cannot be read, and `Unfinished` if the budget is spent.
  """
  return between_files.open_pair(reference, target, budget).paired_layers()
