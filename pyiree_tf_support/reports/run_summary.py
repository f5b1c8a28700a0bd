"""What a run says of a comparison besides its failure message."""

from pyiree_tf_support.reports import text
from pyiree_tf_support.reports.report import Report, format_metrics, format_timings, has_timings


def labels_of(report: Report) -> list[tuple[str, str]]:
  """Returns each target's id, and how its outcome is counted in the run's summary."""
  return [(outcome.backend_id, text.summary_label(outcome)) for outcome in report.values()]


def text_of_a_pass(report: Report) -> list[str]:
  """Returns what to print after a comparison: a pass's metrics and warnings, and any timings.

  A failure gets only the timings, since its own message has the rest.
  """
  messages = _remarks_on_a_pass(report) if report else []
  if has_timings(report):
    messages.append(f"Times of {report.test}:\n{format_timings(report)}")
  return messages


def _remarks_on_a_pass(report: Report) -> list[str]:
  messages = []
  metrics = format_metrics(report)
  if metrics:
    messages.append("\n".join([f"{report.test}:", *metrics]))
  messages += [f"Warning in {report.test}: {warning}" for warning in report.warnings]
  for name, outcome in report.items():
    if outcome.accepted:
      messages.append(f"{report.test}: {name} {text.status_line(outcome)}")
    elif outcome.changes:
      messages.append(f"{report.test}: {text.explanation(outcome)}")
  detoured = [name for name, outcome in report.items() if text.matched_by_detour(outcome)]
  if detoured:
    messages.append(
      f"{report.test}: on {', '.join(detoured)}, {text.DETOURED} Try --static_shapes."
    )
  return messages
