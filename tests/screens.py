"""The limits that the summary of every validation keeps to."""

import re

from pyiree_tf_support.support import terminal

OUR_OWN_TERMS = re.compile(r"mismatch|different_model|the floor|floors|[Ll]ine [1-5] of the pass")


def check_screen(text, passes, files=1):
  lines = text.splitlines()
  assert max(map(terminal.width, lines)) <= 100, text
  assert terminal.harmless(text, keep="\n") == text
  if files <= 1:
    assert len(lines) <= (8 if passes else 24), text


def check_report(report):
  text = report.summary()
  check_screen(text, bool(report), len(report))
  for outcome in report.values():
    answer = outcome.answer
    assert answer.headline.startswith(f"{outcome.backend_id} {answer.verb}")
    if outcome.status in ("match", "mismatch") and not any(
      each.known_failure for each in report.values()
    ):
      assert not OUR_OWN_TERMS.search(text), text
    if outcome.status == "match" and outcome.diagnosis:
      assert not any("It would pass" in line for line in outcome.diagnosis.lines)
    if len(report) == 1:
      said = " ".join(text.split())
      named = answer.shortfalls if len(answer.shortfalls) > 1 and not report else []
      for label in named:
        reason = " ".join(answer.reason_for.get(label, answer.cause).split())
        assert label in said or reason in said, text
  is_told_as_a_pass = re.match(r"(All \d+|Both) pass|.* passes: ", text) and not re.match(
    r"\d+ of ", text
  )
  assert report or not is_told_as_a_pass, text
