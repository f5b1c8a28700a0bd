"""Line 2 of the pass rule: it is this model, on right kernels."""

from collections.abc import Iterator
from typing import TypeVar

from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  ExcusedKernel,
  OnlyKernelsChecked,
  OpHindrance,
  OpNotExamined,
  TwinIsNotReference,
)
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.pass_rule import losses
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.values.tolerance import FLOAT32_SNR_FLOOR_DB

# An error of 1e-4 of the signal. Float32 rounding through a whole model stays below that.
_ROUNDING_SNR_DB = 80.0
# How near float16 answers are to the model's own in float32. MLPerf Tiny's three float classifiers
# have 39, 47 and 70 dB with every op in float16.
FLOAT16_REFERENCE_SNR_DB = 30.0
# Shown as an example of a requirement on floats. It decides nothing.
_EXAMPLE_SNR_DB = 30.0
# The same for classes and integers.
_EXAMPLE_AGREEMENT = 0.99

_Reason = TypeVar("_Reason")


def it_is_this_model(grounds: Grounds) -> Iterator[Objection]:
  """Line 2: objects to a fault, an overflow, another model, or a diagnosis that did not finish.

  If nothing confirms the weights or explains the differences, each output that differs needs a
  requirement. Only the first that lacks one is named.
  """
  diagnosis = grounds.diagnosis
  if grounds.verdict and grounds.is_wrong:
    yield facts.WrongModel(grounds.verdict, grounds.weights, grounds.is_against_file)
  elif diagnosis and diagnosis.unfinished:
    yield facts.ExaminationUnfinished(diagnosis.reason)
  elif grounds.weights_are_in_doubt and grounds.verdict != Verdict.ROUNDING:
    yield from _may_be_taken_on_its_figures(grounds)
  elif not grounds.has_source and grounds.verdict in (None, Verdict.UNDETERMINED):
    yield from _lost_precision_may_explain_it(grounds)


def _may_be_taken_on_its_figures(grounds: Grounds) -> Iterator[Objection]:
  """Objects to the first output that differs, unless a requirement can vouch for it."""
  for name, output in grounds.outputs.items():
    if not (output.inexact or output.hidden_error):
      continue
    snr_db = grounds.metrics[name].get("snr_db", _ROUNDING_SNR_DB)
    if snr_db < FLOAT32_SNR_FLOOR_DB and _is_another_float_function(grounds, name):
      yield reference_facts.OtherFloatFunction(name, snr_db, floor_db=FLOAT32_SNR_FLOOR_DB)
      return
    if not grounds.requirements_on(name):
      yield _needs_a_requirement(grounds, name)
      return


def _is_another_float_function(grounds: Grounds, name: str) -> bool:
  """Whether the file's own ops miss an output, with no quantiser that could have changed them."""
  if not grounds.is_all_float32 or grounds.is_left_to_its_task(name):
    return False
  if losses.has_whole_numbers_that_agree(grounds.outputs[name]):
    return False
  # Where a converter has folded another constant into the weights, the ops were not tried.
  hindrances = [each.why for each in _reasons(grounds, OpNotExamined)]
  has_other_weights = OpHindrance.WEIGHTS_UNLIKE_THE_REFERENCES in hindrances
  return has_other_weights or bool(_reasons(grounds, TwinIsNotReference))


def _lost_precision_may_explain_it(grounds: Grounds) -> Iterator[Objection]:
  """Objects to the first output that differs, if that cannot be put down to a loss of precision.

  The floors are meant for such a loss. A wrong kernel or a stale weight would often clear them.
  """
  for name, output in grounds.outputs.items():
    snr_db = grounds.metrics[name].get("snr_db", _ROUNDING_SNR_DB)
    if snr_db >= _ROUNDING_SNR_DB or not (output.inexact or output.hidden_error):
      continue
    if _float_files_differ(grounds, name):
      yield reference_facts.FloatFilesDiffer(name, snr_db, least_db=_ROUNDING_SNR_DB)
      return
    if not grounds.requirements_on(name) and _may_be_stale(grounds, name, snr_db):
      yield _needs_a_requirement(grounds, name)
      return


def _reasons(grounds: Grounds, kind: type[_Reason]) -> list[_Reason]:
  """Returns the reasons of one kind that the diagnosis gives for having no verdict."""
  reasons = grounds.diagnosis.reasons if grounds.diagnosis else ()
  return [why for why in reasons if isinstance(why, kind)]


def _float_files_differ(grounds: Grounds, name: str) -> bool:
  if not grounds.is_all_float32 or grounds.is_left_to_its_task(name):
    return False
  # An excused kernel of a float file seems to compute in half precision.
  return grounds.weights == Weights.CONFIRMED and not _reasons(grounds, ExcusedKernel)


def _may_be_stale(grounds: Grounds, name: str, snr_db: float) -> bool:
  """Whether an output is further off than the precisions of the two sides explain."""
  if not grounds.reference_has_low_precision and not grounds.target_is_float32:
    return bool(_reasons(grounds, TwinIsNotReference))
  has_only_ties = losses.has_whole_numbers_that_agree(grounds.outputs[name])
  if grounds.is_left_to_its_task(name) or has_only_ties:
    return False
  return _is_beyond_float32(grounds, snr_db) or _is_beyond_float16(grounds, snr_db)


def _is_beyond_float32(grounds: Grounds, snr_db: float) -> bool:
  """Whether an output clears the floor for float32, and yet is beyond the file's own rounding.

  That floor leaves room for a reference in half precision, which a recording may show it was not.
  """
  if not grounds.reference_was_run_in_float32 or grounds.has_other_pixels:
    return False
  return snr_db >= FLOAT32_SNR_FLOOR_DB and bool(_reasons(grounds, OnlyKernelsChecked))


def _is_beyond_float16(grounds: Grounds, snr_db: float) -> bool:
  """Whether an output is further from float16 answers than their own loss goes.

  A quantised file is so only if its ops in float32 are, since its own loss may be larger.
  """
  if not grounds.reference_gives_float16 or snr_db >= FLOAT16_REFERENCE_SNR_DB:
    return False
  if grounds.target_is_float32:
    return True
  of_twin = [why.snr_db for why in _reasons(grounds, TwinIsNotReference)]
  return any(each is not None and each < FLOAT16_REFERENCE_SNR_DB for each in of_twin)


def _needs_a_requirement(grounds: Grounds, name: str) -> facts.NeedsRequirement:
  """Returns the objection that an output lacks a requirement, with an example that suits it."""
  task = grounds.task_of(name)
  if task and task.metrics[0] in task.figures:
    metric = task.metrics[0]
    return facts.NeedsRequirement(task.lead, metric, float(f"{task.figures[metric]:.2g}"))
  output = grounds.outputs[name]
  figures = output.results()
  if "top1_agreement" in figures and output.is_for_classes:
    return facts.NeedsRequirement(name, "top1_agreement", _EXAMPLE_AGREEMENT)
  if "snr_db" in figures:
    return facts.NeedsRequirement(name, "snr_db", _EXAMPLE_SNR_DB)
  return facts.NeedsRequirement(name, "agreement", _EXAMPLE_AGREEMENT)
