"""Reports as versioned JSON. `docs/command-line.md` describes the format."""

import dataclasses
import enum
import json
import math
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pyiree_tf_support.diagnosis.result import BackendPart, Diagnosis, Scope, Verdict, Weights
from pyiree_tf_support.reports.answer import Answer, Severity
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.report import Report
from pyiree_tf_support.support import folders
from pyiree_tf_support.support.errors import Stage, Status

FORMAT_VERSION = 1
SUFFIX = ".result.json"

# The fields of a diagnosis that hold one member of an enum.
_ENUM_FIELDS: dict[str, type[enum.StrEnum]] = {
  "verdict": Verdict,
  "weights": Weights,
  "scope": Scope,
  "at_fault": BackendPart,
}

_Stored = TypeVar("_Stored", Report, Outcome, Diagnosis, Answer)


class ResultFormatError(ValueError):
  """A stored result is damaged, or from a newer release."""


def to_json(report: Report) -> dict[str, Any]:
  """Returns a report as JSON values, stamped with the time."""
  fields = _without_infinities(dataclasses.asdict(report, dict_factory=_stored_fields))
  return {"format_version": FORMAT_VERSION, "passed": bool(report), "time": time.time(), **fields}


def _stored_fields(items: Iterable[tuple[str, Any]]) -> dict[str, Any]:
  """Returns a dataclass's fields but its facts. The lines that say those are stored."""
  return {name: value for name, value in items if name != "facts"}


def _without_infinities(value: Any) -> Any:
  """Returns a nested value with each infinity or NaN as text, since JSON has neither."""
  if isinstance(value, dict):
    return {name: _without_infinities(each) for name, each in value.items()}
  if isinstance(value, list):
    return [_without_infinities(each) for each in value]
  if isinstance(value, tuple):
    return tuple(_without_infinities(each) for each in value)
  if isinstance(value, float) and not math.isfinite(value):
    return str(value)
  return value


def save(report: Report, path: str | os.PathLike[str]) -> None:
  folders.write_text(path, json.dumps(to_json(report), indent=1))


def load(path: str | os.PathLike[str]) -> Report:
  report, _ = parse(Path(path).read_bytes(), path)
  return report


def parse(content: bytes, path: str | os.PathLike[str]) -> tuple[Report, float]:
  """Returns a stored report, and when it was stored. `path` is for messages."""
  try:
    fields = json.loads(content)
    if fields["format_version"] > FORMAT_VERSION:
      raise ResultFormatError(
        f"{path} has format version {fields['format_version']}, which is newer than the "
        f"{FORMAT_VERSION} that this release reads. Upgrade pyiree_tf_support."
      )
    fields["reference"] = _outcome(fields["reference"])
    fields["outcomes"] = {name: _outcome(item) for name, item in fields["outcomes"].items()}
    return _construct(Report, fields), float(fields["time"])
  except ResultFormatError:
    raise
  except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
    raise ResultFormatError(f"{path} is damaged ({error!r}). Run its test again.") from error


def _outcome(fields: dict[str, Any]) -> Outcome:
  outcome = _construct(Outcome, fields)
  outcome.status = Status(fields["status"])
  outcome.stage = Stage(fields["stage"]) if fields["stage"] else None
  if "stock_tools_refused" not in fields:  # An earlier release stored only the failure's text.
    outcome.stock_tools_refused = (outcome.detour or "").startswith(Status.UNSUPPORTED)
  outcome.methods = {name: _outcome(item) for name, item in fields.get("methods", {}).items()}
  steps = [step for series in outcome.steps.values() for step in series]
  for values in [*outcome.metrics.values(), *steps]:
    for name, value in values.items():
      if isinstance(value, str):  # It is not finite.
        values[name] = float(value)
  if fields["diagnosis"]:
    outcome.diagnosis = _diagnosis(fields["diagnosis"])
  if stored := fields.get("answer"):
    severity = _member_or_text(Severity, stored["severity"])
    outcome.answer = _construct(Answer, {**stored, "severity": severity})
  return outcome


def _diagnosis(stored: dict[str, Any]) -> Diagnosis:
  fields: dict[str, Any] = {}
  for name, value in stored.items():
    if name in _ENUM_FIELDS:
      fields[name] = _member_or_text(_ENUM_FIELDS[name], value)
    elif name == "causes":
      fields[name] = tuple(_member_or_text(Verdict, cause) for cause in value)
    elif name in ("reference_error", "target_error", "tolerance") and value is not None:
      fields[name] = float(value)  # It is text if it is not finite.
    elif isinstance(value, list):
      fields[name] = tuple(value)
    else:
      fields[name] = value
  return _construct(Diagnosis, fields)


def _member_or_text(kind: type[enum.StrEnum], stored: str | None) -> str | None:
  """Returns the enum's member for a stored word, or the word itself if there is none.

  So a result still opens if another release has stored a word that this one does not know.
  """
  for member in kind:
    if member == stored:
      return member
  return stored


def _construct(cls: type[_Stored], fields: dict[str, Any]) -> _Stored:
  """Makes a dataclass from stored fields, passing over those that a later release has added."""
  known = [field.name for field in dataclasses.fields(cls)]
  return cls(**{name: fields[name] for name in known if name in fields})
