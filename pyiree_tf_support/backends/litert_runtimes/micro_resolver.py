"""The C++ that registers a file's ops on TensorFlow Lite Micro's `MicroMutableOpResolver`."""

from collections.abc import Sequence

# The ops whose methods are not spelt by the rule in `_method_for`.
_IRREGULAR = {
  "BATCH_MATMUL": "AddBatchMatMul",
  "CUMSUM": "AddCumSum",
  "PADV2": "AddPadV2",
  "TFLM_DECODE": "AddDecode",
  "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
  "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
}


def lines_for(ops: Sequence[str]) -> tuple[str, ...]:
  """Returns the statements that make a resolver of these ops, which Micro must have."""
  calls = sorted(f"resolver.{_method_for(op)}();" for op in ops)
  room = max(len(calls), 1)  # C++ has no array of no elements.
  return (f"static tflite::MicroMutableOpResolver<{room}> resolver;", *calls)


def _method_for(op: str) -> str:
  """Returns `AddMaxPool2D` for `MAX_POOL_2D`, and `AddRfft` for the custom op `SignalRfft`."""
  if op in _IRREGULAR:
    return _IRREGULAR[op]
  if not op.isupper():
    return f"Add{op.removeprefix('Signal')}"
  return "Add" + "".join(word.title() for word in op.split("_"))
