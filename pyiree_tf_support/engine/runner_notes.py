"""What a runner noted about its calls, as it goes into a report: routes, notes and warnings."""

from collections.abc import Iterable, Sequence

from pyiree_tf_support.backends.core.notes import StockToolsRefused
from pyiree_tf_support.backends.core.programs import Program
from pyiree_tf_support.reports.comparison_facts import CallInputsClipped
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.reports.words.sentences import sentence
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.traces.recording import CallRecord


def add_route_and_notes(outcome: Outcome, records: Sequence[CallRecord]) -> None:
  """Says in the outcome how these calls reached the backend, and adds each of their notes once."""
  record = _record_with_route(records)
  if record:
    outcome.route = record.route
    add_detour(outcome, record.detour)
  notes = [sentence(note) for each in records for note in each.notes]
  outcome.notes += dict.fromkeys(notes)


def add_detour(outcome: Outcome, detour: Fact | None) -> None:
  """Says in the outcome why its route was not the first, if it was not."""
  outcome.detour = sentence(detour) if detour else None
  outcome.stock_tools_refused = isinstance(detour, StockToolsRefused)


def _record_with_route(records: Sequence[CallRecord]) -> CallRecord | None:
  """Returns the record whose route to report, or None if no call has a route.

  That is the first to take the XLA route, which is the last resort, or else the first of all.
  """
  routed = [record for record in records if record.route]
  for record in routed:
    if record.route == "xla":
      return record
  return routed[0] if routed else None


def programs_of(records: Iterable[CallRecord]) -> list[Program]:
  """Returns each program that one of these calls went to."""
  return list(dict.fromkeys(record.program for record in records if record.program))


def warnings_of(records: Sequence[CallRecord]) -> list[Statement]:
  return [warning for record in records for warning in record.warnings]


def clipping_of(records: Sequence[CallRecord]) -> CallInputsClipped | None:
  """Returns how many input values lay outside a quantised input's range, if any did."""
  masks = [is_outside for record in records for is_outside in record.clipped]
  clipped = sum(int(mask.sum()) for mask in masks)
  if not clipped:
    return None
  return CallInputsClipped(clipped, total=sum(mask.size for mask in masks))
