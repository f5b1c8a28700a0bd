"""The panels that are read: text, token ids, numbers and classes."""

import itertools
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import numpy.typing as npt

from pyiree_tf_support.reports.samples.panels import (
  ListPanel,
  NamedValue,
  Panel,
  PanelRole,
  TextPanel,
  TextRun,
)
from pyiree_tf_support.values import dtypes, elements
from pyiree_tf_support.values.tolerance import BY_DTYPE

# The characters of a text that are shown, which is about a paragraph.
MAX_CHARACTERS = 600
# The ids or values that are shown in a row. They take about as much room.
MAX_ITEMS = 128
# This share of what is shown comes before the first difference, to lead up to it.
_LEAD_IN = 0.25
# The rows of a list of numbers, which then is no taller than a picture.
_MAX_NUMBERS = 10
# The best classes of each side, as in top-5 accuracy.
_TOP_CLASSES = 5
# The digits of a number. More would be needed only to see float32's rounding.
_DIGITS = 5

Sides = Mapping[PanelRole, np.ndarray]


def number(value: npt.ArrayLike) -> str:
  scalar = np.asarray(value)
  return f"{scalar.item():.{_DIGITS}g}" if dtypes.is_inexact(scalar.dtype) else str(scalar.item())


def truth_of(sides: Sides) -> np.ndarray | None:
  """Returns what the file is held to: the reference's answer, or else the label."""
  return sides.get(PanelRole.REFERENCE, sides.get(PanelRole.LABEL))


def text_panels(sides: Sides) -> list[Panel]:
  """Shows strings, one to a line. All that follows the first difference is marked."""
  characters = {}
  for role, strings in sides.items():
    whole = b"\n".join(dtypes.as_bytes(strings).ravel()).decode(errors="replace")
    characters[role] = np.array(list(whole), object)
  marks = np.logical_or.accumulate(_unequal(characters))
  return _marked(characters, marks, MAX_CHARACTERS, str)


def item_panels(sides: Sides) -> list[Panel]:
  """Shows ids or values in a row. Each that differs is marked."""
  items = {role: array.ravel() for role, array in sides.items()}
  marks = _unequal(items)
  if PanelRole.LABEL in items and PanelRole.REFERENCE not in items:
    labels = items[PanelRole.LABEL]
    marks[: len(labels)] &= labels >= 0  # A negative id leaves its position out.
  return _marked(items, marks, MAX_ITEMS, lambda item: f"{number(item)} ")


def _unequal(items: Sides) -> np.ndarray:
  """Says for each position whether the file differs from the truth there, or only one has it."""
  marks = np.zeros(max(len(each) for each in items.values()), bool)
  truth, actual = truth_of(items), items.get(PanelRole.FILE)
  if truth is not None and actual is not None:
    shorter, longer = sorted([len(truth), len(actual)])
    marks[:shorter] = truth[:shorter] != actual[:shorter]
    marks[shorter:longer] = True
  return marks


def _marked(
  items: Sides, marks: np.ndarray, most: int, as_text: Callable[[np.generic], str]
) -> list[Panel]:
  """Shows the same `most` positions of each side, from a little before the first mark."""
  first = int(marks.argmax()) if marks.any() else 0
  start = max(0, min(first - int(_LEAD_IN * most), len(marks) - most))
  panels: list[Panel] = []
  for role, own in items.items():
    shown = own[start : start + most]
    pairs = zip(marks[start : start + most].tolist(), shown, strict=False)
    runs = [
      TextRun("".join(as_text(item) for _, item in run), is_marked)
      for is_marked, run in itertools.groupby(pairs, lambda pair: pair[0])
    ]
    before = min(start, len(own))
    panels.append(TextPanel(role, runs, before=before, after=len(own) - before - len(shown)))
  return panels


def number_panels(sides: Sides) -> list[Panel]:
  """Shows answers of one shape by index: all their values, or those that are furthest off."""
  actual = sides[PanelRole.FILE]
  truth = truth_of(sides)
  errors = np.zeros(actual.size)
  is_wrong = np.zeros(actual.size, bool)
  if truth is not None:
    right, given = truth.ravel(), actual.ravel()
    tolerance = (0.0, 0.0)
    if dtypes.is_inexact(given.dtype):
      tolerance = BY_DTYPE.resolve(given.dtype)
      right, given = dtypes.widen(right), dtypes.widen(given)
    errors = elements.excess(right, given, 0, 0)
    is_wrong = elements.excess(right, given, *tolerance) > 0
  furthest = np.argsort(-errors, kind="stable")[:_MAX_NUMBERS]
  panels: list[Panel] = []
  for role, array in sides.items():
    rows = []
    for place in sorted(furthest):
      index = np.unravel_index(place, actual.shape)
      name = str([int(each) for each in index]) if index else ""
      is_marked = role == PanelRole.FILE and place == furthest[0] and is_wrong[place]
      rows.append(NamedValue(name, number(array[index]), bool(is_marked)))
    panels.append(ListPanel(role, rows, count=actual.size, kind="numbers"))
  return panels


def class_name(names: Sequence[str], chosen: int) -> str:
  if chosen < 0:
    return "no class"
  return names[chosen] if chosen < len(names) else f"class {chosen}"


def class_panels(
  sides: Sides, chosen: Mapping[PanelRole, np.ndarray], names: Sequence[str]
) -> list[Panel]:
  """Shows the class that each side has `chosen`, and the next best by the scores in `sides`."""
  has_changed = bool(_unequal(chosen).any())
  panels: list[Panel] = []
  for role, (choice,) in chosen.items():
    scores = sides[role].ravel()
    is_marked = has_changed and role == PanelRole.FILE
    is_scored = role != PanelRole.LABEL and dtypes.is_inexact(scores.dtype)
    if is_scored and scores.size > 1 and choice >= 0:
      best = np.argsort(-dtypes.widen(scores), kind="stable")[:_TOP_CLASSES].tolist()
      rows = [
        NamedValue(class_name(names, each), number(scores[each]), is_marked and each == best[0])
        for each in best
      ]
    else:  # A class alone, a lone score, or scores with a NaN.
      score = number(scores.max()) if is_scored else ""
      rows = [NamedValue(class_name(names, int(choice)), score, is_marked)]
    panels.append(ListPanel(role, rows, count=scores.size, kind="classes"))
  return panels
