"""The ops of random programs. Each chooses its operands and attributes, and returns an expression.

To add one, write a function under `@op`, or add a name to a table. It need not check what
TensorFlow checks: an expression that raises, or whose result is huge or not finite, is dropped.
"""

import collections
import functools
from collections.abc import Callable, Sequence

from pyiree_tf_support.hunting.builder import (
  ANY,
  BOOLEANS,
  FLOATS,
  INTEGERS,
  NUMBERS,
  RANKS,
  SIGNED,
  Builder,
  Operand,
)

Op = Callable[[Builder], str]
OPS: dict[str, Op] = {}
FAMILIES: dict[str, list[str]] = collections.defaultdict(list)
_WITH_AXES, _IMAGES = RANKS[1:], (4,)
_SAME_SHAPE = (
  "tf.tanh({0})",
  "{0} * 0.5 + {1}",
  "tf.maximum({0}, {1})",
  "{1} - {0}",
  "tf.abs({0})",
)


def op(family: str, name: str | None = None) -> Callable[[Op], Op]:
  def register(function: Op) -> Op:
    OPS[key := name or function.__name__] = function
    FAMILIES[family].append(key)
    return function

  return register


def _table(family: str, names: str, make: Callable[..., str], *arguments: object) -> None:
  for name in names.split():
    op(family, name.rpartition(".")[2])(functools.partial(make, f"tf.{name}", *arguments))


def _unary(name: str, dtypes: Sequence[str], domain: str | None, b: Builder) -> str:
  return f"{name}({b.within(b.take(dtypes), domain)})"


def _binary(name: str, dtypes: Sequence[str], domains: Sequence[str | None], b: Builder) -> str:
  operands = [x := b.take(dtypes), b.partner(x)]
  first, second = map(b.within, operands[:: b.pick(1, 1, -1)], domains)
  return f"{name}({first}, {second})"


def _reduction(name: str, dtypes: Sequence[str], b: Builder) -> str:
  x = b.take(dtypes, _WITH_AXES)
  return f"{name}({x}, {b.pick(None, b.axis(x), b.axes(x), b.axes(x))}, keepdims={b.chance(0.5)})"


