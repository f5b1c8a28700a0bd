"""The weights that a file's op should have: the source's, with their neighbours folded in.

A "product" is an op with weights: a matrix product, a convolution or an embedding lookup. A
converter folds a batch normalisation, a bias or a constant factor next to it into its weights and
bias, so `(x @ w) * 2` is stored as `x @ (2 * w)`. Doing the same here lets each weight be checked
to within its own rounding, which no run on samples could.
"""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np

from pyiree_tf_support.diagnosis.files.source_flow import RESHAPES, SourceFlow
from pyiree_tf_support.diagnosis.graph.dataflow import Node, Value
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.diagnosis.weights import closeness

_LOOKUPS = ("GatherV2", "ResourceGather")
# These two hold the beginnings of types, so that `Conv` stands for `Conv2D` and its like.
_PRODUCTS = ("Conv", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "Einsum", *_LOOKUPS)
_AFFINE = ("Add", "BiasAdd", "Sub", "Mul", "RealDiv", "FusedBatchNorm")
# These add nothing up, so no terms can have cancelled in their results.
_WITHOUT_SUMS = ("Const", "ReadVariableOp", "Rsqrt", "Sqrt", "Fill", "Select", "SelectV2")


@dataclasses.dataclass(frozen=True, eq=False)
class Product:
  """An op of the source that multiplies by weights, or looks them up, for its `data`."""

  node: Node
  data: Value
  weights: np.ndarray

  @property
  def is_lookup(self) -> bool:
    return self.node.type in _LOOKUPS

  def is_named_in(self, tensor_name: str) -> bool:
    """Whether a file's tensor is named after it. A fused one is named `a;b;c` after its ops."""
    return f"{self.node.name};" in f"{tensor_name};"

  def layouts(self, channels: int) -> Iterator[np.ndarray]:
    """Yields the weights with a row for each output channel, in each order that may be meant.

    There is one order if the op says which axis has the channels. Otherwise the channels may come
    last or first, and weights with three axes, as in attention, may have those in any order.
    """
    weights = self.weights
    axis = self._channel_axis()
    if axis is not None and weights.ndim > 1 and weights.shape[axis] == channels:
      yield np.moveaxis(weights, axis, 0).reshape(channels, -1)
      return
    yield weights.reshape(-1, channels).T
    yield weights.reshape(channels, -1)
    if weights.ndim != 3:
      return
    for order in itertools.permutations(range(3)):
      transposed = weights.transpose(order)
      if channels in np.cumprod(transposed.shape):  # Its first axes make up the channels.
        yield transposed.reshape(channels, -1)

  def _channel_axis(self) -> int | None:
    """Returns the weights' axis of output channels, or None if the op does not say which it is.

    Without knowing it, a square matrix could pass for its own transpose.
    """
    op_type = self.node.type
    if self.is_lookup:
      return 0
    if op_type.startswith("Conv"):
      return -2 if "Backprop" in op_type else -1
    if op_type == "Einsum" and self.weights.ndim == 2:
      return self._einsum_axis()
    if "MatMul" in op_type:
      return self._matmul_axis()
    return None

  @property
  def _is_data_first(self) -> bool:
    return self.data is self.node.inputs[0]

  def _einsum_axis(self) -> int | None:
    """Returns the one axis of the weights that the result has too."""
    operands, result = self.node.op.get_attr("equation").decode().split("->")
    position = 1 if self._is_data_first else 0
    letters = operands.split(",")[position][-2:]
    kept = [axis for axis, letter in enumerate(letters) if letter in result]
    return kept[0] if len(kept) == 1 else None

  def _matmul_axis(self) -> int:
    """Returns the weights' axis that is not summed over: -1 in `x @ w`, and -2 in `w @ x`.

    It is the other one if the op transposes the weights.
    """
    if self.node.type == "MatMul":
      transposes_first, transposes_second = "transpose_a", "transpose_b"
    else:
      transposes_first, transposes_second = "adj_x", "adj_y"
    if self._is_data_first:
      return -2 if self.node.op.get_attr(transposes_second) else -1
    return -1 if self.node.op.get_attr(transposes_first) else -2


def is_float32(contents: object) -> bool:
  """Whether the contents of a value, which need not be an array, are one of float32."""
  return getattr(contents, "dtype", None) == np.float32


