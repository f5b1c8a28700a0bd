"""The finding on a quantised file with nothing wrong: where its loss comes from, and what helps."""

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.quantization import advice
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo, OnlyKernelsChecked
from pyiree_tf_support.diagnosis.quantization.file_findings import Cause
from pyiree_tf_support.diagnosis.quantization.loss import Loss
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  NoConversionAdvice,
  OrdinaryLoss,
  SourcesOfLoss,
)
from pyiree_tf_support.diagnosis.result import Verdict

# With no requirement to go by, a file below this loses too much. It is the validation's floor.
_FLOOR_DB = 20.0


def report(loss: Loss, is_too_lossy: bool | None) -> None:
  """Adds the cause `quantization` to `loss.findings`, with advice if the file loses too much.

  `is_too_lossy` is None if the user requires nothing of the file. `_FLOOR_DB` then decides, unless
  the inputs were made up.
  """
  original = loss.examination.original
  if original.kind == HeldTo.NOTHING and is_too_lossy and loss.simulated.snr_db >= _FLOOR_DB:
    # The file loses little, and with no right answers its ops in float may be just as bad.
    original.doubt(OnlyKernelsChecked())
    return
  calls = len(loss.examination.samples)
  were_checked = loss.can_judge_ranges and not loss.examination.has_made_up_state
  fact = OrdinaryLoss(calls, were_ranges_checked=were_checked, held_to=original.kind)
  cause = Cause(Verdict.QUANTIZATION, [fact, *loss.quantized_ids()])
  loss.findings.causes.append(cause)
  if is_too_lossy is None:
    is_too_lossy = loss.simulated.snr_db < _FLOOR_DB and not loss.is_made_up
  if is_too_lossy:
    try:
      _add_advice(loss, cause)
    except Undecided as error:
      cause.facts.append(NoConversionAdvice(str(error)))
  elif not loss.is_made_up:
    loss.find_shares_if_quick(ranges_only=False)


def _add_advice(loss: Loss, cause: Cause) -> None:
  """Adds the costliest ops to a cause, and a better way to convert."""
  loss.find_shares(ranges_only=False)
  culprits = loss.costliest_ops()
  if culprits:
    cause.place = loss.examination.original.place_of(culprits[0].index)
  cause.facts.append(SourcesOfLoss(loss.named(culprits)))
  if loss.converter:
    given = advice.advise(loss.examination, culprits, loss.converter, loss.simulated.snr_db)
  elif loss.examination.original.kind != HeldTo.SOURCE:
    given = advice.untried(loss.examination, culprits, loss.simulated.snr_db)
  else:  # Only the table of layers is wanted.
    return
  cause.facts += [given.fact, *given.kept]
  loss.findings.in_float = tuple(given.in_float)
