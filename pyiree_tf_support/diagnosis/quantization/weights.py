"""The weights that a file's op should have: the source's, with their neighbours folded in.

A converter folds a batch normalisation, a bias or a constant factor into the product next to it.
Doing the same here lets each weight be held to half a step, which no run on samples could.
"""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.opened_file import Constant, FileOp
from pyiree_tf_support.diagnosis.graph.dataflow import Node, Value
from pyiree_tf_support.diagnosis.graph.replay import Values
from pyiree_tf_support.diagnosis.quantization import noise
from pyiree_tf_support.diagnosis.quantization.source_graph import RESHAPES, SourceGraph

_LOOKUPS = ("GatherV2", "ResourceGather")
_PRODUCTS = ("Conv", "DepthwiseConv2dNative", "MatMul", "BatchMatMul", "Einsum", *_LOOKUPS)
_AFFINE = ("Add", "BiasAdd", "Sub", "Mul", "RealDiv", "FusedBatchNorm")
_SIMILAR, _CORNER = 0.98, 32
_HALF_STEP, _FLOAT = 0.502, 1e-5


@dataclasses.dataclass(frozen=True)
class Product:
  """An op of the source that multiplies by weights, or looks them up."""

  node: Node
  data: Value
  weights: np.ndarray

  @property
  def is_lookup(self) -> bool:
    return self.node.type in _LOOKUPS


def is_foldable(node: Node) -> bool:
  return node.type.startswith((*_PRODUCTS, *RESHAPES, *_AFFINE, "Transpose"))


def forms_of(array: Any, like: np.ndarray) -> Iterator[np.ndarray]:
  """Yields what a converter may store for a constant that is no product's weights."""
  if getattr(array, "dtype", None) == np.float32 and array.size in (1, like.size):
    forms = [array, -array, 1 / array, *([np.swapaxes(array, -1, -2)] if array.ndim > 1 else [])]
    yield from (np.resize(form, like.shape) for form in forms)


def constant_difference(stored: Constant, theirs: np.ndarray) -> str | None:
  """Such a constant has a zero point, whose own rounding can take it half a step further."""
  error = noise.difference(theirs.clip(*stored.limits), stored.values)
  if not (wrong := np.count_nonzero(error > 1.01 * stored.step + _FLOAT * np.abs(stored.values))):
    return None
  return f"{wrong:,} of its {error.size:,} constants differ, by up to {error.max():.2g}"


def products_of(source: SourceGraph, values: Values) -> list[Product]:
  found = []
  for node in source.program.nodes:
    # The positions that a model looks up may follow from a shape alone.
    data = node.inputs[1:2] if node.type in _LOOKUPS else [v for v in node.inputs if not v.constant]
    arrays = (values[value] for value in node.inputs if value.constant)
    weights = [array for array in arrays if getattr(array, "dtype", None) == np.float32]
    if node.type.startswith(_PRODUCTS) and len(data) == len(weights) == 1 and weights[0].size:
      found.append(Product(node, data[0], weights[0]))
  return found


@dataclasses.dataclass(frozen=True)
class _Affine:
  """`gain * x + offset` for each channel, as these `nodes` compute it."""

  gain: Any = 1.0
  offset: Any = 0.0
  nodes: tuple[Node, ...] = ()

  def then(self, other: "_Affine") -> "_Affine":
    offset = self.offset * other.gain + other.offset
    return _Affine(self.gain * other.gain, offset, self.nodes + other.nodes)


def _affine(node: Node, values: Values, channels: int) -> _Affine | None:
  order = values[node.inputs[1]] if node.type == "Transpose" else None
  keeps_channels = order is not None and order[-1] == len(order) - 1
  if node.type in (*RESHAPES, "BatchToSpaceND") or keeps_channels:
    return _Affine()
  known = [np.ravel(values[value]) for value in node.inputs if value.constant]
  is_plain = all(array.dtype.kind == "f" and array.size in (1, channels) for array in known)
  if len(known) != len(node.inputs) - 1 or not is_plain:
    return None
  known, data_first = [array.astype(np.float64) for array in known], not node.inputs[0].constant
  if node.type in ("Add", "AddV2", "BiasAdd"):
    return _Affine(1.0, known[0], (node,))
  if node.type == "Sub":
    return _Affine(1.0, -known[0], (node,)) if data_first else _Affine(-1.0, known[0], (node,))
  if node.type == "Mul" or node.type == "RealDiv" and data_first:
    return _Affine(known[0] if node.type == "Mul" else 1 / known[0], 0.0, (node,))
  if node.type.startswith("FusedBatchNorm") and not node.op.get_attr("is_training"):
    gain = known[0] / np.sqrt(known[3] + node.op.get_attr("epsilon"))
    return _Affine(gain, known[1] - known[2] * gain, (node,))
  return None


