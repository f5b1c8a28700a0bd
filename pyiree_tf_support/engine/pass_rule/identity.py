"""Whether a target is this model, and not a file that was made from other weights.

Two diagnoses bear on that: `compared` is of its weights, and `examined` of its worst samples.
Either is None if it was not made.
"""

import dataclasses
from collections.abc import Collection

from pyiree_tf_support.diagnosis.files.differences import ModelDiffers, ResultDiffers, ScalarDiffers
from pyiree_tf_support.diagnosis.result import FAILING, Because, Diagnosis, Verdict, Weights
from pyiree_tf_support.diagnosis.weights.pair_facts import (
  AgainstReference,
  OptionDiffers,
  ReferenceDiffers,
)
from pyiree_tf_support.engine.pass_rule.traits import TargetTraits
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.support.facts import Statement
from pyiree_tf_support.values.metrics import OutputMetrics


def weights_in(compared: Diagnosis | None) -> Weights:
  """Returns what the comparison of the weights says on its own."""
  if compared and compared.weights:
    return Weights(compared.weights)
  return Weights.UNCONFIRMED


def weights_of(
  traits: TargetTraits,
  outputs: Collection[OutputMetrics],
  compared: Diagnosis | None,
  examined: Diagnosis | None,
) -> Weights:
  """Returns what all the evidence says of a target's weights."""
  # The comparison of the weights decides, unless it is unsure of a float file that we have built.
  is_our_float_build = not traits.is_prebuilt and not traits.quantizes
  if compared and (compared.weights != Weights.UNCONFIRMED or not is_our_float_build):
    return weights_in(compared)
  # Otherwise the answers decide. They confirm the weights if they are all within the default
  # tolerance, or if the diagnosis of their differences does.
  if answers_say_nothing(traits, outputs):
    return Weights.UNCONFIRMED
  if not any(output.inexact or output.hidden_error for output in outputs):
    return Weights.CONFIRMED
  if examined and (examined.verdict == Verdict.ROUNDING or examined.weights == Weights.CONFIRMED):
    return Weights.CONFIRMED
  return Weights.UNCONFIRMED


def answers_say_nothing(traits: TargetTraits, outputs: Collection[OutputMetrics]) -> bool:
  """Whether a file whose weights cannot be read would have given these answers with others too.

  Its answers are then the only evidence of its weights, and constant or saturated ones are none.
  """
  is_unreadable = traits.is_prebuilt and not traits.can_be_read
  return is_unreadable and not any(output.shows_the_weights for output in outputs)


def joined(compared: Diagnosis | None, examined: Diagnosis | None) -> Diagnosis | None:
  """Returns the graver of the two diagnoses, with what the other adds to it."""
  if not compared or compared.weights == Weights.CONFIRMED:
    return examined
  compared = sentences.explained(compared)  # Warnings and objections quote its `reason`.
  if not examined:
    return compared
  if compared.weights == Weights.DIFFERENT:
    return _with_different_weights(compared, examined)
  return _with_unconfirmed_weights(compared, examined)


def _with_different_weights(compared: Diagnosis, examined: Diagnosis) -> Diagnosis:
  """Joins the two diagnoses where the weights differ. That leads, unless an op is faulty too."""
  if examined.verdict == compared.verdict and examined.layers and examined.op_name:
    # It has found the same, and perhaps a second cause.
    return _naming_the_setting(compared, examined)
  if examined.verdict != Verdict.FAULT or not examined.layers:
    return dataclasses.replace(compared, layers=examined.layers)
  causes = tuple(dict.fromkeys((*examined.causes, compared.verdict)))
  return dataclasses.replace(
    examined, facts=(*examined.facts, *_facts_without_reason(compared)), causes=causes
  )


def _naming_the_setting(compared: Diagnosis, examined: Diagnosis) -> Diagnosis:
  """Returns `examined`, with the setting that is the reason why its first op gives another result.

  The samples show only how far off the result is. The comparison has the two values, such as two
  slopes or epsilons, and those are what a user must change.
  """
  setting = _changed_setting(compared)
  if not setting or compared.op_name != examined.op_name:
    return examined
  facts = []
  for fact in examined.facts:
    if isinstance(fact, (ModelDiffers, ReferenceDiffers)) and isinstance(fact.how, ResultDiffers):
      fact = dataclasses.replace(fact, how=setting)
    facts.append(fact)
  return dataclasses.replace(examined, facts=tuple(facts))


def _changed_setting(compared: Diagnosis) -> Statement | None:
  """Returns the first difference, if it is in an op's option or in a single number."""
  for fact in compared.facts:
    if isinstance(fact, (ModelDiffers, ReferenceDiffers)):
      how = fact.how.how if isinstance(fact.how, AgainstReference) else fact.how
      return fact.how if isinstance(how, (ScalarDiffers, OptionDiffers)) else None
  return None


def _with_unconfirmed_weights(compared: Diagnosis, examined: Diagnosis) -> Diagnosis:
  """Joins the two diagnoses where the weights are neither confirmed nor shown to differ."""
  if examined.verdict in FAILING:
    return examined
  if examined.verdict == Verdict.QUANTIZATION:  # That would say that the weights are the source's.
    return dataclasses.replace(compared, layers=examined.layers)
  distinct_facts = []
  for fact in (*_facts_without_reason(compared), *examined.facts):
    if fact not in distinct_facts:
      distinct_facts.append(fact)
  return dataclasses.replace(
    examined,
    facts=tuple(distinct_facts),
    reason=compared.reason if compared.unfinished else examined.reason,
    unfinished=compared.unfinished or examined.unfinished,
  )


def _facts_without_reason(compared: Diagnosis) -> list[Statement]:
  """Returns a diagnosis's facts less its `Because` facts, which would change another's reason."""
  return [fact for fact in compared.facts if not isinstance(fact, Because)]
