"""Why a release does not load a file: each op that it lacks, and how to convert without it."""

from collections.abc import Sequence

import flatbuffers

from pyiree_tf_support.backends.litert.signatures import CodeField, ModelField
from pyiree_tf_support.backends.litert_runtimes.oldest_release import (
  PER_CHANNEL_DENSE_VERSION,
  OldestRelease,
)
from pyiree_tf_support.backends.litert_runtimes.op_uses import OpUse

_SCHEMA_VERSION = 3
# The older field for an op's code holds no more than this.
_LARGEST_OLD_CODE = 127

_PER_TENSOR_DENSE = (
  "set converter._experimental_disable_per_channel_quantization_for_dense_layers = True"
)
_WIDER_WEIGHTS = "quantise its weights to 8 bits, and not to fewer"
_INT32_BIAS = "leave converter._experimental_full_integer_quantization_bias_type unset"
_KEEP_IN_FLOAT = (
  "stay in float: name each in the denylisted_ops of tf.lite.experimental."
  "QuantizationDebugOptions, or convert with no representative_dataset"
)
_PLAIN_GELU = "write GELU out as its formula with tanh, or use another activation"
_NO_STABLEHLO = (
  "convert with converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]"
)
_OLDER_CONVERTER = "convert with a TensorFlow that is no newer than the runtime"
# The versions of ops that take a bias of another type in 16-bit files.
_WITH_BIAS_TYPE = {("FULLY_CONNECTED", 11), ("CONV_2D", 8), ("TRANSPOSE_CONV", 5)}
# The versions of ops that added only a quantised kernel, where version 1 has the float one.
_QUANTIZED_KERNELS = {("EXP", 2), ("LOG", 2), ("RSQRT", 2), ("RSQRT", 3), ("SQRT", 2)}


def probe_for(use: OpUse) -> bytes:
  """Returns a `.tflite` that declares one op and has nothing else.

  A runtime names only the first op that it lacks. So it is asked about each in a file of its own.
  """
  builder = flatbuffers.Builder()
  builder.StartObject(len(CodeField))
  builder.PrependInt8Slot(CodeField.old_builtin, min(use.code, _LARGEST_OLD_CODE), 0)
  builder.PrependInt32Slot(CodeField.version, use.version, 1)
  builder.PrependInt32Slot(CodeField.builtin, use.code, 0)
  code = builder.EndObject()
  builder.StartVector(elemSize=4, numElems=1, alignment=4)
  builder.PrependUOffsetTRelative(code)
  codes = builder.EndVector()
  builder.StartVector(elemSize=4, numElems=0, alignment=4)
  nothing = builder.EndVector()
  builder.StartObject(len(ModelField))
  # Some releases crash if these are left out.
  builder.PrependUOffsetTRelativeSlot(ModelField.subgraphs, nothing, 0)
  builder.PrependUOffsetTRelativeSlot(ModelField.buffers, nothing, 0)
  builder.PrependUint32Slot(ModelField.version, _SCHEMA_VERSION, 0)
  builder.PrependUOffsetTRelativeSlot(ModelField.codes, codes, 0)
  builder.Finish(builder.EndObject(), file_identifier=b"TFL3")
  return bytes(builder.Output())


def summary_of(runtime: str, lacking: Sequence[OpUse], oldest: OldestRelease | None) -> str:
  """Returns a refusal's one line, given the ops that a runtime lacks."""
  sentences = [f"{runtime} lacks {', '.join(map(_described, lacking))}"]
  if oldest:
    sentences.append(
      f"The oldest release with all of the file's ops is TensorFlow {oldest.version}"
    )
  else:
    sentences.append("The oldest release with all of the file's ops is not known")
  names_by_advice: dict[str, list[str]] = {}
  for use in lacking:
    names_by_advice.setdefault(_advice_on(use), []).append(use.name)
  for advice, names in names_by_advice.items():
    sentences.append(f"For {', '.join(dict.fromkeys(names))}, {advice}")
  return ". ".join(sentences)


def _described(use: OpUse) -> str:
  since = f" (new in {use.first_release})" if use.first_release else ""
  return f"{use.name} version {use.version}{since}"


def _advice_on(use: OpUse) -> str:
  """Returns the change to the conversion that avoids this version of an op."""
  if any(each.dtype in ("int4", "int2") for each in use.weights):
    return _WIDER_WEIGHTS
  if use.name == "FULLY_CONNECTED" and use.version == PER_CHANNEL_DENSE_VERSION:
    return _PER_TENSOR_DENSE
  if (use.name, use.version) in _WITH_BIAS_TYPE:
    return _INT32_BIAS
  if (use.name, use.version) in _QUANTIZED_KERNELS:
    return _KEEP_IN_FLOAT
  if use.name == "GELU":
    return _PLAIN_GELU
  if use.name.startswith("STABLEHLO_"):
    return _NO_STABLEHLO
  return _OLDER_CONVERTER
