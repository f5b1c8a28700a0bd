import subprocess
import sys

import pytest

from pyiree_tf_support.reports import check_facts, comparison_facts
from pyiree_tf_support.reports.words import sentences
from pyiree_tf_support.reports.words.table import words_for
from pyiree_tf_support.support.facts import Fact


@pytest.mark.parametrize("module", [check_facts, comparison_facts])
def test_each_kind_of_fact_has_words(module):
  sentences.load_other_words()
  classes = [each for each in vars(module).values() if isinstance(each, type)]
  kinds = {each for each in classes if issubclass(each, Fact)} - {Fact}
  assert kinds and kinds <= set(words_for.registry)


@pytest.mark.parametrize("hindrance", comparison_facts.Hindrance)
def test_each_hindrance_has_words(hindrance):
  assert sentences.sentence(comparison_facts.ComparisonPrevented(hindrance))


def test_a_kind_with_no_words_is_an_error():
  class Unsaid(Fact):
    pass

  with pytest.raises(TypeError, match="Unsaid has no words"):
    sentences.sentence(Unsaid())


def test_no_kind_could_get_the_words_of_another_before_its_own_are_loaded():
  sentences.load_other_words()
  kinds = set(words_for.registry) - {object, Fact}
  assert [kind for kind in kinds if not issubclass(kind, Fact)] == []
  assert [kind for kind in kinds if kinds.intersection(kind.__mro__[1:])] == []


@pytest.mark.parametrize(
  "said", ["sentences.sentence(fact)", "sentences.explained(diagnosis).reason"]
)
def test_words_that_load_late_are_right_the_first_time(said):
  code = f"""
from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import NoReproducer
from pyiree_tf_support.diagnosis.result import Because, Diagnosis
from pyiree_tf_support.reports.words import sentences

fact = NoReproducer("it was too large")
diagnosis = Diagnosis(facts=(Because(fact),))
first = {said}
sentences.load_other_words()
assert first == {said} and "too large" in first
"""
  subprocess.run([sys.executable, "-c", code], check=True)