@dataclasses.dataclass(frozen=True)
class Folding:
  """What a converter may have folded into a product, from before it and from after it."""

  before: _Affine
  after: _Affine

  def weights(self, rows: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
    by_column = np.broadcast_to(np.float32(self.before.gain), rows.shape[1:])[columns]
    return rows[:, columns] * np.reshape(np.float32(self.after.gain), (-1, 1)) * by_column

  def bias(self, rows: np.ndarray) -> np.ndarray:
    shift = np.broadcast_to(np.float32(self.before.offset), rows.shape[1:])
    moved = rows @ shift if shift.any() else np.zeros(len(rows))
    return moved * self.after.gain + self.after.offset


def _layouts(weights: np.ndarray, channels: int) -> Iterator[np.ndarray]:
  """Yields the weights with a row for each output channel, in each order that a converter uses."""
  yield weights.reshape(-1, channels).T
  yield weights.reshape(channels, -1)
  orders = {3: itertools.permutations(range(3)), 4: [(2, 0, 1, 3)]}.get(weights.ndim, ())
  for order in orders:
    if channels in np.cumprod([weights.shape[axis] for axis in order]):
      yield weights.transpose(order).reshape(channels, -1)


def _likeness(first: np.ndarray, second: np.ndarray) -> float:
  """Is near 1 when many rows differ only by a factor."""
  a, b = (
    np.float64(rows[:: max(1, len(rows) // _CORNER), : 8 * _CORNER]) for rows in (first, second)
  )
  cosines = np.abs((a * b).sum(1)) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
  return (
    float(np.quantile(cosines[np.isfinite(cosines)], 0.6)) if np.isfinite(cosines).any() else 0.0
  )


class StoredWeights:
  """The weights and the bias of one op of the file."""

  def __init__(self, op: FileOp, weights: Constant, bias: Constant | None) -> None:
    self.op, self._stored, self._bias = op, weights, bias
    self._shape = np.moveaxis(weights.values, op.channel_axis, 0).shape
    self._rows = self._as_rows(weights.values)
    self._step = (
      self._as_rows(weights.step) if weights.step.size > 1 else weights.step.reshape(1, 1)
    )

  def _as_rows(self, array: np.ndarray) -> np.ndarray:
    if array.size < self._stored.values.size and array.size != array.shape[self.op.channel_axis]:
      array = np.broadcast_to(array, self._stored.values.shape)
    return np.moveaxis(array, self.op.channel_axis, 0).reshape(self._shape[0], -1)

  def pair(self, products: Sequence[Product], source: SourceGraph, name: str) -> Product | None:
    """Returns the product that the op was made from, of those that no earlier op has taken."""
    untaken = sum(1 << source.position[p.node] for p in products if p.node in source.position)
    ranked = []
    for product in (p for p in products if p.weights.size == self._rows.size):
      layouts = _layouts(product.weights, len(self._rows))
      rows = max(layouts, key=lambda rows: round(_likeness(rows, self._rows), 1))
      is_similar = _likeness(rows, self._rows) > _SIMILAR
      is_next = not source.before([product.data]) & untaken
      if any(rank := (is_similar, is_next, f"{product.node.name};" in f"{name};")):
        ranked.append((rank, product, rows))
    if not ranked:
      return None
    _, self.product, self._source_rows = max(ranked, key=lambda each: each[0])
    return self.product

  def foldings(self, source: SourceGraph, values: Values) -> list[Folding]:
    """Returns each that a converter could have made, the likeliest first."""
    node, rows = self.product.node, self._source_rows
    befores, afters = [_Affine()], [_Affine()]
    if not self.product.is_lookup:
      for user in source.downstream(node.outputs[0]):
        if not (step := _affine(user, values, len(rows))):
          break
        afters += [afters[-1].then(step)] * bool(step.nodes)
      maker = self.product.data.node
      while maker and (step := _affine(maker, values, rows.shape[1])):
        befores += [step.then(befores[-1])] * bool(step.nodes)
        maker = next(value.node for value in maker.inputs if not value.constant)
    return [Folding(before, after) for before in befores for after in reversed(afters)]

  def _weight_excess(self, expected: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
    """Returns how far each weight is from the expected one, where 1 is as far as rounding goes."""
    stored = self._rows[:, columns]
    step = self._step[:, columns] if self._step.shape[1] > 1 else self._step
    error = np.abs(expected.clip(*self._stored.limits) - stored)
    return error / (np.float32(_HALF_STEP) * step + np.float32(_FLOAT) * np.abs(stored) + 1e-30)

  def _bias_fits(self, expected: np.ndarray) -> bool:
    bias = self._bias or Constant(np.zeros(len(expected)), np.zeros(()))
    if bias.values.size != expected.size:
      return False
    allowed = np.ravel(bias.step) + _FLOAT * (np.abs(expected) + np.abs(expected).max()) + 1e-30
    expected = expected.clip(*map(np.ravel, bias.limits))
    return bool(np.all(np.abs(expected - bias.values.ravel()) <= allowed))

  def _weights_fit(self, folding: Folding) -> bool:
    return all(
      self._weight_excess(folding.weights(self._source_rows, columns), columns).max() <= 1
      for columns in (slice(_CORNER), slice(None))
    )

  def fits(self, folding: Folding) -> bool:
    return self._bias_fits(folding.bias(self._source_rows)) and self._weights_fit(folding)

  def constants(self, folding: Folding) -> dict[int, np.ndarray]:
    """Returns the source's values for the op's constants, laid out as the file has them."""
    assert self.op.weights is not None
    rows = folding.weights(self._source_rows).reshape(self._shape)
    found = {self.op.weights: np.ascontiguousarray(np.moveaxis(rows, 0, self.op.channel_axis))}
    bias = np.float32(folding.bias(self._source_rows))
    if self._bias and self.op.bias is not None and bias.size == self._bias.values.size:
      found[self.op.bias] = np.reshape(bias, self._bias.values.shape)
    return found

  def difference(self, folding: Folding) -> tuple[Node, str]:
    """Returns the op of the source whose constants the file does not have, and how they differ."""
    rows, folded = self._source_rows, (*folding.before.nodes, *folding.after.nodes)
    if self._weights_fit(folding):
      adds = [node for node in folded if node.type not in ("Mul", "RealDiv")]
      wanted = folding.bias(rows)
      error = np.abs(wanted - (self._bias.values.ravel() if self._bias else 0)).max()
      return (adds or [self.product.node])[-1], f"its bias differs by up to {error:.2g}"
    expected = folding.weights(rows)
    change = np.sqrt(noise.energy(expected - self._rows) / (noise.energy(expected) or 1))
    factors = [node for node in folded if node.type.startswith(("Mul", "RealDiv", "Fused"))]
    if factors and self._differ_by_a_factor():
      return factors[-1], f"the factor that it gives each channel differs, by {change:.2%} in all"
    wrong = np.count_nonzero(self._weight_excess(expected) > 1)
    count = f"{wrong:,} of its {expected.size:,} weights differ by more than rounding"
    return self.product.node, f"{count}, by {change:.2%} in all"

  def _differ_by_a_factor(self) -> bool:
    """Whether for each row some factor brings all of the source's weights within rounding."""
    rows, slack = self._source_rows, _HALF_STEP * self._step + _FLOAT * np.abs(self._rows)
    ends = (self._rows - slack) / rows, (self._rows + slack) / rows
    low = np.where(rows == 0, -np.inf, np.minimum(*ends)).max(1)
    return bool(np.all(low <= np.where(rows == 0, np.inf, np.maximum(*ends)).min(1)))
