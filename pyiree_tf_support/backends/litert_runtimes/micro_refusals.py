"""The error for a file that TensorFlow Lite Micro does not run: each op, its place, and the fix.

Micro stops at its first problem. So each op of the file is tried alone on the real interpreter, and
nothing here says which ops it has. The tables only hold the advice for one that it has refused.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

from pyiree_tf_support.backends.litert_runtimes import flex
from pyiree_tf_support.support.errors import shorten

# So many places are named for each problem. The rest are counted.
_SHOWN_LAYERS = 3
# In characters. Micro's reasons are one short line, so this only bounds what a file's text adds.
_LONGEST_REASON = 160
# How Micro's kernels say that they lack something. Some abort once they have said so.
_DECLINES = r"\bnot (\w+ )?support|\bunsupported\b|\bonly support|\bis supported\b"
# As in a failed check, such as `input->type != kTfLiteFloat32`.
_NAMES_A_TYPE = r"support|type"
_INT8 = "Quantise it fully to int8, with a representative_dataset, or leave it in float32"
_FOR_WEIGHTS = {
  "float16": f"Take float16 out of target_spec.supported_types. {_INT8}",
  "dynamic-range": _INT8,
  "sparse": "Take EXPERIMENTAL_SPARSITY out of the converter's optimizations",
}
_FOR_DTYPES = {
  "string": "Turn text into numbers before the model",
  "variant": "Fix the batch size and the length, or give the layer unroll=True",
  "uint8": "Set inference_input_type and inference_output_type to tf.int8, and compute in that",
  "int64": "Use int32, as with output_type=tf.int32 or dtype='int32'",
  "float64": "Compute in float32",
  "float16": "Compute in float32, with no mixed precision",
  "complex64": "Compute the spectrum before the model, or with Micro's signal ops",
  "int16": "Quantise the activations to int8",
}
_FOR_OPS = {
  "GELU": "Write it out as x * sigmoid(1.702 * x), which is close, or train with relu or swish",
  "TOPK_V2": "Return the scores and choose the best in the firmware, or use argmax",
  "POW": "Multiply for a whole power, or write exp(y * log(x))",
  "TILE": "Use tf.broadcast_to or tf.concat",
  "SELECT": "Use tf.maximum or tf.minimum, or multiply by a mask",
  "ONE_HOT": "Gather the rows of an identity matrix",
  "RFFT2D": _FOR_DTYPES["complex64"],
  "ethos-u": "Only an Ethos-U runs what Vela has compiled. Validate the file that Vela was given",
}
_REWRITE = "Write that layer with other ops, or move it out of the model"
_FIX_THE_SIZES = (
  "Convert with a batch size of 1 and every other size fixed. If the op remains, write that layer "
  "with other ops"
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CandidateOp:
  """An op of a file, as a file of its own. It stands for all the ops that are like it.

  Attributes:
    dtypes: Those of its results, and of its operands that are not constant.
    weights: `float16`, `dynamic-range` or `sparse`, for a float op that has such weights.
    stands_alone: It has no body and uses no variable. Otherwise a trial shows only whether Micro
      has an op of its name.
    layers: Where each of the ops is, as `in model/dense`.
  """

  name: str
  is_custom: bool
  content: bytes
  dtypes: tuple[str, ...]
  weights: str | None
  stands_alone: bool
  has_open_size: bool
  layers: list[str] = dataclasses.field(default_factory=list)


class OpTrial(NamedTuple):
  """An op, and what `micro_trials.try_op` has returned for it."""

  op: CandidateOp
  failed_step: str | None
  has_crashed: bool
  printed: Sequence[str]

  @property
  def is_missing(self) -> bool:
    """Whether Micro has no op of this name."""
    missing = re.search(r"Failed to get registration from op code (\w+)", " ".join(self.printed))
    own_code = "CUSTOM" if self.op.is_custom else self.op.name
    if not missing:
      return False
    return self.op.stands_alone or missing[1] == own_code  # Or it is an op in this one's body.

  @property
  def is_refused(self) -> bool:
    """Whether Micro has turned the op down, whatever values it might get."""
    if self.is_missing:
      return True
    is_too_large = "Requested:" in " ".join(self.printed)  # Which the whole file's error says.
    if is_too_large or not self.op.stands_alone or not self.failed_step:
      return False
    # Some kernels, as MIRROR_PAD, fail each call on a type that they lack and give no reason.
    has_reason = any("failed to invoke with status" not in line for line in self.printed)
    if not self.has_crashed and (self.failed_step == "load" or not has_reason):
      return True
    # A call may also fail for the values that were made up for it, and a crash for any cause.
    words = _DECLINES if self.has_crashed else f"{_DECLINES}|{_NAMES_A_TYPE}"
    return bool(re.search(words, " ".join(self.printed), re.IGNORECASE))


def summary_of_refusal(refused: Sequence[OpTrial]) -> str:
  """Returns one line that has each problem once, with its places and its fix."""
  layers_by_problem: dict[tuple[str, str], list[str]] = {}
  for trial in refused:
    layers_by_problem.setdefault((_subject(trial), _remedy(trial)), []).extend(trial.op.layers)
  problems = [
    f"{subject}, {_places(layers)}. {remedy}."
    for (subject, remedy), layers in layers_by_problem.items()
  ]
  if any(trial.op.name.startswith("Flex") for trial in refused):
    problems[-1] += f" To validate the file as it is, give --runtime {flex.RUNTIME}."
  if len(problems) == 1:
    return f"TensorFlow Lite Micro lacks {problems[0]}"
  numbered = " ".join(f"({number}) {each}" for number, each in enumerate(problems, start=1))
  return f"TensorFlow Lite Micro lacks {len(problems)} things that the file needs. {numbered}"


def summary_of_crash(summary: str, crashed: OpTrial) -> str:
  """Adds to the summary of a crash an op that crashes in a file of its own."""
  return f"{summary}. It also crashes on {crashed.op.name} alone, {_places(crashed.op.layers)}"


def _subject(trial: OpTrial) -> str:
  op = trial.op
  if trial.is_missing:
    return f"the custom op {op.name}" if op.is_custom else f"the op {op.name}"
  if op.weights:
    return f"{op.name} with {op.weights} weights"
  subject = f"this {op.name} on {' and '.join(op.dtypes)}"
  if not trial.printed:
    return subject
  reason = re.sub(r"^\S+\.(cc|h)(:\d+)? ", "", trial.printed[0])  # Less Micro's own source file.
  return f'{subject} ("{shorten(reason, _LONGEST_REASON)}")'


def _remedy(trial: OpTrial) -> str:
  op = trial.op
  if op.weights and (op.name == "DENSIFY" or not trial.is_missing):
    return _FOR_WEIGHTS[op.weights]
  if trial.is_missing and (remedy := _remedy_for_missing(op)):
    return remedy
  for dtype, remedy in _FOR_DTYPES.items():
    # An op that is missing would still be so with other numbers.
    if dtype in op.dtypes and (dtype in ("string", "complex64") or not trial.is_missing):
      return remedy
  return _FIX_THE_SIZES if op.has_open_size else _REWRITE


def _remedy_for_missing(op: CandidateOp) -> str | None:
  if op.name in _FOR_OPS:
    return _FOR_OPS[op.name]
  if "variant" in op.dtypes:  # The list of a loop's results, whose sizes were not known.
    return f"{_FOR_DTYPES['variant']}, and convert without SELECT_TF_OPS"
  if op.name.startswith("Flex"):
    return f"It has no Flex ops, so convert without SELECT_TF_OPS. {_REWRITE}"
  if op.is_custom:
    return "Its kernel would have to come from your firmware, so validate the model without it"
  return None


def _places(layers: Sequence[str]) -> str:
  distinct = list(dict.fromkeys(layers))
  shown = ", ".join(distinct[:_SHOWN_LAYERS])
  if len(distinct) > _SHOWN_LAYERS:
    return f"{shown} and in {len(distinct) - _SHOWN_LAYERS} more"
  return shown
