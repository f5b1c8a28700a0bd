"""Explaining a failure."""

from pyiree_tf_support.diagnosis.case import Case
from pyiree_tf_support.diagnosis.result import Diagnosis


def diagnose(case: Case) -> Diagnosis:
  return Diagnosis(reason="there is no method for this failure")
