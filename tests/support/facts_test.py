"""A fact is a frozen dataclass, with or without the decorator."""

import dataclasses
import pickle
import subprocess
import sys

import pytest

from pyiree_tf_support.support.facts import Fact


class Clipped(Fact):
  name: str
  count: int = 1


def test_a_fact_is_a_frozen_dataclass():
  fact = Clipped("x")
  assert {fact, Clipped("x", count=1)} == {fact} and fact != Clipped("y")
  assert repr(dataclasses.replace(fact, count=2)) == "Clipped(name='x', count=2)"
  with pytest.raises(dataclasses.FrozenInstanceError):
    fact.count = 2


def test_a_subclass_has_the_fields_of_a_base_that_was_never_used():
  class Base(Fact):
    name: str

  @dataclasses.dataclass(frozen=True)
  class Decorated(Base):
    count: int

  class Plain(Decorated):
    share: float

  assert dataclasses.astuple(Plain("x", 2, 0.5)) == ("x", 2, 0.5)


def test_a_kind_that_first_arrives_in_a_pickle_is_whole():
  code = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
  ran = subprocess.run(
    [sys.executable, "-c", code], input=pickle.dumps(Clipped("x")), capture_output=True
  )
  assert ran.stdout == b"Clipped(name='x', count=1)\n"
