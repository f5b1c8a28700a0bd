"""Line 2 of the pass rule: it is this model, on right kernels."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import reference_facts
from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.quantization.examination_facts import (
  ExcusedKernel,
  TwinIsNotReference,
)
from pyiree_tf_support.diagnosis.result import Verdict, Weights
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.pass_rule import losses
from pyiree_tf_support.engine.pass_rule.grounds import Grounds

# An error of 1e-4 of the signal. Float32 rounding through a whole model stays below that.
_ROUNDING_SNR_DB = 80.0
# How near float16 answers are to the model's own in float32. MLPerf Tiny's three float classifiers
# have 39, 47 and 70 dB with every op in float16.
FLOAT16_REFERENCE_SNR_DB = 30.0
# Shown as an example of a requirement on floats. It decides nothing.
_EXAMPLE_SNR_DB = 30.0
# The same for classes and integers.
_EXAMPLE_AGREEMENT = 0.99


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
    for name, output in grounds.outputs.items():
      differs = output.inexact or output.hidden_error
      if differs and not grounds.requirements_on(name):
        yield _needs_a_requirement(grounds, name)
        return
  elif not grounds.has_source and grounds.verdict in (None, Verdict.UNDETERMINED):
    yield from _lost_precision_may_explain_it(grounds)


def _lost_precision_may_explain_it(grounds: Grounds) -> Iterator[Objection]:
  """Objects to the first output that differs, if that cannot be put down to a loss of precision.

  The floors are meant for such a loss. A wrong kernel or a stale weight would often clear them.
  """
  doubts = [type(why) for why in grounds.diagnosis.reasons] if grounds.diagnosis else []
  may_be_stale = TwinIsNotReference in doubts and not grounds.reference_has_low_precision
  for name, output in grounds.outputs.items():
    snr_db = grounds.metrics[name].get("snr_db", _ROUNDING_SNR_DB)
    if snr_db >= _ROUNDING_SNR_DB or not (output.inexact or output.hidden_error):
      continue
    if grounds.is_all_float32:
      if grounds.is_left_to_its_task(name):
        continue
      # An excused kernel of a float file seems to compute in half precision.
      if grounds.weights == Weights.CONFIRMED and ExcusedKernel not in doubts:
        yield reference_facts.FloatFilesDiffer(name, snr_db, least_db=_ROUNDING_SNR_DB)
        return
    elif grounds.requirements_on(name):
      continue
    elif may_be_stale or _is_beyond_float16(grounds, name, snr_db):
      yield _needs_a_requirement(grounds, name)
      return


def _is_beyond_float16(grounds: Grounds, name: str, snr_db: float) -> bool:
  """Whether an output is further from float16 answers than their own loss goes.

  A quantised file is so only if its ops in float32 are, since its own loss may be larger.
  """
  if not grounds.reference_gives_float16 or snr_db >= FLOAT16_REFERENCE_SNR_DB:
    return False
  if grounds.is_left_to_its_task(name) or losses.has_whole_numbers_that_agree(
    grounds.outputs[name]
  ):
    return False
  if grounds.target_is_float32:
    return True
  reasons = grounds.diagnosis.reasons if grounds.diagnosis else ()
  of_twin = [why.snr_db for why in reasons if isinstance(why, TwinIsNotReference)]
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