def is_foldable(node: Node) -> bool:
  """Whether a converter may make an op a part of a layer with weights."""
  return node.type.startswith((*_PRODUCTS, *RESHAPES, *_AFFINE, "Transpose"))


def products_of(source: SourceFlow, values: Values) -> list[Product]:
  """Returns the source's ops that have one input of data and one of float32 weights, in order."""
  found = []
  for node in source.program.nodes:
    if not node.type.startswith(_PRODUCTS):
      continue
    data = _data_of(node)
    arrays = [values[value] for value in node.inputs if value.constant]
    weights = [array for array in arrays if is_float32(array)]
    if len(data) == 1 and len(weights) == 1 and weights[0].size:
      found.append(Product(node, data[0], weights[0]))
  return found


def _data_of(node: Node) -> list[Value]:
  """Returns the inputs of a product that are not its weights or its sizes."""
  if node.type in _LOOKUPS:  # The positions that a model looks up may follow from a shape alone.
    return list(node.inputs[1:2])
  return [value for value in node.inputs if not value.constant and value.tensor.dtype.is_floating]


@dataclasses.dataclass(frozen=True)
class Affine:
  """`gain * x + offset` for each channel, as these `nodes` compute it.

  Attributes:
    terms: The size of what was added up to give the offset. Its rounding is in proportion to that.
  """

  gain: np.ndarray | float = 1.0
  offset: np.ndarray | float = 0.0
  nodes: tuple[Node, ...] = ()
  terms: np.ndarray | float = 0.0

  def then(self, other: "Affine") -> "Affine":
    """Returns what this does when the other follows it."""
    offset = self.offset * other.gain + other.offset
    terms = self.terms * np.abs(other.gain) + other.terms
    return Affine(self.gain * other.gain, offset, self.nodes + other.nodes, terms)


def affine_of(node: Node, values: Values, channels: int | None = None) -> Affine | None:
  """Returns an op as `gain * x + offset`, or None if it is no such function of one input.

  With `channels`, each of its constants must have one value, or one for each channel.
  """
  known = _affine_constants(node, values, channels)
  if known is None:
    return None
  nodes = (node,)
  is_data_first = not node.inputs[0].constant
  if node.type in ("Add", "AddV2", "BiasAdd", "Sub"):
    constant = node.inputs[1] if is_data_first else node.inputs[0]
    terms = _terms_of(constant, values).reshape(known[0].shape)
    if node.type != "Sub":
      return Affine(offset=known[0], nodes=nodes, terms=terms)
    if is_data_first:
      return Affine(offset=-known[0], nodes=nodes, terms=terms)
    return Affine(gain=-1.0, offset=known[0], nodes=nodes, terms=terms)
  if node.type == "Mul":
    return Affine(gain=known[0], nodes=nodes)
  if node.type == "RealDiv" and is_data_first:
    return Affine(gain=1 / known[0], nodes=nodes)
  if node.type.startswith("FusedBatchNorm") and not node.op.get_attr("is_training"):
    scale, offset, mean, variance = known
    gain = scale / np.sqrt(variance + node.op.get_attr("epsilon"))
    terms = np.abs(offset) + np.abs(mean * gain)
    return Affine(gain=gain, offset=offset - mean * gain, nodes=nodes, terms=terms)
  return None


def _terms_of(value: Value, values: Values) -> np.ndarray:
  """Returns the size of what was added up to give a constant, to which its rounding is relative.

  For `beta - mean * gain` that is `|beta| + |mean| * |gain|`, even if the two nearly cancel.
  """
  size = np.abs(values[value].astype(np.float64))
  maker = value.node
  if not maker or maker.type in _WITHOUT_SUMS or values[value].dtype.kind != "f":
    return size
  if maker.type in RESHAPES:
    return _terms_of(maker.inputs[0], values).reshape(size.shape)
  if maker.type not in ("Add", "AddV2", "Sub", "Mul"):
    return closeness.unknown_terms(size)
  first, second = (_terms_of(each, values) for each in maker.inputs)
  return first * second if maker.type == "Mul" else first + second


