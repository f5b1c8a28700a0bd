"""A regression's labels: reading them, and telling why they do not go with the samples."""

import numpy as np

from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import text

# Causes are sought in this many first samples, which is plenty to tell a fit from none.
_KEPT_SAMPLES = 1000
# Or in fewer large ones: no more are kept once they hold this many values, 8 MB for each side.
_KEPT_VALUES = 1_000_000
# The shifts that are tried, in samples. A header or two that were taken for rows cause them.
SHIFTS = (1, -1, 2, -2)
# A mended form of the labels is named as the cause if it leaves at most this share of the error.
_MENDED_SHARE = 0.5
# It must also have this R², so that a fit by chance names no cause.
_MENDED_R2 = 0.3
# Trying each column against each other takes their square, so it is done for at most so many.
_MOST_COLUMNS_SWAPPED = 64
# In fewer samples than this, a cause could fit by chance.
_LEAST_SAMPLES = 10


def rows_of(given: np.ndarray, count: int) -> np.ndarray:
  """Returns a flat row of numbers for each of `count` samples."""
  labels = np.asarray(given)
  has_a_row_each = labels.size > 0 and (count == 1 or labels.shape[:1] == (count,))
  if labels.dtype.kind not in "biuf" or not has_a_row_each:
    raise UsageError(
      f"The labels are {text.describe(labels)}, for {text.count(count, 'sample')}. For --task "
      "regression, give each sample the numbers that the model should predict."
    )
  if not np.isfinite(labels).all():
    raise UsageError("A label is NaN or infinite. Mend it, or leave its sample out.")
  return labels.astype(np.float64).reshape(count, -1)


def shaped_like(answers: np.ndarray, labels: np.ndarray, output: str) -> np.ndarray:
  """Returns the labels in the shape of an output, or raises if they have another size."""
  if labels.size != answers.size:
    raise UsageError(
      f"Each sample's label is {text.count(labels[0].size, 'number')}, and {output} has "
      f"{answers[0].size:,}. For --task regression, give one for each number that the model "
      "predicts. If the labels are classes, give --task classification."
    )
  return labels.astype(np.float64).reshape(answers.shape)


class FirstSamples:
  """The first samples' answers and labels, by sample, position and column. All are of one shape."""

  def __init__(self) -> None:
    self.answers: list[np.ndarray] = []
    self.labels: list[np.ndarray] = []
    self._is_full = False

  def add(self, answers: np.ndarray, labels: np.ndarray) -> None:
    for answer, label in zip(answers, labels, strict=True):
      kept = len(self.answers)
      has_another_shape = kept > 0 and answer.shape != self.answers[0].shape
      if has_another_shape or kept >= _KEPT_SAMPLES or kept * answer.size >= _KEPT_VALUES:
        self._is_full = True
      if self._is_full:
        return
      self.answers.append(answer.copy())
      self.labels.append(label.copy())


def require_sound(
  first: FirstSamples, *, r2: np.ndarray, varies: np.ndarray, output: str, has_reference: bool
) -> None:
  """Raises if the labels cannot be those of the samples.

  With no reference, a ruined file also fits nothing, so this then raises only for a cause it finds.

  Args:
    first: With the reference's answers, or with the target's if there is no reference.
    r2, varies: For each column, that side's R² over all the samples, and whether its labels vary.
  """
  if not varies.any():
    raise UsageError("Every sample has the same label, so nothing can be scored. Give their own.")
  # A forecast is often nearest to the step before. So a shift is no cause while the labels fit.
  is_unfit = varies & (r2 <= 0)
  cause = None
  if len(first.answers) >= _LEAST_SAMPLES:
    cause = _cause(np.stack(first.answers), np.stack(first.labels), is_unfit, has_reference)
  if cause:
    raise UsageError(f"The labels do not go with {output}: {cause}")
  if has_reference and is_unfit[varies].all():
    raise UsageError(
      f"The labels do not go with {output}: the reference predicts them no better than their mean "
      f"does (r2 is {r2[varies].mean():.3g}). They may be in another order than the samples, or "
      "for another task. Mend them, give more samples, or leave the labels out."
    )


@np.errstate(all="ignore")
def _cause(
  answers: np.ndarray, labels: np.ndarray, is_unfit: np.ndarray, has_reference: bool
) -> str | None:
  """Returns the end of a message, if some slip explains why the labels do not fit."""
  if has_reference and _count_from_1(answers, labels):
    return "they are 1 above the answers, so they seem to count from 1. Subtract 1."
  if not is_unfit.any():
    return None
  return (
    _shift(answers[..., is_unfit], labels[..., is_unfit])
    or _swap(answers, labels, is_unfit)
    or (_other_units(answers, labels, is_unfit) if has_reference else None)
  )


def _r2(answers: np.ndarray, labels: np.ndarray) -> np.ndarray:
  """Returns the R² of each column."""
  return np.asarray(1 - np.mean((answers - labels) ** 2, axis=(0, 1)) / labels.var(axis=(0, 1)))


def _mends(mended_r2: np.ndarray | float, r2: np.ndarray | float) -> bool:
  return bool(np.all((mended_r2 > _MENDED_R2) & (1 - mended_r2 < _MENDED_SHARE * (1 - r2))))


def _count_from_1(answers: np.ndarray, labels: np.ndarray) -> bool:
  are_counts = labels.min() == 1 and np.array_equal(labels, np.rint(labels))
  return bool(are_counts) and _mends(_r2(answers, labels - 1), _r2(answers, labels))


def shift_words(shift: int) -> str:
  """Returns the end of a message, for labels that fit once they are moved `shift` places on."""
  place = "later" if shift > 0 else "earlier"
  return (
    f"they seem to be shifted, since each fits the sample {abs(shift)} {place}. Look for a header "
    "or a missing row at the start of the samples or of the labels."
  )


def _shift(answers: np.ndarray, labels: np.ndarray) -> str | None:
  inner = slice(max(SHIFTS), min(SHIFTS))  # A rolled label at either end is of no sample near it.
  for shift in SHIFTS:
    moved = np.roll(labels, shift, axis=0)
    if _mends(_r2(answers[inner], moved[inner]).mean(), _r2(answers, labels).mean()):
      return shift_words(shift)
  return None


def _swap(answers: np.ndarray, labels: np.ndarray, is_unfit: np.ndarray) -> str | None:
  if len(is_unfit) > _MOST_COLUMNS_SWAPPED:
    return None
  own = _r2(answers, labels)
  for column in np.flatnonzero(is_unfit):
    of_each_answer = _r2(answers, labels[..., column, None])
    best = int(np.nan_to_num(of_each_answer, nan=-np.inf).argmax())
    if _mends(of_each_answer[best], own[column]) and of_each_answer[best] > own[best]:
      return (
        f"their columns seem to be in another order, since the labels' column {column} fits the "
        f"output's column {best}, counting from 0. List them in the model's order."
      )
  return None


def _other_units(answers: np.ndarray, labels: np.ndarray, is_unfit: np.ndarray) -> str | None:
  for column in np.flatnonzero(is_unfit):
    answer, label = answers[..., column].ravel(), labels[..., column].ravel()
    correlation = np.corrcoef(answer, label)[0, 1]
    if correlation**2 > 1 - _MENDED_SHARE:
      scale = correlation * label.std() / answer.std()
      offset = label.mean() - scale * answer.mean()
      return (
        f"they seem to be in other units, since column {column} is about {scale:.3g} times the "
        f"answer {offset:+.3g}. Scale them as they were scaled in training."
      )
  return None
