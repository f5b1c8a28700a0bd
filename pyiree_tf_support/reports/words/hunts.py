"""What a hunt or a bisection notes beside its result: the kinds of fact, and their words.

The kinds are defined here because `hunting/`, which finds them, is a later layer than this one.
"""

from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text


class BackendRanNoProgram(Fact):
  """A backend has refused all that a hunt gave it."""

  backend_id: str


class UndeterminedPrograms(Fact):
  """Programs differ, and are shown neither to be bugs nor to be harmless."""

  count: int


class ConverterNotBisected(Fact):
  """No good release was found for a file whose converter is no part of those releases."""


@words_for.register
def _ran_no_program(fact: BackendRanNoProgram) -> list[str]:
  return [f"{fact.backend_id} has run no program, so nothing was compared there."]


@words_for.register
def _undetermined(fact: UndeterminedPrograms) -> list[str]:
  return [
    f"In {text.count(fact.count, 'program')} more, a difference is neither shown to be a bug nor "
    "explained. The findings list their tests as undetermined."
  ]


@words_for.register
def _converter_not_bisected(fact: ConverterNotBisected) -> list[str]:
  return [
    "Each release ran the same converted file. If the converter is at fault, that comes with "
    "TensorFlow: try another with PYTHON=/its/python ./run.sh"
  ]
