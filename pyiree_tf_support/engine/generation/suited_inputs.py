"""Generated inputs whose values and sizes follow from how a method uses them."""

import dataclasses
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.diagnosis import history
from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph.dataflow import Dataflow
from pyiree_tf_support.engine.generation import composite_parts, roles, trial
from pyiree_tf_support.engine.generation.composite_parts import BATCH, LENGTH
from pyiree_tf_support.models import inputs, seeds
from pyiree_tf_support.models.graph import functions_run_eagerly
from pyiree_tf_support.models.inputs import Generated, Input
from pyiree_tf_support.models.method import Method
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.op_dumps import instrumentation
from pyiree_tf_support.values import generators

Note = Callable[[str], None]
Shape = list[int]
Sizes = dict[tuple[int, int], int]  # By the position of an input, and an axis that is open.
_SIDE = 64
_USUAL_SIZES = (32, 28, 64, 128, 224, 256, 299, 512, 1024, 16000, 8, 4, 2, 1)
_MAX_TRIALS, _MAX_ELEMENTS = 40, 1 << 22
_ALMOST_NONE = 0.25  # Of the ops that depend on the inputs.


class SuitedInputs:
  """Chooses the inputs of one method that has a signature.

  Attributes:
    is_rejected: TensorFlow rejects the inputs that were last chosen.
    warning: Why those say little about the model, if they do.
    second_choice: Inputs for another call, where ids would leave a part of an input untested.
  """

  def __init__(self, model: Model, method: Method, items: Sequence[Input], note: Note) -> None:
    self._method, self._items, self._note = method, items, note
    self._graph = method.declared_graph()
    try:
      self._program = history.program_of(self._graph, set(self._graph.written))
    except Undecided:  # Plain inputs must do.
      self._program = Dataflow((), (), ())
    self._roles = roles.roles_of(self._program, len(items))
    self._fixed = composite_parts.of(method, model)
    self.is_rejected, self.warning = False, ""
    self.second_choice: list[Any] = []

  def choose(self, shapes: Sequence[Shape | None], bounds: Sequence[Sequence[float]]) -> list[Any]:
    """Takes what the user has asked for each input, and returns `Generated` values or arrays."""
    self._shapes, self._bounds = shapes, bounds
    sizes = self._first_sizes()
    self._values(sizes)  # What cannot be generated is refused before anything runs.
    with seeds.generators_preserved(), functions_run_eagerly(False), instrumentation.paused():
      seeds.set_random_seed()
      sizes, found = self._fitting(sizes)
      self.is_rejected = found.is_rejected
      self.warning = self._reach(found, sizes)
      self.second_choice = self._without_ids(sizes)
    values = self._values(sizes)
    for position, (item, value) in enumerate(zip(self._items, values, strict=True)):
      if position in self._fixed and shapes[position] is not None:
        self._note("--shape does not apply to a ragged or sparse input. Use --trace for others.")
      if any(owner == position for owner, _ in sizes):
        self._note(f"{item} was given the shape {value.shape}. Choose another with --shape.")
      if getattr(value, "generator", None) is generators.whole_numbers:
        self._note(
          f"{item.names[0]} indexes a table, so it got ids from 0 to {value.bounds[1] - 1}."
        )
      if getattr(value, "generator", None) is generators.padding_mask:
        self._note(f"{item.names[0]} is a mask, so it got rows of ones and then zeros.")
    return values

  def _first_sizes(self) -> Sizes:
    """An open axis has the size that the user gave it in another input, or else a plausible one."""
    pairs = list(zip(self._items, self._shapes, strict=True))
    given = {
      axis: shape[axis]
      for item, shape in pairs
      if shape
      for axis in _open_axes(item)
      if axis < len(shape)
    }
    sizes: Sizes = {}
    for position, (item, shape) in enumerate(pairs):
      axes = _open_axes(item) if shape is None and position not in self._fixed else []
      usual = _SIDE if sum(axis > 0 for axis in axes) == 2 and item.spec.shape.rank == 4 else LENGTH
      sizes |= {(position, axis): given.get(axis, usual if axis else BATCH) for axis in axes}
    return sizes

  def _values(self, sizes: Sizes) -> list[Any]:
    values: list[Any] = []
    for position, item in enumerate(self._items):
      shape, bounds = self._shapes[position], tuple(self._bounds[position])
      if isinstance(part := self._fixed.get(position), np.ndarray):
        values.append(part)
        continue
      if part or shape is None and item.spec.shape.rank is not None:
        declared = enumerate(item.spec.shape)
        shape = part or [sizes.get((position, axis), size) for axis, size in declared]
      value = inputs.generated(item, shape, bounds)
      values.append(value if bounds else self._by_role(position, value))
    return values

  def _by_role(self, position: int, value: Generated) -> Generated:
    item = self._items[position]
    if item.spec.dtype.is_complex:
      return value
    if (rows := self._roles.tables.get(position)) and not item.spec.dtype.is_bool:
      return dataclasses.replace(value, generator=generators.whole_numbers, bounds=(0, rows))
    is_named = not item.spec.dtype.is_bool and re.search(r"(^|_)mask", item.names[0].lower())
    if (position in self._roles.masks or is_named) and value.shape:
      return dataclasses.replace(value, generator=generators.padding_mask)
    return dataclasses.replace(value, bounds=(0, 256)) if value.dtype == "uint8" else value

  def _without_ids(self, sizes: Sizes) -> list[Any]:
    values, mixed = self._values(sizes), self._roles.numbers & set(self._roles.tables)
    mixed = {i for i in mixed if getattr(values[i], "generator", None) is generators.whole_numbers}
    # A cast takes a number between -1 and 1 to the id 0, and a floor only one that is positive.
    for bounds in ((), (0, 0.5)) if mixed else ():
      for i in mixed:
        values[i] = dataclasses.replace(values[i], generator=generators.uniform, bounds=bounds)
      if not trial.attempt(self._graph, self._program, list(map(inputs.made, values))).failed:
        return values
    return []

  def _attempt(self, sizes: Sizes) -> trial.TrialResult:
    arrays = list(map(inputs.made, self._values(sizes)))
    return trial.attempt(self._graph, self._program, arrays)

  def _fitting(self, sizes: Sizes) -> tuple[Sizes, trial.TrialResult]:
    """Changes sizes for as long as that gets the inputs past one more op."""
    found, trials = self._attempt(sizes), itertools.count()
    while found.failed:
      for other in self._changed(sizes, found):
        if next(trials) >= _MAX_TRIALS:
          return sizes, found
        if not (result := self._attempt(other)).failed or result.reached > found.reached:
          sizes, found = other, result
          break
      else:
        break
    return sizes, found

  def _changed(self, sizes: Sizes, found: trial.TrialResult) -> Iterator[Sizes]:
    """Sizes that the op's other operands have come first, since they may have to agree."""
    inner = [key for key in sizes if key[1]]
    by_axis = [[key for key in sizes if key[1] == axis] for axis in {axis for _, axis in sizes}]
    groups = list(dict.fromkeys(map(tuple, [inner, *([key] for key in sizes), *by_axis])))
    theirs = [size for size in dict.fromkeys(found.sizes) if size not in sizes.values()]
    tries = [*itertools.product(theirs, groups), *itertools.product(_USUAL_SIZES, groups[:1])]
    tries += itertools.product(dict.fromkeys([*sizes.values(), *_USUAL_SIZES]), groups[1:])
    is_spatial = found.failed and re.match(
      "Conv|Depthwise|(Max|Avg)Pool|Reshape", found.failed.type
    )
    for size, group in tries[len(theirs) * len(groups) :] + tries if is_spatial else tries:
      other = sizes | dict.fromkeys(group, size)
      by_input = itertools.groupby(other, key=lambda key: key[0])
      elements = (math.prod(other[key] for key in keys) for _, keys in by_input)
      if size and other != sizes and max(elements) <= _MAX_ELEMENTS:
        yield other

  def _reach(self, found: trial.TrialResult, sizes: Sizes) -> str:
    if len(found.digests) < 2 or found.failed or not self._items:
      return ""
    changed: set[object] = set()
    for _ in range(3):
      again = self._attempt(sizes).digests
      changed |= {node for node, digest in again.items() if digest != found.digests.get(node)}
      is_dead = not any(value.node in changed for value in self._program.outputs)
      if not again or len(changed) > _ALMOST_NONE * len(found.digests) and not is_dead:
        return ""
    what = "the same results" if is_dead else "the same values in nearly every op"
    return (
      f"The generated inputs reach almost none of {self._graph.name}: other draws give {what}, so "
      "a match says little. Choose others with --range or --input."
    )


def _open_axes(item: Input) -> list[int]:
  sizes = item.spec.shape if item.spec.shape.rank else ()
  return [axis for axis, size in enumerate(sizes) if size is None]