def _scan(name: str, b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  return f"{name}({x}, {b.axis(x)}, exclusive={b.chance(0.4)}, reverse={b.chance(0.4)})"


def _along(name: str, dtypes: Sequence[str], b: Builder) -> str:
  x = b.take(dtypes, _WITH_AXES)
  return f"{name}({x}, axis={b.pick(-1, b.axis(x))})"


def _pool(name: str, b: Builder) -> str:
  x, padding = b.take(FLOATS, _IMAGES), b.pick("SAME", "VALID")
  window = [b.size(1, min(3, n + (padding == "SAME"))) for n in x.shape[1:3]]
  return f"{name}({x}, {window}, {[b.size(1, 2), b.size(1, 2)]}, {padding!r})"


def _segments(name: str, b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  if "sum" in name:
    return f"{name}({x}, {b.indices(x.shape[:1], 3)}, 3)"
  count = min(2, x.shape[0])  # An empty segment would hold the dtype's limit.
  return f"{name}({x}, {[row % count for row in range(x.shape[0])]}, {count})"


_ANY_VALUES = (None, None)
_table("activation", "nn.relu nn.relu6", _unary, (*FLOATS, *SIGNED), None)
_table(
  "activation", "tanh sigmoid nn.elu nn.selu nn.softplus nn.softsign nn.silu", _unary, FLOATS, None
)
_table("unary", "abs negative sign square", _unary, (*FLOATS, *SIGNED), None)
_table("unary", "exp math.expm1 sin cos sinh cosh atan asinh math.erf", _unary, FLOATS, None)
_table("unary", "floor math.ceil round math.rint math.is_finite", _unary, FLOATS, None)
_table("unary", "math.log math.log1p sqrt math.rsqrt math.lgamma", _unary, FLOATS, "positive")
_table("unary", "math.reciprocal", _unary, FLOATS, "nonzero")
_table("unary", "asin acos atanh tan", _unary, FLOATS, "unit")
_table("unary", "bitwise.invert", _unary, INTEGERS, None)
_table("logic", "logical_not", _unary, BOOLEANS, None)
_table("arithmetic", "add subtract multiply maximum minimum", _binary, NUMBERS, _ANY_VALUES)
_table("arithmetic", "math.squared_difference", _binary, (*FLOATS, "int32"), _ANY_VALUES)
_table("arithmetic", "realdiv", _binary, FLOATS, (None, "nonzero"))
_table("binary", "math.floordiv math.floormod", _binary, NUMBERS, (None, "nonzero"))
_table("binary", "truncatediv truncatemod", _binary, INTEGERS, (None, "nonzero"))
_table("binary", "math.divide_no_nan math.multiply_no_nan", _binary, FLOATS, _ANY_VALUES)
_table("binary", "atan2", _binary, FLOATS, (None, "nonzero"))
_table("binary", "math.xlogy", _binary, FLOATS, (None, "positive"))
_table(
  "binary",
  "bitwise.bitwise_and bitwise.bitwise_or bitwise.bitwise_xor",
  _binary,
  INTEGERS,
  _ANY_VALUES,
)
_table(
  "logic", "equal not_equal less less_equal greater greater_equal", _binary, NUMBERS, _ANY_VALUES
)
_table("logic", "logical_and logical_or", _binary, BOOLEANS, _ANY_VALUES)
_table("reduction", "reduce_sum reduce_mean reduce_max reduce_min reduce_prod", _reduction, NUMBERS)
_table("reduction", "reduce_logsumexp math.reduce_variance", _reduction, FLOATS)
_table("logic", "reduce_any reduce_all", _reduction, BOOLEANS)
_table("reduction", "cumsum math.cumprod", _scan)
_table("reduction", "argmax argmin sort", _along, NUMBERS)
_table("activation", "nn.softmax nn.log_softmax", _along, FLOATS)
_table("window", "nn.max_pool2d nn.avg_pool2d", _pool)
_table("index", "math.unsorted_segment_sum math.unsorted_segment_max", _segments)
_table("unary", "zeros_like ones_like", _unary, ANY, None)


@op("binary")
def pow(b: Builder) -> str:
  x = b.take((*FLOATS, "int32"))
  if x.dtype == "int32" or b.chance(0.5):
    return f"tf.pow({x}, {b.pick(0, 1, 2, 3)})"
  return f"tf.pow({b.within(x, 'positive')}, {b.pick(0.5, -1, -0.5, b.partner(x))})"


@op("binary")
def shift(b: Builder) -> str:
  return f"tf.bitwise.{b.pick('left', 'right')}_shift({b.take(INTEGERS)}, {b.size(0, 4)})"


@op("arithmetic")
def bias_add(b: Builder) -> str:
  x = b.take(FLOATS, RANKS[2:])
  return f"tf.nn.bias_add({x}, {b.constant(x.shape[-1:], x.dtype)})"


@op("arithmetic")
def add_n(b: Builder) -> str:
  x = b.take()
  return f"tf.add_n([{x}, {b.like(x)}, {b.pick(x, b.like(x))}])"


@op("activation")
def leaky_relu(b: Builder) -> str:
  return f"tf.nn.leaky_relu({b.take(FLOATS)}, {b.pick(0.2, 0.0, 1.0, 1.5, -0.5)})"


@op("activation")
def gelu(b: Builder) -> str:
  return f"tf.nn.gelu({b.take(FLOATS)}, approximate={b.chance(0.5)})"


@op("activation")
def clip_by_value(b: Builder) -> str:
  x, (low, high) = b.take(), b.pick((0, 6), (-1, 1), (0, 1), (1, 3))
  return f"tf.clip_by_value({x}, {max(low, 0) if x.dtype == 'uint8' else low}, {high})"


@op("activation")
def l2_normalize(b: Builder) -> str:
  x = b.take(FLOATS, _WITH_AXES)
  return f"tf.math.l2_normalize({x}, {b.pick(None, -1, b.axis(x), b.axes(x))})"


@op("unary")
def cast(b: Builder) -> str:
  x, dtype = b.take(ANY), b.pick(*ANY, "float32", "int32")
  if x.dtype in FLOATS and dtype in INTEGERS:  # A cast out of an integer's range is undefined.
    x = b.add("clip_by_value", f"tf.clip_by_value({x}, {0 if dtype == 'uint8' else -100}, 100)")
  return f"tf.cast({x}, tf.{dtype})"


@op("logic")
def where(b: Builder) -> str:
  x = b.take()
  compared = b.add("greater", f"tf.greater({x}, {b.partner(x)})") if b.chance(0.7) else None
  return f"tf.where({compared or b.partner(x, 'bool')}, {x}, {b.partner(x)})"


@op("product")
def matmul(b: Builder) -> str:
  x, (left, right) = b.take((*FLOATS, "int32"), RANKS[2:]), (b.chance(0.3), b.chance(0.3))
  sides = [x.shape[-1 - left], b.size()][:: -1 if right else 1]
  y = b.like(x, b.pick([], x.shape[:-2]) + sides)
  if b.chance(0.2):
    return f"tf.matmul({y}, {x}, transpose_a={not right}, transpose_b={not left})"
  return f"tf.matmul({x}, {y}, transpose_a={left}, transpose_b={right})"


@op("product")
def einsum(b: Builder) -> str:
  x = b.take(FLOATS, (2, 3, 4))
  ours = "abcd"[: x.rank]
  summed, batch = b.random.sample(range(x.rank), 2)
  theirs = {ours[summed]: x.shape[summed], "z": b.size()}
  theirs |= {ours[batch]: x.shape[batch]} if b.chance(0.5) else {}
  order = b.random.sample(list(theirs), len(theirs))
  kept = b.random.sample([*ours.replace(ours[summed], ""), "z"], x.rank)
  y = b.like(x, [theirs[letter] for letter in order])
  return f"tf.einsum('{ours},{''.join(order)}->{''.join(kept)}', {x}, {y})"


def _window(b: Builder, x: Operand, kernel: Operand, *paddings: object) -> str:
  stride, dilation = b.pick((1, 1), (1, 1), (2, 1), (1, 2))
  # Some eager kernels take a window that is larger than the image, and no graph does.
  fits = all((kernel.shape[i] - 1) * dilation < x.shape[i + 1] for i in (0, 1))
  padding = b.pick("SAME", "VALID", "VALID", *paddings) if fits else "SAME"
  return f"{[1, stride, stride, 1]}, {padding!r}, dilations={[dilation] * 2}"


@op("product")
def conv2d(b: Builder) -> str:
  x = b.take(FLOATS, _IMAGES)
  kernel = b.like(x, [b.size(1, 3), b.size(1, 2), x.shape[3], b.size(1, 3)])
  return f"tf.nn.conv2d({x}, {kernel}, {_window(b, x, kernel, [[0, 0], [1, 0], [0, 2], [0, 0]])})"


@op("product")
def depthwise_conv2d(b: Builder) -> str:
  x = b.take(FLOATS, _IMAGES)
  kernel = b.like(x, [b.size(1, 3), b.size(1, 2), x.shape[3], b.size(1, 2)])
  # With explicit padding, TensorFlow's own graph optimiser can abort the process.
  return f"tf.nn.depthwise_conv2d({x}, {kernel}, {_window(b, x, kernel)})"


@op("product")
def conv2d_transpose(b: Builder) -> str:
  x, stride, side, out = b.take(FLOATS, _IMAGES), b.size(1, 2), b.size(1, 3), b.size(1, 2)
  padding = b.pick("SAME", "VALID")
  sizes = [n * stride + (padding == "VALID") * max(side - stride, 0) for n in x.shape[1:3]]
  kernel, shape = b.constant([side, side, out, x.shape[3]], x.dtype), [x.shape[0], *sizes, out]
  return f"tf.nn.conv2d_transpose({x}, {kernel}, {shape}, {stride}, {padding!r})"


@op("product")
def conv3d(b: Builder) -> str:
  x = b.take(FLOATS[:1], (5,))
  kernel = b.constant(
    [*(b.size(1, min(max(n, 1), 2)) for n in x.shape[1:4]), x.shape[4], 2], x.dtype
  )
  return f"tf.nn.conv3d({x}, {kernel}, {[1, b.size(1, 2), 1, 1, 1]}, {b.pick('SAME', 'VALID')!r})"


@op("arithmetic")
def fused_batch_norm(b: Builder) -> str:
  x = b.take(FLOATS[:1], _IMAGES)
  scale, offset, mean, variance = (b.constant(x.shape[3:], x.dtype) for _ in range(4))
  given = f"{x}, {scale}, {offset}, {mean}, tf.abs({variance}), epsilon={b.pick(0.1, 0.001)}"
  return f"tf.compat.v1.nn.fused_batch_norm({given}, is_training=False)[0]"


@op("window")
def resize(b: Builder) -> str:
  x, method = b.take(FLOATS[:1], _IMAGES), b.pick("Bilinear", "NearestNeighbor")
  corners = b.pick("", ", align_corners=True", ", half_pixel_centers=True")
  return f"tf.raw_ops.Resize{method}(images={x}, size={[b.size(1, 5), b.size(1, 5)]}{corners})"


@op("layout")
def transpose(b: Builder) -> str:
  x = b.take(ANY, RANKS[2:])
  return f"tf.transpose({x}, {b.random.sample(range(x.rank), x.rank)})"


@op("layout")
def reshape(b: Builder) -> str:
  x = b.take(ANY)
  shuffled = b.random.sample(x.shape, x.rank)
  return f"tf.reshape({x}, {b.pick([-1], [*x.shape[:1], -1], [-1, *x.shape[-1:]], shuffled)})"


@op("layout")
def expand_dims(b: Builder) -> str:
  x = b.take(ANY, RANKS[:5])
  return f"tf.expand_dims({x}, {b.size(-x.rank - 1, x.rank)})"


@op("layout")
def squeeze(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  if 1 not in x.shape:
    x = b.add("expand_dims", f"tf.expand_dims({x}, {b.size(0, x.rank)})")
  return f"tf.squeeze({x}, {b.pick(*(axis for axis, n in enumerate(x.shape) if n == 1))})"


@op("layout")
def strided_slice(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  cuts = [
    b.pick(":", ":", "::-1", "::2", "1:", ":-1", "-1", "0", "-2::-1") if n > 1 else ":"
    for n in x.shape
  ]
  return f"{x}[{', '.join(b.pick(cuts, ['...', cuts[-1]], ['None', *cuts], cuts[:1]))}]"


@op("layout", "slice")
def slice_(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  begin = [b.size(0, max(n - 1, 0)) for n in x.shape]
  return f"tf.slice({x}, {begin}, {[b.pick(-1, 1) for _ in begin]})"


@op("layout")
def concat(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  axis, shape = b.axis(x), x.shape
  shape[axis] = b.size(1, 3)
  parts = [x, b.like(x, shape), *[x] * b.chance(0.3)]
  return f"tf.concat([{', '.join(map(str, b.random.sample(parts, len(parts))))}], {axis})"


@op("layout")
def stack(b: Builder) -> str:
  x = b.take(ANY, RANKS[:5])
  return f"tf.stack([{x}, {b.like(x)}], {b.size(-x.rank - 1, x.rank)})"


@op("layout")
def unstack(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  axis = b.axis(x)
  return f"tf.unstack({x}, {x.shape[axis]}, {axis})[{b.pick(0, -1)}]"


@op("layout")
def split(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  axis = b.axis(x)
  return f"tf.split({x}, {b.pick(x.shape[axis], [1, -1])}, {axis})[{b.pick(0, -1)}]"


@op("layout")
def pad(b: Builder) -> str:
  x, mode = b.take(NUMBERS, _WITH_AXES), b.pick("CONSTANT", "CONSTANT", "REFLECT", "SYMMETRIC")
  widths = [[b.pick(0, 0, 1) * (n > 1 or mode != "REFLECT") for _ in "ab"] for n in x.shape]
  return f"tf.pad({x}, {widths}, {mode!r}, {b.pick(0, 1) * (mode == 'CONSTANT')})"


@op("layout")
def tile(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  return f"tf.tile({x}, {[b.pick(1, 1, 2) for _ in x.shape]})"


@op("layout")
def broadcast_to(b: Builder) -> str:
  x = b.take(ANY, RANKS[:5])
  return (
    f"tf.broadcast_to({x}, {[2] * b.size(0, 1) + [b.size(1, 3) if n == 1 else n for n in x.shape]})"
  )


@op("layout")
def reverse(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  return f"tf.reverse({x}, {b.axes(x)})"


@op("layout")
def roll(b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  return f"tf.roll({x}, {b.size(-3, 3)}, {b.axis(x)})"


@op("layout")
def depth_to_space(b: Builder) -> str:
  x = b.take(NUMBERS, _IMAGES)
  x = b.add("tile", f"tf.tile({x}, [1, 1, 1, 4])") if x.shape[3] % 4 else x
  return f"tf.nn.depth_to_space({x}, 2)"


@op("layout")
def space_to_depth(b: Builder) -> str:
  x = b.take(NUMBERS, _IMAGES)
  if any(widths := [n % 2 for n in x.shape[1:3]]):
    x = b.add("pad", f"tf.pad({x}, {[[0, 0], [0, widths[0]], [0, widths[1]], [0, 0]]})")
  return f"tf.nn.space_to_depth({x}, 2)"


@op("layout")
def space_to_batch(b: Builder) -> str:
  x = b.take(NUMBERS, _IMAGES)
  return f"tf.space_to_batch({x}, [2, 1], {[[x.shape[1] % 2, 0], [0, b.size(0, 1)]]})"


@op("index")
def gather(b: Builder) -> str:
  x = b.take(ANY, _WITH_AXES)
  axis = b.axis(x) % x.rank
  batch = b.size(0, min(axis, 1))
  indices = b.indices([*x.shape[:batch], *b.pick([], [3], [2, 2])], max(x.shape[axis], 1))
  return f"tf.gather({x}, {indices}, axis={axis}, batch_dims={batch})"


@op("index")
def gather_nd(b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  depth = b.size(1, x.rank)
  return f"tf.gather_nd({x}, {b.indices([b.size(), depth], max(min(x.shape[:depth]), 1))})"


@op("index")
def scatter(b: Builder) -> str:
  x, kind = b.take(NUMBERS, _WITH_AXES), b.pick("add", "max", "update")
  rows = 1 if kind == "update" else b.size(1, 3)  # Of two updates to one place, either may win.
  indices, updates = b.indices([rows, 1], max(x.shape[0], 1)), b.like(x, [rows, *x.shape[1:]])
  return f"tf.tensor_scatter_nd_{kind}({x}, {indices}, {updates})"


@op("index")
def one_hot(b: Builder) -> str:
  x = b.take(("int32", "int64"), RANKS[:4])
  values = f"{b.pick(1.0, 2.0)}, {b.pick(0.0, -1.0)}"
  return f"tf.one_hot({x}, {b.size(2, 4)}, {values}, {b.size(-1, x.rank)})"


@op("index")
def top_k(b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  return f"tf.math.top_k({x}, {b.size(1, max(x.shape[-1], 1))})[{b.pick(0, 1)}]"


@op("index")
def band_part(b: Builder) -> str:
  return f"tf.linalg.band_part({b.take(NUMBERS, RANKS[2:])}, {b.size(-1, 1)}, {b.size(-1, 1)})"


@op("index")
def diagonal(b: Builder) -> str:
  return f"tf.linalg.{b.pick('diag', 'diag_part')}({b.take(NUMBERS, (2, 3))})"


@op("index")
def reverse_sequence(b: Builder) -> str:
  x = b.take(NUMBERS, RANKS[2:])
  return f"tf.reverse_sequence({x}, {b.indices(x.shape[:1], x.shape[1] + 1)}, 1, 0)"


@op("index", "range")
def range_(b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  ends = b.pick("tf.shape({0})[0]", "tf.shape({0})[-1], -2, -2", "1, tf.size({0}) + 2, 3").format(x)
  return f"tf.range({ends})"


@op("index")
def fill(b: Builder) -> str:
  x = b.take(NUMBERS, _WITH_AXES)
  return f"tf.fill(tf.shape({x}), tf.reduce_max({x}))"


@op("control")
def while_loop(b: Builder) -> str:
  x = b.take(FLOATS)
  body = b.pick(*_SAME_SHAPE).format("a", b.pick(x, b.input(x.shape, x.dtype)))
  loop = f"lambda i, a: i < {b.size(0, 3)}, lambda i, a: (i + 1, tf.reshape({body}, tf.shape(a)))"
  return f"tf.while_loop({loop}, (0, {x}), shape_invariants=(tf.TensorShape([]), {x}.shape))[1]"


@op("control")
def cond(b: Builder) -> str:
  x = b.take(FLOATS)
  first, second = (body.format(x, b.like(x)) for body in b.random.sample(_SAME_SHAPE, 2))
  return f"tf.cond({b.input([], 'bool')}, lambda: {first}, lambda: {second})"


@op("control")
def assign(b: Builder) -> str:
  x = b.take(("float32", "int32", "float16", "int64"))
  variable = b.variable(b.constant(x.shape, x.dtype, may_be_variable=False).value)
  return f"tf.identity({variable}.{b.pick('assign', 'assign_add', 'assign_sub')}({x}))"
