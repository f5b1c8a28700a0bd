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
# In fewer calls than this, a channel may seem lost only because it is near zero by chance.
_FEWEST_CALLS = 10


def report(loss: Loss, is_too_lossy: bool | None) -> None:
  """Adds the cause `quantization` to `loss.findings`, with advice if the file loses too much.

  `is_too_lossy` is None if the user requires nothing of the file. `_seems_too_lossy` then decides.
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
    is_too_lossy = _seems_too_lossy(loss)
  if is_too_lossy:
    try:
      _add_advice(loss, cause)
    except Undecided as error:
      cause.facts.append(NoConversionAdvice(str(error)))
  elif not loss.is_made_up:
    loss.find_shares_if_quick(ranges_only=False)


def _seems_too_lossy(loss: Loss) -> bool:
  """Whether real inputs show an output to be below the floor, or to have lost a part."""
  if loss.is_made_up:
    return False
  if loss.simulated.snr_db < _FLOOR_DB:
    return True
  return len(loss.examination.samples) >= _FEWEST_CALLS and bool(loss.lost_parts)


def _add_advice(loss: Loss, cause: Cause) -> None:
  """Adds the costliest ops to a cause, and a better way to convert."""
  parts = loss.lost_parts
  snr_db = min((part.snr_db for part in parts), default=loss.simulated.snr_db)
  cause.facts += loss.shared_scales()
  loss.find_shares(ranges_only=False, parts=parts)
  culprits = loss.costliest_ops()
  if culprits:
    cause.place = loss.examination.original.place_of(culprits[0].index)
  cause.facts.append(SourcesOfLoss(loss.named(culprits)))
  if loss.converter:
    given = advice.advise(loss.examination, culprits, loss.converter, snr_db, parts)
  elif loss.examination.original.kind != HeldTo.SOURCE:
    given = advice.untried(loss.examination, culprits, snr_db, parts)
  else:  # Only the table of layers is wanted.
    return
  cause.facts += [given.fact, *given.kept]
  loss.findings.in_float = tuple(given.in_float)
