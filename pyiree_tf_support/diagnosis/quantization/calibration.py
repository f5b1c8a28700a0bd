"""Whether a file is badly calibrated, and which of its ranges is to blame."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.diagnosis.quantization import advice, slips, zero_state
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo
from pyiree_tf_support.diagnosis.quantization.file_findings import Cause
from pyiree_tf_support.diagnosis.quantization.loss import Loss
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  BadCalibration,
  CalibrationSlip,
  LikelySlip,
  RangeMisfit,
  SourcesOfLoss,
  StillLost,
)
from pyiree_tf_support.diagnosis.quantization.slips import RangePair
from pyiree_tf_support.diagnosis.result import Verdict
from pyiree_tf_support.support.facts import Fact

# The least simulated gain that counts. It is one bit.
_MIN_GAIN_DB = 6.0
# A gain this large, on enough samples, is real even if its simulation is optimistic.
_SURE_GAIN_DB = 9.0
# A signal-to-noise ratio that sound int8 files have.
_GOOD_SNR_DB = 30.0
# Fewer samples say so little about a range that the gain must be twice as much.
_FEW_SAMPLES = 8
# The samples that it takes for a gain to be sure.
_ENOUGH_SAMPLES = 2 * _FEW_SAMPLES


def report(loss: Loss, is_too_lossy: bool | None) -> bool:
  """Adds the cause `calibration` to `loss.findings` if it applies. Returns whether it does.

  A simulated calibration on the samples must gain enough. Then a real one must confirm the gain,
  or, where none can be made, some tensor's range must be plainly off.
  """
  if not _can_blame_a_range(loss, is_too_lossy) or not _gains_in_simulation(loss):
    return False
  examination, findings = loss.examination, loss.findings
  trial = None
  # A file of another model would gain from a new conversion whatever its ranges are.
  if loss.converter and not findings.causes:
    trial = advice.recalibrated(examination, loss.converter, loss.lost_parts)
  recalibrated_snr_db = trial.snr_db if trial else None
  if recalibrated_snr_db is None:
    # With no source, the simulation is held to what a real conversion would have to gain.
    gain_db = loss.simulated.recalibrated_snr_db - loss.simulated.snr_db
    if examination.original.kind != HeldTo.SOURCE and gain_db < advice.WORTHWHILE_DB:
      return False
    if not any(_is_off(loss, index) for index in findings.measured):
      return False
  elif recalibrated_snr_db < loss.simulated.snr_db + advice.WORTHWHILE_DB:
    return False
  fact = BadCalibration(
    snr_db=loss.simulated.snr_db,
    recalibrated_snr_db=recalibrated_snr_db,
    samples=examination.simulated,
    has_lost_samples=examination.has_lost_samples,
  )
  cause = Cause(Verdict.CALIBRATION, [fact])
  findings.causes.append(cause)  # It stands even if the search for the range cannot be finished.
  cause.facts = [_blame_the_worst_range(loss, fact, cause), *loss.quantized_ids()]
  cause.facts += _costlier_ranges(loss, fact)
  if trial:
    cause.facts += _after_the_trial(loss, trial)
  return True


def _after_the_trial(loss: Loss, trial: advice.ConversionTrial) -> Sequence[Fact]:
  """Returns the file that was calibrated again, unless it has lost the same part of an output."""
  assert loss.converter
  if trial.still_lost:
    names = tuple(loss.output_name(part) for part in trial.still_lost)
    is_drowned = any(part.lost.cause == "drowned" for part in trial.still_lost)
    return [StillLost(names, is_drowned)]
  return loss.converter.keep()


def _can_blame_a_range(loss: Loss, is_too_lossy: bool | None) -> bool:
  """Whether a simulation on the samples counts.

  Samples out of their order give a file's state another range. It then counts only if an input's
  own range is off, or if the file really loses too much.
  """
  if not loss.can_judge_ranges:
    return False
  return not loss.examination.has_made_up_state or bool(is_too_lossy or _inputs_that_are_off(loss))


def _gains_in_simulation(loss: Loss) -> bool:
  """Whether a simulation finds that calibrating on the samples would be worth it.

  The first simulation is optimistic, since it is scored on the very samples that gave its ranges.
  It settles a gain that is too small, or very large. In between a fair one decides, in which each
  sample gets the ranges of the others.
  """
  examination = loss.examination
  count = len(examination.samples)
  least_gain = 2 * _MIN_GAIN_DB if count < _FEW_SAMPLES else _MIN_GAIN_DB
  optimistic_run = loss.simulated  # It calibrates on the very samples that it scores.
  if optimistic_run.gain_at_logits_db < least_gain:
    return False
  # Even a good calibration clips a few logits of samples that it has not seen. So a gain at the
  # logits does not count if the outputs are good already, and would gain little.
  gain_at_outputs = optimistic_run.recalibrated_snr_db - optimistic_run.snr_db
  if gain_at_outputs < _MIN_GAIN_DB and optimistic_run.snr_db >= _GOOD_SNR_DB:
    return False
  is_large = min(optimistic_run.gain_at_logits_db, gain_at_outputs) >= _SURE_GAIN_DB
  if is_large and count >= _ENOUGH_SAMPLES:
    return True
  fair = examination.examiner.fair_recalibration(examination.simulated)
  return fair.gain_at_logits_db >= least_gain


def _blame_the_worst_range(loss: Loss, fact: BadCalibration, cause: Cause) -> BadCalibration:
  """Returns a copy of the fact with the range that is most to blame, and its likely cause.

  That is the range of an input if one is off, and otherwise that of one of the costliest ops. It
  also sets `cause.place`, and marks the op in `loss.findings`.
  """
  inputs = _inputs_that_are_off(loss)
  input_name = None
  likely_cause: Fact
  if inputs:
    input_name, *_ = inputs
    op = inputs[input_name]
    likely_cause = slips.at_inputs({name: _ranges(loss, each) for name, each in inputs.items()})
    loss.find_shares_if_quick(ranges_only=True)
  else:
    loss.find_shares(ranges_only=True)
    culprits = loss.costliest_ops()
    if not culprits:
      return dataclasses.replace(fact, is_spread=True)
    # A wrong range spoils the values of all later ops, so the earliest that is off is blamed.
    off = [each for each in culprits if _is_off(loss, each.outputs[0])]
    op = min(off, key=lambda each: each.index, default=culprits[0])
    likely_cause = LikelySlip(CalibrationSlip.TOO_LITTLE_OR_UNLIKE)

  stored, needed = _ranges(loss, op)
  clipped = loss.findings.measured[op.outputs[0]].clipped
  if inputs and all(zero_state.explains(loss.findings, each) for each in inputs.values()):
    likely_cause = LikelySlip(CalibrationSlip.ONLY_ZERO_STATE)
  elif fact.has_lost_samples and clipped:
    likely_cause = LikelySlip(CalibrationSlip.LACKS_THE_LOST_CLASS)
  if fact.recalibrated_snr_db is None:  # Otherwise calibrating again was seen to help.
    likely_cause = loss.inherited_range(op) or likely_cause
  cause.place = loss.examination.original.place_of(op.index)
  loss.findings.marks.setdefault(op.index, "range")
  misfit = RangeMisfit(
    input_name=input_name,
    place=loss.findings.place(op),
    stored=stored,
    needed=needed,
    clipped=clipped,
    likely_cause=likely_cause,
  )
  return dataclasses.replace(fact, misfit=misfit)


def _costlier_ranges(loss: Loss, fact: BadCalibration) -> list[Fact]:
  """Returns the costliest ops, if the range that was blamed for being off first is not the top."""
  culprits = loss.costliest_ops()
  if not culprits or loss.findings.marks.get(culprits[0].index) == "range":
    return []
  named = loss.named(culprits)
  if fact.recalibrated_snr_db is not None:  # Calibrating again helps, whatever is inherited.
    named = tuple(dataclasses.replace(each, inherited=None) for each in named)
  return [SourcesOfLoss(named, ranges_only=True)]


def _inputs_that_are_off(loss: Loss) -> dict[str, FileOp]:
  """Returns the op that quantises each input whose range is off, by the input's name."""
  found = {}
  inputs = list(loss.findings.input_names().items())
  for index, name in inputs[: len(inputs) - len(loss.graph.variables)]:
    for op in loss.graph.consumers[index]:
      if op.role == "converts" and _is_off(loss, op.outputs[0]):
        found[name] = op
  return found


def _ranges(loss: Loss, op: FileOp) -> RangePair:
  """Returns the stored and the needed range of an op's result, which must be quantised."""
  stored = loss.graph.tensors[op.outputs[0]].range
  assert stored
  return RangePair(stored, needed=loss.findings.measured[op.outputs[0]].range)


def _is_off(loss: Loss, tensor: int) -> bool:
  """Whether a tensor is quantised and was measured, and its range does not suit the samples.

  A range that was learnt in training is a part of the model, and so is never off.
  """
  if tensor in loss.examination.original.trained:
    return False
  stored = loss.graph.tensors[tensor].range
  measured = loss.findings.measured.get(tensor)
  if not stored or not measured:
    return False
  return slips.is_off(stored, measured.range) or slips.clips_much(measured.clipped)
