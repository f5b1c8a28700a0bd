"""The reason of a diagnosis that joins a file's weights with its worst samples."""

from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.result import Because, Diagnosis, Verdict, Weights
from pyiree_tf_support.engine.pass_rule import identity
from pyiree_tf_support.engine.pass_rule.grounds import Grounds
from pyiree_tf_support.engine.validation import outcomes
from pyiree_tf_support.reports.words.sentences import explained, lines_of, sentence

DOUBT = Hindered(Obstacle.NO_OP_TO_BLAME)
FACTS = ("On the weights.", Because(DOUBT))
UNCONFIRMED = Diagnosis(facts=FACTS, weights=Weights.UNCONFIRMED)
DIFFERENT = Diagnosis(Verdict.DIFFERENT_MODEL, facts=FACTS, weights=Weights.DIFFERENT)


def test_the_warning_on_unexamined_kernels_has_the_weights_reason():
  diagnosis = identity.joined(UNCONFIRMED, examined=None)
  grounds = Grounds({}, {}, (), Weights.CONFIRMED, diagnosis=diagnosis)
  assert lines_of(outcomes.caveats("tflite", grounds)) == [
    f"tflite has kernels that were not examined: {sentence(DOUBT)}."
  ]


def test_the_weights_add_their_lines_to_another_finding_and_leave_its_reason():
  fault = Diagnosis(Verdict.FAULT, layers=({},))
  for compared, examined in ((DIFFERENT, fault), (UNCONFIRMED, Diagnosis(Verdict.CALIBRATION))):
    found = explained(identity.joined(compared, examined))
    assert found.verdict == examined.verdict
    assert (found.reason, found.lines) == (None, ("On the weights.",))
