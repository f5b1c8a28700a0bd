"""Seeded compiler faults, chosen by a model that saw neither the fuzzer nor earlier faults.

Each is on its own op type and needs one attribute, shape, dtype or producer.
"""

import tensorflow as tf

from benchmarks.seeded_faults import Fault


def _rank(tensor):
  return tensor.shape.rank or 0


def _constant(tensor):
  """The values as a flat list, which is empty if they are not known."""
  value = tf.get_static_value(tensor)
  return [] if value is None else value.reshape(-1).tolist()


def _like(wrong, good):
  result = tf.reshape(wrong, tf.shape(good))
  result.set_shape(good.shape)
  return result


def _after(name, producers, change, operand=0):
  """A bad fusion: `change(right, producer, *inputs)`, if one of `producers` makes the operand."""

  def fused(right, *inputs):
    producer = inputs[operand].op  # Another fault may have replaced it.
    return change(right, producer, *inputs) if producer.type in producers else right(*inputs)

  return Fault(name, fused, lambda op: op.inputs[operand].op.type in producers)


def _scan_forwards(right, x, axis):
  axes = tf.reshape(axis, [1])
  return _like(tf.reverse(right(tf.reverse(x, axes), axis), axes), x)


def _skip_last_row(right, a, b):
  rows = tf.shape(a)[0]
  kept = tf.range(rows)[:, None] < rows - 1
  return right(_like(tf.where(kept, a, tf.zeros_like(a)), a), b)


def _truncated_remainder(right, a, b):
  good = right(a, b)
  return tf.where(tf.not_equal(good, 0) & tf.not_equal(a < 0, b < 0), good - b, good)


def _symmetric(right, x, paddings):
  return _like(tf.pad(x, paddings, "SYMMETRIC"), right(x, paddings))


def _swap_last_two(right, *inputs):
  return right(*inputs[:-3], inputs[-2], inputs[-3], inputs[-1])


def _first_axis_count(right, x, axes):
  good = right(x, axes)
  return good * tf.cast(tf.reduce_prod(tf.gather(tf.shape(x), axes[1:] % _rank(x))), good.dtype)


def _softmax_axis_1(right, x):
  order = [0, _rank(x) - 1, *range(2, _rank(x) - 1), 1]
  return tf.transpose(right(tf.transpose(x, order)), order)


def _first_condition(right, condition, a, b):
  first = tf.reduce_any(tf.reshape(condition, [-1])[:1])
  return right(_like(tf.fill(tf.shape(condition), first), condition), a, b)


def _untransposed(right, producer, x, shape):
  return right(_like(producer.inputs[0], x), shape)


def _relu_first(right, producer, x):
  a, b = producer.inputs
  return _like(right(a) + b, x)


def _ties_flipped(right, producer, x):
  return tf.not_equal(right(x), tf.equal(*producer.inputs))


def _both_negated(right, producer, x):
  same = tf.maximum if producer.type == "Maximum" else tf.minimum
  return same(*(right(operand) for operand in producer.inputs))


FAULTS: dict[str, Fault] = {
  # These need an attribute.
  "reverse cumsum runs forwards": Fault(
    "Cumsum", _scan_forwards, lambda op: op.get_attr("reverse")
  ),
  "matmul with a transposed left side skips its last term": Fault(
    "MatMul", _skip_last_row, lambda op: op.get_attr("transpose_a")
  ),
  "strided convolution flips its kernel": Fault(
    "Conv2D",
    lambda right, x, kernel: right(x, tf.reverse(kernel, [0, 1])),
    lambda op: max(op.get_attr("strides")) > 1,
  ),
  "reflect padding repeats the edge": Fault(
    "MirrorPad", _symmetric, lambda op: op.get_attr("mode") == b"REFLECT"
  ),
  "leaky relu always uses the default slope": Fault(
    "LeakyRelu",
    lambda right, x: tf.nn.leaky_relu(x, 0.2),
    lambda op: abs(op.get_attr("alpha") - 0.2) > 0.01,
  ),
  "stack on an inner axis reverses its operands": Fault(
    "Pack",
    lambda right, *inputs: right(*inputs[::-1]),
    lambda op: op.get_attr("axis") not in (0, -_rank(op.outputs[0])),
  ),
  "mean over several axes divides by the first one's size": Fault(
    "Mean",
    _first_axis_count,
    lambda op: _rank(op.inputs[0]) > 1 and len(_constant(op.inputs[1])) > 1,
  ),
  "gather on an inner axis counts from the end": Fault(
    "GatherV2",
    lambda right, x, at, axis: right(tf.reverse(x, tf.reshape(axis, [1])), at, axis),
    lambda op: any(axis not in (0, -_rank(op.inputs[0])) for axis in _constant(op.inputs[2])),
  ),
  # These need a shape.
  "concat of three or more swaps the last two": Fault(
    "ConcatV2", _swap_last_two, lambda op: op.get_attr("N") > 2
  ),
  "softmax above rank 2 normalizes axis 1": Fault(
    "Softmax", _softmax_axis_1, lambda op: _rank(op.inputs[0]) > 2
  ),
  "select with a lower-rank condition reads only its first element": Fault(
    "SelectV2", _first_condition, lambda op: 0 < _rank(op.inputs[0]) < _rank(op.outputs[0])
  ),
  "tile above rank 3 reads its last axis backwards": Fault(
    "Tile",
    lambda right, x, multiples: right(tf.reverse(x, [-1]), multiples),
    lambda op: _rank(op.inputs[0]) > 3,
  ),
  # These need a dtype.
  "integer floormod takes the dividend's sign": Fault(
    "FloorMod",
    _truncated_remainder,
    lambda op: op.get_attr("T") in (tf.int8, tf.int16, tf.int32, tf.int64),
  ),
  "cast from float to integer rounds to nearest": Fault(
    "Cast",
    lambda right, x: right(tf.round(x)),
    lambda op: op.inputs[0].dtype.is_floating and op.outputs[0].dtype.is_integer,
  ),
  "max of integers starts from zero": Fault(
    "Max",
    lambda right, x, axes: tf.maximum(right(x, axes), tf.zeros([], x.dtype)),
    lambda op: op.get_attr("T").is_integer,
  ),
  # These need a producer.
  "subtracting a sum or difference drops the parentheses": _after(
    "Sub",
    ("Add", "AddV2", "Sub"),
    operand=1,
    change=lambda right, p, a, _: (tf.subtract if p.type == "Sub" else tf.add)(
      right(a, p.inputs[0]), p.inputs[1]
    ),
  ),
  "reshape of a transpose ignores the permutation": _after(
    "Reshape", ("Transpose",), _untransposed
  ),
  "relu of an addition runs before it": _after("Relu", ("Add", "AddV2"), _relu_first),
  "not of an ordering gets ties wrong": _after(
    "LogicalNot", ("Less", "LessEqual", "Greater", "GreaterEqual"), _ties_flipped
  ),
  "negation moves into maximum or minimum without swapping them": _after(
    "Neg", ("Maximum", "Minimum"), _both_negated
  ),
  "abs is dropped after an activation that can be negative": _after(
    "Abs", ("Elu", "Selu", "LeakyRelu", "Tanh", "Softsign"), lambda right, _, x: tf.identity(x)
  ),
  "sum of a pad or concat counts twice": _after(
    "Sum", ("Pad", "PadV2", "ConcatV2"), lambda right, _, x, axes: right(x + x, axes)
  ),
}