def _affine_constants(node: Node, values: Values, channels: int | None) -> list[np.ndarray] | None:
  """Returns an op's constants in float64, or None unless it is an affine op that can be folded.

  All of its inputs but one must be float constants, with one value or `channels` values each.
  """
  known = [values[value] for value in node.inputs if value.constant]
  if not node.type.startswith(_AFFINE) or len(known) != len(node.inputs) - 1:
    return None
  if any(array.dtype.kind != "f" for array in known):
    return None
  if channels is not None:
    if any(array.size not in (1, channels) for array in known):
      return None
    known = [np.ravel(array) for array in known]
  return [array.astype(np.float64) for array in known]


def _foldable_step(node: Node, values: Values, channels: int) -> Affine | None:
  """Returns what an op adds to a folding, or None if no folding goes past it.

  An op that only moves values adds nothing, if it keeps the channels last.
  """
  if node.type in (*RESHAPES, "BatchToSpaceND", "Pad"):
    return Affine()
  if node.type == "Transpose":
    order = values.get(node.inputs[1])
    if order is not None and order[-1] == len(order) - 1:
      return Affine()
  return affine_of(node, values, channels)


@dataclasses.dataclass(frozen=True)
class Folding:
  """What a converter may have folded into a product, from before it and from after it."""

  before: Affine = Affine()
  after: Affine = Affine()

  @property
  def nodes(self) -> tuple[Node, ...]:
    return (*self.before.nodes, *self.after.nodes)

  def weights(self, rows: np.ndarray, chosen: slice = slice(None)) -> np.ndarray:
    """Returns the chosen rows of a product's weights, with the gains folded in."""
    gains = np.broadcast_to(np.float32(self.after.gain), len(rows))[chosen]
    folded = np.multiply(rows[chosen], gains[:, None], order="C")
    if self.before.nodes:
      folded *= np.float32(self.before.gain)
    return folded

  def bias(self, rows: np.ndarray) -> np.ndarray:
    """Returns the bias that the offsets come to, for a product with these weights.

    An offset before the product goes through the weights: `w @ (x + b)` is `w @ x + w @ b`.
    """
    shift = np.broadcast_to(np.float32(self.before.offset), rows.shape[1:])
    moved = rows @ shift if shift.any() else np.zeros(len(rows))
    return moved * self.after.gain + self.after.offset

  def bias_terms(self, rows: np.ndarray) -> np.ndarray:
    """Returns for each channel the size of what is added up to give its bias."""
    shift = np.broadcast_to(np.float32(self.before.terms), rows.shape[1:])
    moved = np.abs(rows) @ shift if shift.any() else np.zeros(len(rows))
    return moved * np.abs(self.after.gain) + self.after.terms


def foldings_of(
  product: Product, shape: tuple[int, ...], source: SourceFlow, values: Values
) -> list[Folding]:
  """Returns each way in which a converter could have folded a product's neighbours into it.

  `shape` is that of the weights as rows. The likeliest way comes first: nothing from before the
  product, and everything from after it.
  """
  if product.is_lookup:
    return [Folding()]
  channels, row_length = shape
  afters = _foldings_after(product, channels, source, values)
  foldings = []
  for before in _foldings_before(product, row_length, values):
    foldings += [Folding(before, after) for after in reversed(afters)]
  return foldings


def _foldings_after(
  product: Product, channels: int, source: SourceFlow, values: Values
) -> list[Affine]:
  """Returns the ever longer runs of foldable ops after a product, each as one `Affine`.

  The first is the empty run. For a bias and then a batch norm, there are three.
  """
  found = [Affine()]
  for user in source.downstream(product.node.outputs[0]):
    step = _foldable_step(user, values, channels)
    # A bias after a `Pad` is added to the padding too, which the product's own bias is not.
    if not step or user.type == "Pad":
      break
    if step.nodes:  # An op that only moves values makes no new run.
      found.append(found[-1].then(step))
  return found


def _foldings_before(product: Product, channels: int, values: Values) -> list[Affine]:
  """Returns the ever longer runs of foldable ops that end at a product, each as one `Affine`."""
  found = [Affine()]
  maker = product.data.node
  while maker:
    step = _foldable_step(maker, values, channels)
    if not step:
      break
    if step.nodes:
      found.append(step.then(found[-1]))
    data = [value for value in maker.inputs if not value.constant]
    maker = data[0].node if data else None
  return found
