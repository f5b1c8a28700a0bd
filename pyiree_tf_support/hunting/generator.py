"""Choosing the ops of a random program. A seed gives the same program on every machine."""

import contextlib
import functools
import itertools
import random
from collections.abc import Iterator

import numpy as np

from pyiree_tf_support.hunting.builder import Builder, Unfit
from pyiree_tf_support.hunting.ops import FAMILIES, OPS
from pyiree_tf_support.hunting.program import RandomProgram
from pyiree_tf_support.models import devices, seeds

LENGTH = 14
_ANY_PAIRS, _COMMON_PAIRS = 1, 4  # In each program.
# The families that compilers fuse with an op of this family, or move across it.
_FUSED = {
  "product": ("arithmetic", "arithmetic", "activation", "layout"),
  "arithmetic": ("arithmetic", "activation", "product", "layout", "reduction"),
  "layout": ("layout", "arithmetic", "product", "reduction", "window"),
  "activation": ("activation", "arithmetic", "window"),
  "reduction": ("arithmetic", "layout"),
  "unary": ("arithmetic", "binary"),
}
_FAMILY_OF = {name: family for family, names in FAMILIES.items() for name in names}
# What models are mostly made of. Nearly all of a compiler's rewrites are for two of these.
_COMMON = """
  add subtract multiply realdiv maximum minimum negative square sqrt exp log abs pow cast where relu
  tanh sigmoid softmax bias_add matmul conv2d max_pool2d reduce_sum reduce_mean reduce_max transpose
  reshape concat strided_slice pad gather assign
""".split()  # noqa: SIM905


@functools.cache
def _pairs(only_common: bool) -> list[tuple[str, ...]]:
  """Seeds in a row take pairs in a row, so that no pair is tried twice before all have been."""
  names = _COMMON if only_common else sorted(OPS)
  pairs: list[tuple[str, ...]] = list(itertools.product(names, repeat=2))
  random.Random(0).shuffle(pairs)
  return pairs


def _runs(seed: int) -> Iterator[tuple[str, ...]]:
  for pairs, count in ((_pairs(False), _ANY_PAIRS), (_pairs(True), _COMMON_PAIRS)):
    yield from (pairs[number % len(pairs)] for number in range(seed * count, (seed + 1) * count))


def random_program(seed: int, length: int = LENGTH, edge_values: bool = False) -> RandomProgram:
  """Returns a program of at least `length` lines, each of which is an op or a few."""
  with seeds.generators_preserved(), devices.as_if_there_were_no_gpu(), np.errstate(all="ignore"):
    builder = Builder(seed, edge_values)
    for first, second in _runs(seed):
      _add(builder, second, _add(builder, first, False))
    while len(builder.lines) < length:
      near = _FUSED.get(_FAMILY_OF[builder.lines[-1].op]) if builder.lines else None
      is_fused = bool(near) and builder.chance(0.5)
      names = FAMILIES[builder.pick(*near)] if near and is_fused else sorted(OPS)
      _add(builder, builder.pick(*names), is_fused and builder.chance(0.5))
  made, used = [line.name for line in builder.lines], {n for x in builder.lines for n in x.uses}
  outputs = [name for name in made if name not in used or builder.chance(0.1)]
  is_dynamic = builder.chance(0.15)
  open_batch = {name for name in builder.values if is_dynamic and name.startswith("x")}
  return RandomProgram(seed, builder.lines, outputs, builder.values, open_batch)


def _add(builder: Builder, name: str, must_continue: bool) -> bool:
  """Returns whether the op could be added. With `must_continue`, it takes the latest result."""
  for attempt in range(3):
    builder.must_continue = must_continue and attempt < 2
    with contextlib.suppress(Unfit):
      builder.add(name, OPS[name](builder))
      return True
  return False
