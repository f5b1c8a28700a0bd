"""Laying out generated ragged and sparse inputs, whose parts must fit each other."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pyiree_tf_support.models.method import Method
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.values import composites, structure

Part = np.ndarray | list[int]  # An array that lays the values out, or the shape of the values.
BATCH, LENGTH = 2, 16


def of(method: Method, model: Model) -> dict[int, Part]:
  """Returns the parts by their position among the method's flat inputs."""

  def types(each: Method) -> list[Any]:
    specs = (leaf for leaf in structure.leaves(each.parameters) if hasattr(leaf, "dtype"))
    return [(spec.dtype, spec.shape.rank) for spec in specs]

  # A SavedModel's signature takes its function's parts as plain tensors, in the same order.
  is_signature = method.name in getattr(model.instance, "signatures", ())
  twins = [each for each in model.methods.values() if is_signature and types(each) == types(method)]
  return next(filter(None, (dict(_parts(each)) for each in (method, *twins))), {})


def _parts(method: Method) -> Iterator[tuple[int, Part]]:
  position = 0
  for name, specs in (method.parameters or {}).items():
    shapes = iter(method.declared_shapes(name))
    for spec in _units(specs):
      if kind := composites.kind_of(spec):
        shape, is_ragged = next(shapes), kind is composites.RaggedParts
        least_rank = len(spec.nested_row_splits) + 1 if is_ragged else 2
        sizes = [None] * least_rank if shape.rank is None else list(shape)
        yield from enumerate(_ragged(spec, sizes) if is_ragged else _sparse(sizes), position)
      position += sum(hasattr(leaf, "dtype") for leaf in structure.leaves(spec))


def _units(specs: Any) -> Iterator[Any]:
  if composites.kind_of(specs) or (children := structure.children(specs)) is None:
    yield specs
  else:
    yield from (unit for _, child in children for unit in _units(child))


def _ragged(spec: Any, shape: list[Any]) -> list[Part]:
  count, splits = shape[0] or 3, []
  for size, each in zip(shape[1:], spec.nested_row_splits, strict=False):
    lengths = np.resize([size] if size else [3, 0, 2], count)
    splits.append(np.cumsum([0, *lengths], dtype=each.dtype.name))
    count = int(splits[-1][-1])
  return [[count, *(size or BATCH for size in shape[len(splits) + 1 :])], *splits]


def _sparse(shape: list[Any]) -> list[Part]:
  sizes = [size or (LENGTH if axis else BATCH) for axis, size in enumerate(shape)]
  places = np.unique(np.linspace(0, math.prod(sizes) - 1, LENGTH // 2).astype(np.int64))
  return [np.stack(np.unravel_index(places, sizes), -1), [len(places)], np.array(sizes, np.int64)]
