"""What is known of a quantised file's loss, whether that is from its calibration or is ordinary."""

import contextlib
import functools
import math
from collections.abc import Sequence

from pyiree_tf_support.backends.core.opened_file import FileOp, FileTensor
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.quantization.advice import SourceConverter
from pyiree_tf_support.diagnosis.quantization.file_findings import FileFindings
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  CostlyOp,
  InheritedRange,
  QuantizedIds,
  SharedScale,
)
from pyiree_tf_support.diagnosis.quantization.lost_parts import LostPart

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
# The ops that the converter gives the range of an input, though their results can leave it. Other
# ops that share a range, such as a maximum or a padding, get one that is calibrated for both.
_INHERITING = ("SCATTER_ND",)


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

  @functools.cached_property
  def lost_parts(self) -> list[LostPart]:
    """The channels that are lost of each output. Generated inputs say nothing of that."""
    if self.is_made_up:
      return []
    try:
      return self.examination.examiner.lost_parts(self.examination.simulated)
    except Undecided:  # The verdict does not need them, so no doubt may come of the search.
      return []

  def output_name(self, part: LostPart) -> str:
    """Returns what the user calls the output that has lost a part."""
    names = {each.position: each.name for call in self.examination.calls for each in call.outputs}
    return names.get(part.position) or self.graph.tensors[self.graph.outputs[part.position]].name

  def shared_scales(self) -> list[SharedScale]:
    """Returns a fact for each part that is lost in the steps that larger values need."""
    found = []
    for part in self.lost_parts:
      lost = part.lost
      tensor = self._as_stored(self.graph.outputs[part.position])
      # Rounding errs by less than a step, so a larger error has another cause.
      if lost.cause == "drowned" and tensor.scale and lost.error < tensor.scale.step:
        fact = SharedScale(
          output=self.output_name(part),
          channels=lost.channels,
          are_elements=lost.axis is None,
          size=lost.size,
          step=tensor.scale.step,
          has_16_bits=tensor.dtype == "int16",
        )
        found.append(fact)
    return found

  def _as_stored(self, output: int) -> FileTensor:
    """Returns the quantised tensor of which an output is only a copy, or else the output."""
    index = output
    while not self.graph.tensors[index].scale:
      maker = self.graph.producers.get(index)
      if not maker or maker.computes or len(maker.inputs) != 1:
        break
      index = maker.inputs[0]
    return self.graph.tensors[index]

  def find_shares(
    self, ranges_only: bool, parts: Sequence[LostPart] = (), most_seconds: float = math.inf
  ) -> None:
    """Searches for each op's share of the loss, and stores those in `findings.shares`.

    Args:
      ranges_only: The rounding of weights is left out.
      parts: The `lost_parts`, if the shares are to follow those.
    """
    examination = self.examination
    examination.budget.begin("finding the ops that cause the loss")
    seconds = min(most_seconds, examination.budget.remaining * _SHARE_OF_TIME)
    count = self._samples_to_price()
    self.findings.shares = examination.examiner.shares_of_loss(count, seconds, ranges_only, parts)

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
    """Returns a fact if an op clips its result because it must keep the range of an input.

    Any op's range may equal its input's by chance. And if the result needs no more than the input
    does, then calibrating the input well would mend both.
    """
    tensors, measured = self.graph.tensors, self.findings.measured
    scale, result = tensors[op.outputs[0]].scale, measured.get(op.outputs[0])
    if op.type not in _INHERITING or not (scale and result and result.clipped):
      return None
    givers = [index for index in op.inputs if tensors[index].scale == scale and index in measured]
    if not givers:
      return None
    given = [end for index in givers for end in measured[index].range]
    low, high = result.range
    if low >= min(0, *given) - scale.step and high <= max(0, *given) + scale.step:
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
