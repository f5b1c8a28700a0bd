"""Lines 4 and 5 of the pass rule for an output: no part is lost, and it clears the floors."""

from collections.abc import Iterator

from pyiree_tf_support.diagnosis import validation_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.pass_rule.requirements import Requirement, unmet
from pyiree_tf_support.values.channel_sums import CENTRED_FROM
from pyiree_tf_support.values.metrics import OutputMetrics
from pyiree_tf_support.values.tolerance import FLOAT32_SNR_FLOOR_DB

# An error of a tenth of the signal. Sound int8 files have 26 dB or more.
SNR_FLOOR_DB = 20.0
# The floor for two float32 sides, with each channel's mean taken out. It is 10 dB below
# `FLOAT32_SNR_FLOOR_DB`, as the ordinary centred floor is below `SNR_FLOOR_DB`.
CENTRED_FLOAT32_FLOOR_DB = 40.0
# Other weights show in a stream's first samples. After this many that agree, rounding may have
# built up in the state.
_AGREEING_BEFORE_A_DRIFT = 10
# The floor with each channel's mean taken out of the signal: an R² of 0.9. Measured so, sound files
# have 13 dB or more, and ruined ones 3 or less.
CENTRED_SNR_FLOOR_DB = 10.0
# Sound int8 classifiers change a few choices in a hundred, all of them near ties.
TOP1_FLOOR = 0.95
# Integers, booleans and strings have no near misses.
AGREEMENT_FLOOR = 0.99


def no_part_is_lost(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Line 4: objects if the output of this name has lost a class or a channel.

  A requirement on the worst class or channel takes the place of this check.
  """
  if grounds.is_left_to_its_task(name) or has_a_requirement_on_parts(grounds, name):
    return
  output = grounds.outputs[name]
  lost_classes = output.lost_classes()
  if lost_classes:
    yield facts.OutputLostClasses(name, tuple(lost_classes))
  lost_channels = output.lost_channels()
  if lost_channels:
    yield facts.OutputLostChannels(name, lost_channels, rank=len(output.shape))


def it_clears_the_floors(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Line 5: objects if the output of this name misses a floor, or has lost much accuracy.

  A requirement on the output takes the place of the floors, unless the weights are in doubt.
  """
  may_be_replaced = not grounds.weights_are_in_doubt
  if grounds.is_left_to_its_task(name) or (may_be_replaced and grounds.requirements_on(name)):
    return
  output = grounds.outputs[name]
  missed = unmet(_floors(name, output), grounds.metrics)
  # Below the ordinary floor too, a float32 file is told the higher one, unless that is a doubt.
  for objection in _it_is_as_near_as_float32(grounds, name):
    if not (missed and objection.is_doubt):
      yield objection
      missed = tuple(each for each in missed if each.metric != "snr_db")
  if missed:
    yield facts.BelowMetricFloors(missed, may_be_replaced=may_be_replaced)
  elif output.samples >= CENTRED_FROM:
    # A large constant offset can make the SNR look good, so it is measured without that too.
    centred = output.centred_snr_db()
    if centred is not None and centred < CENTRED_SNR_FLOOR_DB:
      yield facts.BelowCentredFloor(
        name, snr_db=centred, floor_db=CENTRED_SNR_FLOOR_DB, may_be_replaced=may_be_replaced
      )
  if output.accuracy and output.accuracy.has_dropped:
    yield facts.AccuracyDropped(
      name,
      reference_accuracy=grounds.metrics[name]["reference_accuracy"],
      accuracy=grounds.metrics[name]["accuracy"],
      may_be_replaced=may_be_replaced,
    )


def _it_is_as_near_as_float32(grounds: Grounds, name: str) -> Iterator[Objection]:
  """Objects to a loss that no quantisation explains, if only the answers can show a stale file."""
  if grounds.weights is not None or not grounds.is_all_float32:
    return
  output = grounds.outputs[name]
  if has_whole_numbers_that_agree(output):
    return
  floor = Requirement("snr_db", FLOAT32_SNR_FLOOR_DB, is_upper=False, output=name)
  missed = unmet([floor], grounds.metrics)
  if missed:
    yield _objection_to_a_float32_miss(grounds, output, missed[0])
  elif output.inexact and output.samples >= CENTRED_FROM:
    centred = output.centred_snr_db()
    if centred is not None and centred < CENTRED_FLOAT32_FLOOR_DB:
      yield facts.OffsetHidesALoss(name, snr_db=centred, floor_db=CENTRED_FLOAT32_FLOOR_DB)


def _objection_to_a_float32_miss(
  grounds: Grounds, output: OutputMetrics, missed: facts.MissedLimit
) -> Objection:
  """Returns a doubt if a sound file could have missed the floor in this way, and else blames it."""
  if grounds.has_other_pixels:
    return facts.LossOnOtherPixels(missed)
  if not output.inexact:  # It is within the tolerance only by being tiny.
    return facts.BelowFloat32Floor(missed)
  if (output.samples - output.inexact) / output.samples >= AGREEMENT_FLOOR:
    return facts.FewSamplesFarOff(missed, differing=output.inexact, samples=output.samples)
  if grounds.carries_state and output.exact_at_first >= _AGREEING_BEFORE_A_DRIFT:
    return facts.DriftsApart(missed, agreeing=output.exact_at_first)
  return facts.BelowFloat32Floor(missed)


def has_whole_numbers_that_agree(output: OutputMetrics) -> bool:
  """Whether it is a class or a mask, cast to floats. Rounding may flip a few of those."""
  return (output.equal_whole_numbers or 0) >= AGREEMENT_FLOOR * output.values


def has_a_requirement_on_parts(grounds: Grounds, name: str) -> bool:
  return any(each.is_on_parts for each in grounds.requirements_on(name))


def _floors(name: str, output: OutputMetrics) -> list[Requirement]:
  """Returns the floors of an output as requirements. Each holds only if it has that metric."""
  floors = {"snr_db": SNR_FLOOR_DB, "agreement": AGREEMENT_FLOOR}
  if output.is_for_classes:
    floors["top1_agreement"] = TOP1_FLOOR
  return [Requirement(each, floor, is_upper=False, output=name) for each, floor in floors.items()]
