"""What to do when a sound file loses too much, tried by converting the source in that way.

The "culprits" are the ops whose quantisation causes most of the loss. With no source, a way to lose
less can only be simulated, so no gain is promised. Where the file has lost a part of an output, a
way must bring that part back, and its figures are those of that part.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pyiree_tf_support.backends.compiling.abilities import Remedy
from pyiree_tf_support.backends.core.opened_file import FileGraph, FileOp
from pyiree_tf_support.backends.core.programs import Arrays
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.quantization.examination import Examination
from pyiree_tf_support.diagnosis.quantization.loss_facts import (
  AdvisedFile,
  ConversionAdvice,
  NoConversionAdvice,
  UntriedAdvice,
)
from pyiree_tf_support.diagnosis.quantization.lost_parts import REGAINED_DB, LostPart
from pyiree_tf_support.support.errors import BackendError, Status

# Half of the error's energy. A smaller gain is not worth a new conversion.
WORTHWHILE_DB = 3.0
# No weight of 4 bits is further than this from zero, in steps.
_INT4_STEPS = 16
# At most one sample in so many is scored, so that most are left to calibrate on.
_SAMPLES_FOR_EACH_SCORED = 4


@dataclasses.dataclass(frozen=True)
class Advice:
  """What to tell the user, the names of the ops for `denylisted_nodes`, and any file it built."""

  fact: ConversionAdvice | UntriedAdvice | NoConversionAdvice
  in_float: Sequence[str] = ()
  kept: Sequence[AdvisedFile] = ()


class ConversionTrial(NamedTuple):
  """How a new conversion did.

  Attributes:
    snr_db: The signal-to-noise ratio of its worst output.
    parts_snr_db: That of the worst of the parts which the old file has lost, if there are any.
    still_lost: What it has lost of those parts too.
  """

  snr_db: float
  parts_snr_db: float | None
  still_lost: Sequence[LostPart]


class SourceConverter(Protocol):
  """What converts a file's source again."""

  def code_for(self, remedy: Remedy) -> str | None:
    """Returns the Python that converts in this way, or None if there is no such advice."""

  def measure(
    self,
    remedy: Remedy,
    calibration: Sequence[Arrays],
    scored: Sequence[Arrays],
    parts: Sequence[LostPart],
  ) -> ConversionTrial:
    """Converts the source, and measures its outputs and these parts of them."""

  def keep(self) -> list[AdvisedFile]:
    """Saves the file that `measure` has built last. The list is empty if it cannot be saved."""


class _Way(NamedTuple):
  """A remedy, with its simulated signal-to-noise ratio if it can be simulated."""

  remedy: Remedy
  simulated_snr_db: float | None = None


