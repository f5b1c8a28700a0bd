"""The figures of a validation as a table, with a row for each output of each target."""

from collections.abc import Iterable

from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.reports.outcome import Outcome
from pyiree_tf_support.values import metrics, task_metrics

_HEADINGS = {"top1_agreement": "top-1 agreement", "agreement": "agreement", "snr_db": "SNR"}
# A task's metrics and the user's own go between these. The first column has the backend's id.
_FIRST_COLUMNS = ("", "output", "top-1 agreement", "agreement", "accuracy", "SNR")
_DROP = "drop (95% interval)"
_LAST_COLUMNS = (_DROP, "worst sample", "size", "latency")
_ROUNDS_TO_ALL = 0.9995  # From this share on, one decimal would show 100.0%.


def formatted(metric: str, value: float, precise: bool = False) -> str:
  """Returns a metric with its unit. With `precise`, a near miss does not look like the limit."""
  if metric in metrics.SHARES:
    is_nearly_all = _ROUNDS_TO_ALL <= value < 1
    return f"{100 * value:.6g}%" if precise or is_nearly_all else f"{value:.1%}"
  if metric == "size_bytes":
    return f"{value:,.0f} bytes"
  if metric in ("snr_db", "worst_channel_snr_db"):
    return f"{value:.6g} dB" if precise else f"{value:z.1f} dB"
  return f"{value:.6g}" if precise else f"{value:.3g}"


def word_for(reference_kind: str | None) -> str:
  return "source" if reference_kind in (None, ReferenceKind.MODEL) else "reference"


def rows(outcomes: Iterable[Outcome], reference_kind: str | None = None) -> list[list[str]]:
  """Returns the headings and then the rows, less the columns that no row fills."""
  reference = word_for(reference_kind)
  found = [_cells(outcome, output, reference) for outcome in outcomes for output in outcome.metrics]
  if not found:
    return []
  filled = dict.fromkeys(heading for cells in found for heading in cells)
  users_headings = [heading for heading in filled if heading not in _FIRST_COLUMNS + _LAST_COLUMNS]
  headings = [
    heading for heading in (*_FIRST_COLUMNS, *users_headings, *_LAST_COLUMNS) if heading in filled
  ]
  table = [headings]
  for cells in found:
    table.append([cells.get(heading, "") for heading in headings])
  return table


def _cells(outcome: Outcome, output: str, reference: str) -> dict[str, str]:
  """Returns the row of one output of one target, by the headings of its columns."""
  values = outcome.metrics[output]
  cells = {"": outcome.backend_id, "output": output}
  task = outcome.tasks.get(output, {})
  forms = [form for name in task.get("metrics", ()) for form in task_metrics.forms_of(name)]
  for name, value in values.items():
    if name in _HEADINGS:
      cells[_HEADINGS[name]] = formatted(name, value)
    elif name not in metrics.NAMES and name not in forms:  # It is the user's own.
      cells[name] = formatted(name, value)
  cells |= _score_cells(outcome, output, reference)
  sample = outcome.worst_samples.get(output)
  if sample:
    has_an_error = "max_error" in values and not task.get("ranks_samples")
    error = f", off by {values['max_error']:.2g}" if has_an_error else ""
    cells["worst sample"] = sample + error
  if outcome.file_bytes:
    cells["size"] = file_size(outcome.file_bytes)
  if outcome.timings:
    cells["latency"] = milliseconds(outcome.timings[0]["median"])
  return cells


def _score_cells(outcome: Outcome, output: str, reference: str) -> dict[str, str]:
  """Returns the accuracy or a task's metrics, each beside the reference's, and the first's drop."""
  values = outcome.metrics[output]
  names = outcome.tasks.get(output, {}).get("metrics", ["accuracy"])
  cells = {}
  for name in (each for each in names if each in values):
    cells[name] = _score(name, values[name])
    if task_metrics.reference_of(name) in values:
      cells[name] += f" ({reference} {_score(name, values[task_metrics.reference_of(name)])})"
    drop = task_metrics.drop_of(name)
    interval = outcome.intervals.get(output, {}).get(drop)
    if _DROP not in cells and interval and None not in interval.values():
      low, high = _score(name, interval["low"]), _score(name, interval["high"])
      which = "" if name == "accuracy" else f"{name} "
      cells[_DROP] = f"{which}{_score(name, values[drop])} ({low} to {high})"
  return cells


def _score(metric: str, value: float) -> str:
  return f"{value:z.1%}" if metric == "accuracy" else formatted(metric, value)


def file_size(size: int) -> str:
  return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"


def milliseconds(seconds: float) -> str:
  return f"{seconds * 1e3:.3f} ms"
