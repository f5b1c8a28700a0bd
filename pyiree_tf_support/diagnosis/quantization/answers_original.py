"""The right answers alone as what a file is held to, or not even those, as with labels."""

from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.files.margins import Reach
from pyiree_tf_support.diagnosis.quantization.examination_facts import HeldTo, TwinIsNotReference
from pyiree_tf_support.diagnosis.quantization.original import Original
from pyiree_tf_support.diagnosis.quantization.remote import FileUnderExamination
from pyiree_tf_support.diagnosis.quantization.rounding_reach import RoundingReach
from pyiree_tf_support.diagnosis.quantization.worst_calls import BatchesByCall
from pyiree_tf_support.values.tolerance import FLOAT32_SNR_FLOOR_DB


class AnswersOriginal(Original):
  """An original that has no weights to give, so that the twin has the file's own.

  A twin that does not give the answers leaves a doubt, and is never called another model: the
  answers may as well be of other preprocessing, or of a model in half precision.
  """

  def __init__(
    self, file: FileUnderExamination, input_names: Sequence[str], has_answers: bool
  ) -> None:
    super().__init__(file, [*input_names, *file.graph.variables])
    self.kind = HeldTo.ANSWERS if has_answers else HeldTo.NOTHING
    tensors = file.graph.tensors
    # The one sign of quantisation-aware training is a tensor that is named after its op.
    if any("FakeQuant" in tensor.name for tensor in tensors.values()):
      self.trained = {index for index in file.graph.producers if tensors[index].scale}
      file.examiner.set_source((), self.trained)

  def check_worst_calls(self, calls: BatchesByCall) -> None:
    """Adds a doubt unless the rounding of the file's constants explains the twin's errors."""
    if self.kind == HeldTo.NOTHING:
      return
    self._file.budget.begin("holding the file's ops in float32 to the right answers")
    dithered = [op.index for op in self._file.graph.ops if op.rounds_constants]
    for call, batches in calls.items():
      reach = RoundingReach(self._file, batches, dithered)
      for output in call.differing:
        if output.expected is None or _gives(reach, output.position, output.expected):
          continue
        # After quantisation-aware training the reference rounds its tensors as the file does. The
        # file's own answer is then the nearer one.
        if reach.of(output.position, output.actual, output.expected) != Reach.WITHIN:
          snr_db = None
          if output.expected.dtype.kind == "f":
            snr_db = reach.twin_snr_db(output.position, output.expected)
          self.doubt(TwinIsNotReference(output.name, self.kind, snr_db))
          return


def _gives(reach: RoundingReach, position: int, expected: np.ndarray) -> bool:
  """Whether the twin gives an answer, but for rounding, or as nearly as a float32 file must."""
  if reach.of_twin(position, expected) == Reach.WITHIN:
    return True
  return (
    expected.dtype.kind == "f" and reach.twin_snr_db(position, expected) >= FLOAT32_SNR_FLOOR_DB
  )
