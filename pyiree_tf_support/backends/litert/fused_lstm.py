"""Reading the weights of a fused LSTM, so that its steps can be worked out one by one."""

from collections.abc import Callable, Sequence

import numpy as np
from ai_edge_litert import schema_py_generated as schema

from pyiree_tf_support.backends.core.opened_file import Constant, FusedLstm
from pyiree_tf_support.backends.litert import flatbuffer
from pyiree_tf_support.backends.litert.flatbuffer import LEFT_OUT

# Positions among the op's inputs. The gates are the input, the forget, the cell and the output one.
_KERNELS = range(1, 5)
_RECURRENT_KERNELS = range(5, 9)
_BIASES = range(12, 16)
_HIDDEN_STATE = 18  # The variable tensor that holds the last step's result.
_CELL_STATE = 19  # The one that holds the cell.
# All that a Keras LSTM has. Any other is a peephole, a projection or a normalisation.
_PLAIN = {0, *_KERNELS, *_RECURRENT_KERNELS, *_BIASES, _HIDDEN_STATE, _CELL_STATE}


def read(
  operator: schema.OperatorT, tensors: Sequence[schema.TensorT], constant: Callable[[int], Constant]
) -> FusedLstm | None:
  """Returns None for any but the plain LSTM that Keras has."""
  operands, options = flatbuffer.indices(operator.inputs), operator.builtinOptions
  given = {position for position, index in enumerate(operands) if index != LEFT_OUT}
  if given != _PLAIN or options.fusedActivationFunction != schema.ActivationFunctionType.TANH:
    return None

  def of_all_gates(positions: range) -> np.ndarray:
    return np.concatenate([constant(operands[position]).values for position in positions])

  cell_limit = options.cellClip or np.inf
  cell, cell_step = tensors[operands[_CELL_STATE]], 0.0
  if flatbuffer.is_scaled(cell):
    scale = flatbuffer.scale_of(cell)
    cell_step = scale.step
    cell_limit = min(cell_limit, scale.range_of(flatbuffer.dtype_of(cell))[1])
  return FusedLstm(
    kernel=of_all_gates(_KERNELS).T,
    recurrent_kernel=of_all_gates(_RECURRENT_KERNELS).T,
    bias=of_all_gates(_BIASES),
    cell_step=cell_step,
    cell_limit=cell_limit,
    is_time_major=options.timeMajor,
    is_symmetric=not options.asymmetricQuantizeInputs,
  )
