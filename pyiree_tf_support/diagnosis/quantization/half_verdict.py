"""From what half precision has done to a file's calls, to the causes of a diagnosis."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.budget import Undecided, Unfinished
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.quantization import half_rounding, half_run
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.file_findings import Cause, FileFindings
from pyiree_tf_support.diagnosis.quantization.half_facts import (
  BeyondHalfRounding,
  FarOffInHalfPrecision,
  OnlyHalfRounding,
  SpoiledByRange,
)
from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict, undetermined
from pyiree_tf_support.diagnosis.rounding import measures
from pyiree_tf_support.support.facts import Fact

# Of an output's largest value. It is the floor of 20 dB, held to one element of the worst sample.
_TOO_FAR_FOR_ROUNDING = 0.1


def causes(findings: FileFindings, has_wrong_kernel: bool) -> list[Cause]:
  """Returns the first overflow or underflow that does harm, or else a fault of the whole run."""
  found = findings.examination
  harmful = [each.harmful for each in found.in_half if each.harmful]
  if harmful:
    first = min(harmful, key=lambda each: (not each.is_too_large, each.op, -abs(each.value or 0)))
    findings.marks.setdefault(first.op, "range")
    is_simulated = all(each.is_simulated for each in found.in_half if each.harmful == first)
    fact = SpoiledByRange(findings.placed(found.graph.ops[first.op]), first, is_simulated)
    verdict = Verdict.OVERFLOW if first.is_too_large else Verdict.UNDERFLOW
    return [Cause(verdict, [fact], found.original.place_of(first.op))]
  if not has_wrong_kernel and any(each.reach == Reach.FAR_BEYOND for each in found.in_half):
    return [Cause(Verdict.FAULT, [BeyondHalfRounding()])]
  return []


def of_sound_ops(found: Examination) -> Diagnosis:
  """Returns the diagnosis of a float file in which no cause was found."""
  outputs = [output for call in found.calls for output in call.outputs]
  pairs = [(each.actual, each.expected) for each in outputs if each.expected is not None]
  if any(each.reach != Reach.WITHIN for each in found.in_half):
    return unexamined(Undecided("its answers are further off than rounding usually goes"), pairs)
  diagnosis = Diagnosis(Verdict.ROUNDING, facts=(OnlyHalfRounding(not found.file.is_stand_in),))
  tolerance = measures.least_tolerance(pairs)
  if not 0 < tolerance < math.inf:
    return diagnosis
  return dataclasses.replace(diagnosis, tolerance=tolerance)


def is_too_far_for_rounding(actual: np.ndarray, expected: np.ndarray) -> bool:
  is_float = half_rounding.is_float(expected)
  return is_float and half_run.is_far_off(actual, expected, _TOO_FAR_FOR_ROUNDING)


def is_spoiled(given: np.ndarray, right: np.ndarray) -> bool:
  """Whether an element is far off for its own size, by more than float16 rounds the largest."""
  given, right = np.asarray(given), np.asarray(right)
  if given.shape != right.shape:
    return True
  error = margins.difference(given, right)
  if not half_rounding.is_float(right):
    return bool(error.any())
  sizes = np.where(np.isfinite(right), np.abs(right), 0)
  limit = half_run.MATERIAL * sizes + half_rounding.ROUNDOFF * sizes.max(initial=0)
  return bool(np.any(error > limit))


def of_overflow(where: Fact) -> Diagnosis:
  """Returns the diagnosis of an overflow that has spoiled an answer, at an op that is not known."""
  return Diagnosis(Verdict.OVERFLOW, facts=(where,), causes=(Verdict.OVERFLOW,))


def unexamined(error: Undecided, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> Diagnosis:
  """Returns no verdict. If an answer is far from the right one in its pair, the file cannot pass.

  A few samples may have overflowed, which the averages would hide.
  """
  is_far_off = any(is_too_far_for_rounding(*pair) for pair in pairs)
  if isinstance(error, Unfinished) or not is_far_off:
    return undetermined(error)
  return dataclasses.replace(undetermined(FarOffInHalfPrecision(str(error))), unfinished=True)
