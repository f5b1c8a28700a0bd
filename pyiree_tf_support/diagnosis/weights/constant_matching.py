"""Pairing the constants of a file that are no layer's weights with those of the source.

A constant is "free" while it has no partner. The `_take_*` methods remove the partner that they
find from the source's free constants. `places.py` says what a place is.
"""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from pyiree_tf_support.backends.core.opened_file import FileStep
from pyiree_tf_support.diagnosis.files.differences import OpUnlike, Unlikeness
from pyiree_tf_support.diagnosis.weights import places, uses
from pyiree_tf_support.diagnosis.weights.constants import UsedConstant
from pyiree_tf_support.diagnosis.weights.places import Ancestry, Op, Place
from pyiree_tf_support.diagnosis.weights.uses import Use
from pyiree_tf_support.support.facts import Fact


@dataclasses.dataclass(eq=False)
class Unmatched:
  """A constant of the file that the source does not have at that place.

  Attributes:
    instead: What the source has there, if anything.
    may_be_rewritten: The two differ in their order among other constants as well as in value. So
      the converter may have rewritten the formula, as `(x + 1) * 2` to `x * 2 + 2`.
  """

  used: UsedConstant
  instead: UsedConstant | None = None
  difference: Fact = OpUnlike(Unlikeness.CONSTANT_ONLY_IN_FILE)
  may_be_rewritten: bool = False


class _EqualConstants(NamedTuple):
  in_file: UsedConstant
  in_source: UsedConstant


class _BuiltInConstant(NamedTuple):
  """A constant that is a part of an op of the file, as 6 is of a `RELU6`."""

  step: Op
  value: float


