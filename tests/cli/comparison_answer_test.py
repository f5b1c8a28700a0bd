"""`check`, `replay` and `compare` give the answer first, and stay short."""

import sys

import numpy as np

from pyiree_tf_support.diagnosis.reproducers.reproducer_facts import ReproducerOffer
from pyiree_tf_support.diagnosis.result import Diagnosis, PassingTolerance, Verdict
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.reports.words import comparison_answer
from pyiree_tf_support.support.errors import Stage, Status

WORDY = "many words " * 60
TRACE = "out/Power/{}/traces/check"


def lines_within(text, most):
  """Returns the lines. One that is a path alone is never broken, and so may be longer."""
  lines = text.splitlines()
  assert len(lines) <= most, text
  assert all(len(line) <= 100 or line.lstrip().startswith("/") for line in lines), text
  return lines


def report_of(*outcomes, **fields):
  by_id = {outcome.backend_id: outcome for outcome in outcomes}
  return Report("t", "Net", "check", Outcome("tf_ref", Status.MATCH), by_id, **fields)


def text_of(report, notes=(), colour=False):
  return comparison_answer.text_of(report, notes, colour, names_artifacts=True)


def test_a_failure_and_the_passes_of_its_traces(cli):
  np.savez("in.npz", base=[-2.0, -2.0, 0.0], exponent=[3.0, 2.0, 0.0])
  targets = "--target_backends=iree_llvmcpu,tflite"
  ran = cli("check", "models.py:Power", "--input=in.npz", targets, "--artifacts_dir=out")
  lines = lines_within(ran.out, 23)
  assert lines[:4] == [
    "Power fails on iree_llvmcpu.",
    "  iree_llvmcpu: wrong results, from Pow",
    "  tflite: passes",
    "Why:",
  ]
  why, _, advice = ran.out.partition("What to do:")
  assert "nan, expected -16.0" in why and "models.py:11" in why and "reproducer/run.sh" in advice
  assert ran.err == "loading the models\n" and "\x1b" not in ran.out

  reference = TRACE.format("tf_ref")
  ran = cli("compare", reference, TRACE.format("iree_llvmcpu"))
  assert ran.code == 1 and lines_within(ran.out + ran.err, 24)[0] == "Power fails on iree_llvmcpu."
  ran = cli("compare", reference, TRACE.format("tflite"))
  assert ran.out + ran.err == "Power passes on tflite. Compared 6 values with tf.\n"

  elsewhere = ("--program=out/Power/tflite/model.tflite", "--python", sys.executable)
  for words in (["replay", reference], ["check", "models.py:Power", "--input=in.npz"]):
    ran = cli(*words, *elsewhere)
    lines = lines_within(ran.out + ran.err.replace("loading the models\n", ""), 8)
    assert lines[0].startswith("Power passes on model.tflite.")
    assert lines[1].startswith("It ran on cpu (ai-edge-litert ") and "host " in ran.out
  assert "It ran on" not in cli("replay", reference, elsewhere[0]).out


def test_a_pass_keeps_its_warnings_and_counts_what_it_leaves_out():
  outcomes = [Outcome(f"backend_{n}", Status.MATCH, notes=[WORDY]) for n in range(20)]
  report = report_of(*outcomes, warnings=[f"All is zero. {WORDY}"], artifacts_dir="/a" * 60)
  lines = lines_within(text_of(report, ["Not checked: b."]), 7)
  assert lines[2].startswith("Warning: All is zero.") and lines[3] == "Note: Not checked: b."
  assert lines[-1] == "--verbose has 18 more warnings and notes."


def test_many_failures_fit_a_screen_with_rounding_last():
  def failure(number, verdict, *facts):
    diagnosis = Diagnosis(verdict, op_type="Add", op_name=f"add_{number}", facts=(WORDY, *facts))
    details = [f"backend_{number} disagrees", WORDY, WORDY]
    return Outcome(f"backend_{number}", Status.MISMATCH, details=details, diagnosis=diagnosis)

  offer = ReproducerOffer("/long" * 30 + "/run.sh", needs_tensorflow=False)
  faults = [failure(number, Verdict.FAULT, offer) for number in range(1, 9)]
  rounding = failure(0, Verdict.ROUNDING, PassingTolerance(0.01))
  report = report_of(rounding, *faults, warnings=[WORDY] * 5, artifacts_dir="/a" * 60)
  lines = lines_within(text_of(report, [f"{n} {WORDY}" for n in range(5)]), 23)
  assert lines[1] == "  backend_1: wrong results, from Add" and "  and 4 more failures" in lines
  assert {"  backend_1 disagrees", f"    {offer.script}"} <= set(lines)
  assert "rtol=0.01" in text_of(report_of(rounding)).partition("What to do:")[2]


def test_what_proves_nothing_is_no_pass_and_blames_no_backend():
  unjudged = Outcome("tflite", Status.INCONCLUSIVE, summary="the reference failed")
  report = report_of(unjudged)
  report.reference = Outcome("tf_ref", Status.ERROR, Stage.RUN, details=["It raised", "Oh"])
  assert text_of(report).startswith("Net is inconclusive since the reference, tf, fails.")
  assert "It raised" in text_of(report)
  empty = text_of(report_of(Outcome("tflite", Status.MATCH), problems=["No values."]))
  assert empty.startswith("Net is inconclusive since nothing was compared.")
  assert "No values." in empty and "passes" not in empty


def test_only_the_answer_has_colour_and_a_name_cannot_bring_its_own():
  report = report_of(Outcome("a\x1b[2J", Status.MATCH), warnings=["Weak."])
  assert text_of(report, colour=True) == "\x1b[1;33mNet passes on a\\x1b[2J.\x1b[0m\nWarning: Weak."


def test_the_times_of_many_calls_take_one_line():
  def timings(seconds, calls):
    return [{"index": index, "median": seconds} for index in range(calls)]

  report = report_of(
    Outcome("tflite", Status.MATCH, timings=timings(0.001, 20)),
    Outcome("xla", Status.MATCH, timings=timings(0.001, 5)),
  )
  report.reference.timings = timings(0.002, 20)
  _, times = lines_within(text_of(report), 2)
  assert times.startswith("Time for 20 calls: tf 40.000 ms, tflite 20.000 ms, xla 5.000 ms for 5.")
