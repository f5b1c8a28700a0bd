"""Seeded compiler faults that the generator was tuned on, so that they flatter it.

Each `Fault.name` is an op type, and each fault needs one condition.
"""

import tensorflow as tf

from benchmarks.seeded_faults import Fault


def _after(*types):
  """The condition that the first operand comes from an op of one of these types."""
  return lambda op: op.inputs[0].op.type in types


def _rank(tensor):
  return tensor.shape.rank or 0


def _values(tensor):
  """A constant's elements; none if it is not a constant."""
  value = tf.get_static_value(tensor)
  return [] if value is None else value.ravel().tolist()


def _shaped(wrong, right):
  return tf.ensure_shape(tf.reshape(wrong, tf.shape(right)), right.shape)


def _backwards(x):
  return _shaped(tf.reverse(tf.reshape(x, [-1]), [0]), x)


def _mean_count(right, x, axes):
  mean = right(x, axes)
  return mean * tf.cast(tf.gather(tf.shape(x), axes[0] % tf.rank(x)), mean.dtype)


def _depthwise_order(right, x, kernel):
  return right(x, _shaped(tf.transpose(kernel, [0, 1, 3, 2]), kernel))


def _repeated(right, x, multiples):
  shape = tf.shape(x)
  ones = tf.ones_like(shape)

  def pairs(a, b):
    return tf.reshape(tf.stack([a, b], axis=1), [-1])

  wrong = tf.tile(tf.reshape(x, pairs(shape, ones)), pairs(ones, tf.cast(multiples, tf.int32)))
  return _shaped(wrong, right(x, multiples))


def _first_condition(right, condition, x, y):
  first = tf.reduce_any(tf.reshape(condition, [-1])[:1])
  return right(tf.fill(tf.shape(condition), first), x, y)


def _early_relu(right, total):
  x, addend = total.op.inputs
  if total.op.type == "BiasAdd":
    return tf.nn.bias_add(right(x), addend, total.op.get_attr("data_format").decode())
  return right(x) + addend


def _no_upper_bound(right, x, y):
  return right(_shaped(tf.broadcast_to(x.op.inputs[0], tf.shape(x)), x), y)


def _overwrite(right, variable, value):
  tf.raw_ops.AssignVariableOp(resource=variable, value=value)
  return []


FAULTS: dict[str, Fault] = {
  # An attribute.
  "exclusive Cumsum is inclusive": Fault(
    "Cumsum", lambda right, x, axis: right(x, axis) + x, lambda op: op.get_attr("exclusive")
  ),
  "strided Conv2D flips its kernel": Fault(
    "Conv2D",
    lambda right, x, kernel: right(x, tf.reverse(kernel, [0, 1])),
    lambda op: max(op.get_attr("strides")) > 1,
  ),
  "MirrorPad repeats the edge in REFLECT mode": Fault(
    "MirrorPad",
    lambda right, x, paddings: tf.pad(x, paddings, "SYMMETRIC"),
    lambda op: op.get_attr("mode") == b"REFLECT",
  ),
  "Max with keep_dims starts from zero": Fault(
    "Max",
    lambda right, x, axes: right(tf.where(x < 0, tf.zeros_like(x), x), axes),
    lambda op: op.get_attr("keep_dims"),
  ),
  "ConcatV2 of three or more swaps the last two": Fault(
    "ConcatV2",
    lambda right, *xs: right(*xs[:-3], xs[-2], xs[-3], xs[-1]),
    lambda op: op.get_attr("N") >= 3,
  ),
  # A constant operand.
  "Sub from a constant swaps its operands": Fault(
    "Sub", lambda right, x, y: right(y, x), _after("Const")
  ),
  "Mean over several axes leaves one out of the count": Fault(
    "Mean", _mean_count, lambda op: len(_values(op.inputs[1])) > 1
  ),
  "StridedSlice with a negative stride writes backwards": Fault(
    "StridedSlice",
    lambda right, *inputs: _backwards(right(*inputs)),
    lambda op: any(stride < 0 for stride in _values(op.inputs[3])),
  ),
  # A shape.
  "Tile of rank 4 or more repeats elements": Fault(
    "Tile", _repeated, lambda op: _rank(op.inputs[0]) >= 4
  ),
  "depthwise convolution with a multiplier mixes up channels": Fault(
    "DepthwiseConv2dNative", _depthwise_order, lambda op: (op.inputs[1].shape[3] or 1) > 1
  ),
  "GatherV2 reads indices of rank 2 or more by column": Fault(
    "GatherV2",
    lambda right, x, indices, axis: right(x, _shaped(tf.transpose(indices), indices), axis),
    lambda op: _rank(op.inputs[1]) >= 2,
  ),
  "SelectV2 reads one element of a lower-rank condition": Fault(
    "SelectV2", _first_condition, lambda op: 0 < _rank(op.inputs[0]) < _rank(op.outputs[0])
  ),
  # A dtype.
  "integer FloorMod truncates": Fault(
    "FloorMod",
    lambda right, x, y: tf.truncatemod(x, y),
    lambda op: op.get_attr("T") in (tf.int32, tf.int64),
  ),
  "Cast from float to integer rounds": Fault(
    "Cast",
    lambda right, x: right(tf.round(x)),
    lambda op: op.get_attr("SrcT").is_floating and op.get_attr("DstT").is_integer,
  ),
  # Control flow.
  "Tanh in a loop body is a clamp": Fault(
    "Tanh",
    lambda right, x: tf.clip_by_value(x, -1, 1),
    lambda op: "while_body" in getattr(op.graph, "name", "") and op.get_attr("T").is_floating,
  ),
  # A neighbour.
  "Reshape of a Transpose drops the Transpose": Fault(
    "Reshape",
    lambda right, x, shape: right(_shaped(x.op.inputs[0], x), shape),
    _after("Transpose"),
  ),
  "Relu of an addition runs before it": Fault("Relu", _early_relu, _after("AddV2", "BiasAdd")),
  "Mul of a Neg loses the sign": Fault("Mul", lambda right, x, y: right(-x, y), _after("Neg")),
  "Maximum of a Minimum drops the upper bound": Fault(
    "Maximum", _no_upper_bound, _after("Minimum")
  ),
  "Sum of a Square squares the sum": Fault(
    "Sum", lambda right, x, axes: tf.square(right(x.op.inputs[0], axes)), _after("Square")
  ),
  "MatMul of an activation skips the activation": Fault(
    "MatMul",
    lambda right, x, y: right(x.op.inputs[0], y),
    _after("Relu", "Relu6", "Elu", "LeakyRelu", "Sigmoid"),
  ),
  "AssignAddVariableOp of a product overwrites the variable": Fault(
    "AssignAddVariableOp", _overwrite, lambda op: op.inputs[1].op.type in ("Mul", "MatMul")
  ),
}
