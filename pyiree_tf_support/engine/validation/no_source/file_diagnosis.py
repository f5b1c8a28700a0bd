"""Why a file differs from a reference that is no TensorFlow model: its weights and its kernels."""

import dataclasses
from pathlib import Path

from pyiree_tf_support.diagnosis.inquiries.file_facts import MatchedWrongly
from pyiree_tf_support.diagnosis.result import Because, Diagnosis, Verdict
from pyiree_tf_support.diagnosis.search import swapped_outputs
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.reference import CallsToExamine
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.trace import Trace


@dataclasses.dataclass(frozen=True)
class FileCase:
  """A target whose worst samples have been run again.

  Attributes:
    reference: The reference's file, or None for outputs, a function or labels.
    expected, actual: The traces of the worst samples. With labels alone, `expected` has those.
    folder: Where a reproducer goes.
  """

  reference: BoundFile | None
  target: BoundFile
  calls: CallsToExamine
  expected: Trace
  actual: Trace
  folder: Path
  settings: Settings


def has_weights(reference: BoundFile | None) -> bool:
  """Whether `compare_weights` can be asked of this reference."""
  return False


def compare_weights(
  reference: BoundFile, target: BoundFile, settings: Settings
) -> Diagnosis | None:
  """Compares two files' weights. Returns None if they were not compared."""
  return None


def diagnose(case: FileCase) -> Diagnosis | None:
  """Returns what explains a target's differences, or None if nothing was found."""
  swapped = swapped_outputs.find(case.expected, case.actual)
  if swapped:
    return Diagnosis(Verdict.DIFFERENT_MODEL, facts=(MatchedWrongly(swapped), Because(swapped)))
  return None