class ConstantMatching:
  """The pairing of constants. Two match if they are equal, are used alike, and have one place.

  Attributes:
    unmatched: The file's that are not accounted for.
    missing: The source's that the file lacks.
  """

  def __init__(self, file_places: Mapping[Op, Place], source_places: Mapping[Op, Place]) -> None:
    self._file_places = file_places
    self._source_places = source_places
    self._pairs: dict[Place, list[_EqualConstants]] = collections.defaultdict(list)
    # The source's constants that have no partner yet.
    self._free: dict[tuple[Place, Use], list[UsedConstant]] = collections.defaultdict(list)
    self.unmatched: list[Unmatched] = []
    self.missing: list[UsedConstant] = []

  def place(self, used: UsedConstant) -> Place:
    """Returns the place of a constant of either side, which is that of the op that uses it."""
    if used.use == Use.FIRST_VALUE:  # The source has no one op for a variable.
      return Place(before=places.STATE, after=0)
    if isinstance(used.op, FileStep):
      return self._file_places[used.op]
    return self._source_places[used.op]

  def match(self, in_file: Sequence[UsedConstant], in_source: Sequence[UsedConstant]) -> None:
    """Pairs the constants of the two sides, and fills in `unmatched` and `missing`.

    Equal ones are paired first, so that one that differs cannot take the partner of another.
    """
    for used in in_source:
      if not self._is_size(used):
        self._free_like(used).append(used)
    unequal = []
    for used in in_file:
      if not self._is_size(used) and not self._take_equal(used):
        unequal.append(used)
    for used in unequal:
      found = self._take_nearest(used)
      if found.instead or not self._may_lack_a_partner(used):
        self.unmatched.append(found)
    self.missing = self._missing_among(itertools.chain(*self._free.values()))

  def _free_like(self, used: UsedConstant) -> list[UsedConstant]:
    """Returns the list of the source's free constants that have the place and use of this one."""
    return self._free[self.place(used), used.use]

  def _is_integer_unrelated_to_data(self, used: UsedConstant) -> bool:
    """Whether a constant is an integer whose op depends on no input, variable or layer."""
    return used.is_whole_number and used.use != Use.FIRST_VALUE and not self.place(used).before

  def _is_size(self, used: UsedConstant) -> bool:
    """Whether a constant only helps to work out a shape or a position, and so is not compared.

    The constant of a `Less` may be a loop's bound, which does matter.
    """
    return self._is_integer_unrelated_to_data(used) and used.op.type not in ("Less", "LESS")

  def _may_lack_a_partner(self, used: UsedConstant) -> bool:
    """Whether a converter is free to add or to drop such a constant."""
    return used.is_neutral or self._is_integer_unrelated_to_data(used)

  def _take_equal(self, in_file: UsedConstant) -> bool:
    """Pairs a constant with an equal one of the source, and returns whether there was one."""
    free = self._free_like(in_file)
    for in_source in free:
      is_equal = uses.difference(in_file.constant, in_source.constant.values) is None
      if is_equal and self._keeps_order(in_file, in_source):
        free.remove(in_source)
        self._pairs[self.place(in_file)].append(_EqualConstants(in_file, in_source))
        return True
    return False

  @functools.cached_property
  def _file_order(self) -> Ancestry:
    return Ancestry(self._file_places)

  @functools.cached_property
  def _source_order(self) -> Ancestry:
    return Ancestry(self._source_places)

  def _keeps_order(self, in_file: UsedConstant, in_source: UsedConstant) -> bool:
    """Whether pairing these two agrees with the order of the pairs made so far at their place.

    It does not if the file uses its constant after a paired one, and the source before: `(x + 1) *
    2` is not `x * 2 + 1`. The first values of variables have no order.
    """
    if in_file.use == Use.FIRST_VALUE:
      return True
    for pair in self._pairs[self.place(in_file)]:
      is_later_in_file = self._file_order.leads_to(pair.in_file.op, in_file.op)
      if is_later_in_file and self._source_order.leads_to(in_source.op, pair.in_source.op):
        return False
    return True

  def _take_nearest(self, in_file: UsedConstant) -> Unmatched:
    """Pairs a constant that has no equal with the likeliest free one of the same place and use.

    The result's `instead` is None if there is none.
    """
    free = self._free_like(in_file)
    candidates = free
    if in_file.is_neutral:
      if in_file.use == Use.OTHER:  # A converter adds such zeros of its own.
        return Unmatched(in_file)
      # A neutral constant, such as a factor of 1, is no evidence against one that the converter may
      # have left out.
      candidates = [each for each in free if not self._may_be_gone(each)]
    if not candidates:
      return Unmatched(in_file)

    def unlikeness(candidate: UsedConstant) -> tuple[bool, bool]:
      has_other_size = candidate.constant.values.size != in_file.constant.values.size
      return has_other_size, self._may_be_gone(candidate)

    in_source = min(candidates, key=unlikeness)
    free.remove(in_source)
    difference = uses.difference(in_file.constant, in_source.constant.values)
    if not difference:  # They are equal, so only their order kept `_take_equal` from pairing them.
      return Unmatched(in_file, in_source, OpUnlike(Unlikeness.CONSTANT_IN_ANOTHER_ORDER))
    is_reordered = not self._keeps_order(in_file, in_source)
    return Unmatched(in_file, in_source, difference, may_be_rewritten=is_reordered)

  def _built_in(self, in_source: UsedConstant) -> list[_BuiltInConstant]:
    """Returns the ops of the file, after the same layers, that have such a constant built in."""
    layers = self.place(in_source).layers_before
    found = []
    for step, place in self._file_places.items():
      if place.layers_before == layers:
        value = in_source.built_in_as(step.type)
        if value is not None:
          found.append(_BuiltInConstant(step, value))
    return found

  def _may_be_gone(self, in_source: UsedConstant) -> bool:
    """Whether a converter may have left one of the source's constants out."""
    return in_source.is_neutral or bool(self._built_in(in_source))

  def _missing_among(self, left_over: Iterable[UsedConstant]) -> list[UsedConstant]:
    """Returns those of the source's that the file should have had."""
    missing = []
    spent = set()  # A constant that is built into an op stands for one of the source's only.
    for in_source in left_over:
      if self._may_lack_a_partner(in_source):
        continue
      unspent = [each for each in self._built_in(in_source) if each not in spent]
      if unspent:
        spent.add(unspent[0])
      else:
        missing.append(in_source)
    return missing
