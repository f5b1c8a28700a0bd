"""The answer of a validation for one file on one runtime, in its user's words."""

import dataclasses
import enum
from typing import Protocol

from pyiree_tf_support.diagnosis.result import Diagnosis, Verdict
from pyiree_tf_support.support.errors import Status


class Severity(enum.StrEnum):
  """How much an answer needs its reader's attention. The later here is the graver."""

  PASS = "pass"
  CAUTION = "caution"  # It passes, with advice or a warning.
  INCONCLUSIVE = "inconclusive"
  FAIL = "fail"  # It loses too much.
  BROKEN = "broken"  # A wrong model, a faulty kernel, an overflow, a crash, or it does not load.


@dataclasses.dataclass(frozen=True)
class Answer:
  """What became of a file, why, and what to do. `words/answers.py` makes one from the facts.

  Attributes:
    label: A few plain words for a table's cell, such as `wrong weights`.
    headline: One sentence, which begins with the file's name.
    why, advice: Sentences, the weightiest first.
    code: The converter code that the first of `advice` speaks of.
    verb, cause: The headline after the name, as in `fails` and `it does not load`.
    shortfalls: A label for each way in which it falls short of the pass rule.
    reason_for: By such a label, the sentence of `why` that has its figures.
    warnings: In brief, each warning that bears on this file.
    notes: Those of the notes that are worth a place beside the answer.
  """

  label: str
  severity: Severity
  headline: str
  why: list[str] = dataclasses.field(default_factory=list)
  advice: list[str] = dataclasses.field(default_factory=list)
  code: str | None = None
  verb: str = ""
  cause: str = ""
  shortfalls: list[str] = dataclasses.field(default_factory=list)
  warnings: list[str] = dataclasses.field(default_factory=list)
  notes: list[str] = dataclasses.field(default_factory=list)
  reason_for: dict[str, str] = dataclasses.field(default_factory=dict)


# The label of a failure that one of these verdicts explains.
VERDICT_LABELS: dict[str, str] = {
  Verdict.FAULT: "wrong results",
  Verdict.DIFFERENT_MODEL: "not this model",
  Verdict.OVERFLOW: "overflows in float16",
  Verdict.UNDERFLOW: "underflows in float16",
}
# The label and the severity that go with a status, where nothing more is known.
BY_STATUS = {
  Status.MATCH: ("passes", Severity.PASS),
  Status.MISMATCH: ("too much loss", Severity.FAIL),
  Status.UNSUPPORTED: ("not supported", Severity.BROKEN),
  Status.ERROR: ("does not run", Severity.BROKEN),
  Status.CRASH: ("crashes", Severity.BROKEN),
  Status.TIMEOUT: ("times out", Severity.BROKEN),
  Status.SKIPPED: ("skipped", Severity.INCONCLUSIVE),
  Status.INCONCLUSIVE: ("inconclusive", Severity.INCONCLUSIVE),
}
_VERBS = {
  Status.MATCH: "passes",
  Status.INCONCLUSIVE: "is inconclusive",
  Status.SKIPPED: "was skipped",
}


class Answered(Protocol):
  """The fields of an `Outcome` that an answer is read from. An outcome holds its answer."""

  backend_id: str
  status: Status
  summary: str
  diagnosis: Diagnosis | None
  answer: Answer | None


def verb_for(status: Status) -> str:
  """Returns the words that follow a file's name."""
  return _VERBS.get(status, "fails")


def headline(name: str, verb: str, cause: str) -> str:
  return f"{name} {verb}: {with_full_stop(cause)}" if cause else f"{name} {verb}."


def with_full_stop(text: str) -> str:
  return text if text.endswith((".", "?", "!", ":")) else f"{text}."


def answer_of(outcome: Answered) -> Answer:
  """Returns an outcome's answer. An earlier release stored none, so its summary then stands in."""
  if outcome.answer:
    return outcome.answer
  label, severity = BY_STATUS[outcome.status]
  verdict = outcome.diagnosis.verdict if outcome.diagnosis else None
  if outcome.status == Status.MISMATCH and verdict in VERDICT_LABELS:
    label, severity = VERDICT_LABELS[verdict], Severity.BROKEN
  elif outcome.status == Status.MATCH and verdict in (Verdict.CALIBRATION, Verdict.UNDETERMINED):
    severity = Severity.CAUTION
  verb = verb_for(outcome.status)
  said = headline(outcome.backend_id, verb, outcome.summary)
  return Answer(label, severity, said, verb=verb, cause=outcome.summary)