def advise(
  examination: Examination,
  culprits: Sequence[FileOp],
  converter: SourceConverter,
  snr_db: float,
  parts: Sequence[LostPart],
) -> Advice:
  """Returns the least drastic way to convert that does notably better than the file's `snr_db`.

  A way is skipped if its simulation gains too little. Otherwise the source is converted in that
  way, and the new file is measured. If there are lost `parts`, `snr_db` is that of the worst.
  """
  samples = examination.samples
  count = max(1, min(examination.simulated, len(samples) // _SAMPLES_FOR_EACH_SCORED))
  # Calibrating on the end of the draw keeps those samples apart from the ones that are scored.
  scored = samples[:count]
  calibration = samples[count:] or scored
  needed_db = _needed_db(snr_db, parts)
  for remedy, simulated_snr_db in _ways(examination, culprits):
    if simulated_snr_db is not None and simulated_snr_db < needed_db:
      continue
    code = converter.code_for(remedy)
    if code is None:  # The backend gives no advice on quantisation.
      break
    try:
      trial = converter.measure(remedy, calibration, scored, parts)
    except (BackendError, Undecided) as error:
      if isinstance(error, BackendError) and error.failure.status != Status.TIMEOUT:
        continue  # The converter does not take it.
      # It could not be measured, as when the time is up. It is advised all the same, and says so.
      fact = ConversionAdvice(remedy.scheme, code, snr_db, error=str(error))
      return Advice(fact, remedy.in_float)
    measured_db = trial.snr_db if trial.parts_snr_db is None else trial.parts_snr_db
    if measured_db < needed_db or trial.still_lost:
      continue
    fact = ConversionAdvice(
      remedy.scheme, code, snr_db, advised_snr_db=measured_db, is_of_lost_part=bool(parts)
    )
    return Advice(fact, remedy.in_float, converter.keep())
  return Advice(NoConversionAdvice())


def untried(
  examination: Examination, culprits: Sequence[FileOp], snr_db: float, parts: Sequence[LostPart]
) -> Advice:
  """Returns the least drastic way that no simulation rules out, where none can be tried."""
  has_integers = any(op.arithmetic != "float" for op in examination.graph.ops)
  for remedy, simulated_snr_db in _ways(examination, culprits):
    is_ruled_out = simulated_snr_db is not None and simulated_snr_db < _needed_db(snr_db, parts)
    may_be_no_change = remedy.scheme == "float16" and not has_integers
    if not is_ruled_out and not may_be_no_change:
      has_variables = bool(examination.graph.variables)
      fact = UntriedAdvice(remedy.scheme, tuple(remedy.in_float), has_variables)
      return Advice(fact, remedy.in_float)
  return Advice(NoConversionAdvice())


def _needed_db(snr_db: float, parts: Sequence[LostPart]) -> float:
  """Returns the least signal-to-noise ratio for which a way is advised."""
  worthwhile_db = snr_db + WORTHWHILE_DB
  return max(worthwhile_db, REGAINED_DB) if parts else worthwhile_db


def recalibrated(
  examination: Examination, converter: SourceConverter, parts: Sequence[LostPart]
) -> ConversionTrial | None:
  """Converts the source to int8, calibrated on the samples, and returns how that file did.

  That is None if the conversion fails or the backend has none, and for an int16 file, whose loss an
  int8 one says nothing about.
  """
  remedy = Remedy("int8")
  if examination.graph.has_dtype("int16") or converter.code_for(remedy) is None:
    return None
  scored = examination.samples[: examination.simulated]
  try:
    return converter.measure(remedy, examination.samples, scored, parts)
  except (BackendError, Undecided):
    return None


def _ways(examination: Examination, culprits: Sequence[FileOp]) -> Iterator[_Way]:
  """Yields each way to lose less, the least drastic first.

  They are: int8 with the culprits left in float; the same weights with no tensor quantised; 8-bit
  weights in place of coarser ones; float16; and float32. Only those that apply are yielded.
  """
  graph = examination.graph
  all_ops = {op.index for op in graph.ops}
  if culprits and graph.has_dtype("int8") and not graph.has_dtype("int16"):
    kept, float_tensors = _ops_to_keep_in_float(graph, culprits)
    names = [_float_name(graph, op.outputs[0]) for op in kept if op.role != "converts"]
    rounded_ops = all_ops - {op.index for op in kept}
    quantized_tensors = set(graph.tensors) - float_tensors
    snr_db = examination.examiner.simulated_snr(rounded_ops, quantized_tensors)
    yield _Way(Remedy("int8", in_float=names), snr_db)
  if any(op.arithmetic == "integer" for op in graph.ops):
    yield _Way(Remedy("dynamic_range"), examination.examiner.simulated_snr(all_ops, ()))
  if _has_coarse_weights(examination):
    yield _Way(Remedy("dynamic_range"))
  yield _Way(Remedy("float16"))
  yield _Way(Remedy("float32"))


def _ops_to_keep_in_float(
  graph: FileGraph, culprits: Sequence[FileOp]
) -> tuple[list[FileOp], set[int]]:
  """Returns the ops to keep in float, and the tensors that are then in float.

  An op's result stays in float only if the ops that use it do. So the users of each culprit are
  kept too, and those of any kept op that only moves or converts values.
  """
  kept = list(culprits)
  float_tensors: set[int] = set()
  for op in kept:  # The list grows as it is read.
    users = graph.users_of(op)
    if op in culprits or not op.computes:
      float_tensors.update(op.outputs)
      kept += [user for user in dict.fromkeys(users) if user not in kept and user.role != "shape"]
    elif all(user.role == "converts" for user in users):  # No op needs its result as integers.
      float_tensors.update(op.outputs)
  return sorted(kept, key=lambda op: op.index), float_tensors


def _float_name(graph: FileGraph, tensor: int) -> str:
  """Returns the name by which the converter knows a tensor.

  If the tensor is dequantised to give an output of the file, the float output has the original
  name, and the integer tensor has that name with a number.
  """
  for user in graph.consumers[tensor]:
    for converted in user.outputs:
      if user.role == "converts" and converted in graph.outputs:
        return graph.tensors[converted].name
  return graph.tensors[tensor].name


def _has_coarse_weights(examination: Examination) -> bool:
  """Whether some weights have 4 bits or fewer."""
  for op in examination.graph.ops:
    if op.weights is not None and op.rounds_constants:
      stored = examination.examiner.constant(op.weights)
      if np.all(np.abs(stored.values) <= _INT4_STEPS * stored.step):
        return True
  return False
