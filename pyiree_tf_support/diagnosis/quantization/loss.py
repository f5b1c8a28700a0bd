"""What is known of a quantised file's loss, whether that is from its calibration or is ordinary."""

import contextlib
import math
from collections.abc import Sequence

from pyiree_tf_support.backends.core.opened_file import FileOp
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.quantization.advice import SourceConverter
from pyiree_tf_support.diagnosis.quantization.file_findings import FileFindings
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  CostlyOp,
  InheritedRange,
  QuantizedIds,
)

# The samples on which each op's share of the loss is found. Each costs a run for every op.
_PRICED_SAMPLES = 8
# That search may take a third of the time that is left, so that some remains to try the advice.
_SHARE_OF_TIME = 1 / 3
# Shares that only inform the reader are worth a wait of so many seconds. The largest come first.
_QUICK_SECONDS = 2.0
# Of the budget. Later than this they are not looked for, since the model is slow to simulate.
_EARLY = 1 / 4
# The most ops that are named. More would be no short list to keep in float.
_MAX_CULPRITS = 5
# Of the loss. An op with less is not worth naming.
_NOTABLE_SHARE = 0.05
# Of the loss. Once the named ops have this much, no more are named.
_ENOUGH_SHARE = 0.8
_LOOKUPS = ("GATHER", "GATHER_ND", "EMBEDDING_LOOKUP")
# The ops that a Keras `Embedding` puts before its lookup: it casts the ids to integers, and then
# makes negative ones count from the end.
_ON_IDS = ("CAST", "SELECT", "SELECT_V2")


class Loss:
  """The loss of a file whose ops have been measured. Making one runs a simulation.

  Attributes:
    converter: Converts the source again, to try what is advised, if there is a source.
    is_made_up: The inputs were generated, so they say nothing of the file's ranges.
    simulated: What calibrating on the samples would give, if it is scored on those very samples.
  """

  def __init__(
    self, findings: FileFindings, converter: SourceConverter | None, is_made_up: bool
  ) -> None:
    self.findings = findings
    self.examination = findings.examination
    self.graph = self.examination.graph
    self.converter = converter
    self.is_made_up = is_made_up
    self.examination.budget.begin("simulating a calibration on the samples")
    self.simulated = self.examination.examiner.recalibration(self.examination.simulated)

  @property
  def can_judge_ranges(self) -> bool:
    """Whether the file was calibrated, and there are real samples to hold its ranges against."""
    return self.graph.has_ranges and not self.is_made_up

  def find_shares(self, ranges_only: bool, most_seconds: float = math.inf) -> None:
    """Searches for each op's share of the loss, and stores those in `findings.shares`.

    Args:
      ranges_only: The rounding of weights is left out.
    """
    examination = self.examination
    examination.budget.begin("finding the ops that cause the loss")
    seconds = min(most_seconds, examination.budget.remaining * _SHARE_OF_TIME)
    count = self._samples_to_price()
    self.findings.shares = examination.examiner.shares_of_loss(count, seconds, ranges_only)

  def find_shares_if_quick(self, ranges_only: bool) -> None:
    """The same where the verdict does not need them, so that no doubt may come of the search."""
    budget = self.examination.budget
    if budget.elapsed < _EARLY * budget.seconds:
      with contextlib.suppress(Undecided):
        self.find_shares(ranges_only, most_seconds=_QUICK_SECONDS)

  def costliest_ops(self) -> list[FileOp]:
    """Returns the few ops that cause most of the loss by the shares found, the costliest first."""
    shares = self.findings.shares
    by_share = sorted(shares, key=lambda index: shares[index], reverse=True)
    culprits = []
    total = 0.0
    for index in by_share[:_MAX_CULPRITS]:
      if shares[index] >= _NOTABLE_SHARE and total < _ENOUGH_SHARE:
        culprits.append(self.graph.ops[index])
        total += shares[index]
    return culprits

  def named(self, culprits: Sequence[FileOp]) -> tuple[CostlyOp, ...]:
    """Returns these ops as a fact names them, and marks those that have no other finding."""
    found = []
    for op in culprits:
      self.findings.marks.setdefault(op.index, "loss")
      costly = CostlyOp(
        share=self.findings.shares[op.index],
        place=self.findings.place(op),
        is_at_input=op.role == "converts",
        span=self.graph.tensors[op.outputs[0]].range,
        inherited=self.inherited_range(op),
      )
      found.append(costly)
    return tuple(found)

  def _samples_to_price(self) -> int:
    """Returns on how many samples the shares are found: more if the model is quick to simulate."""
    simulated = self.examination.simulated
    if simulated > 2 * _PRICED_SAMPLES:
      return simulated // 2
    return _PRICED_SAMPLES // 2

  def inherited_range(self, op: FileOp) -> InheritedRange | None:
    """Returns a fact if an op clips its result because it must keep the range of an input."""
    tensors = self.graph.tensors
    stored = tensors[op.outputs[0]].range
    measured = self.findings.measured.get(op.outputs[0])
    if not (op.computes and stored and measured and measured.clipped):
      return None
    if not any(tensors[index].range == stored for index in op.inputs):
      return None
    return InheritedRange(op.type)

  def quantized_ids(self) -> list[QuantizedIds]:
    """Returns the lookups whose ids are quantised. A Keras `Embedding` takes floats by default."""
    found = []
    for op in self.graph.ops:
      step = self._step_of_ids(op) if op.type in _LOOKUPS else None
      if step:
        found.append(QuantizedIds(self.findings.place(op), step))
    return found

  def _step_of_ids(self, lookup: FileOp) -> float | None:
    """Follows a lookup's ids back, and returns their step if they come from a quantised tensor."""
    tensors = self.graph.tensors
    integers = [index for index in lookup.inputs if not tensors[index].is_real]
    if not integers:
      return None
    ids = integers[0]
    while True:
      scale = tensors[ids].scale
      if scale:
        return scale.step
      maker = self.graph.producers.get(ids)
      if not maker or not maker.inputs:
        return None
      if maker.role not in ("moves", "converts") and maker.type not in _ON_IDS:
        return None
      ids = maker.inputs[-1]
