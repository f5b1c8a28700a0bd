"""Everything that is worked out from a detector's boxes, once they have all been seen."""

import collections
import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.engine.tasks.boxes import counting, decoding, label_fit, precision
from pyiree_tf_support.engine.tasks.boxes.collecting import DetectionLog
from pyiree_tf_support.engine.tasks.boxes.counting import BoxCounts
from pyiree_tf_support.engine.tasks.boxes.geometry import Detections
from pyiree_tf_support.engine.tasks.boxes.label_fit import LabelFit, LabelFitter
from pyiree_tf_support.engine.tasks.boxes.options import DetectionOptions
from pyiree_tf_support.engine.tasks.boxes.precision import Precisions, TrueBoxes
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import intervals, task_metrics

# Images are dealt into so many groups for an interval. Each costs a pass over the matches, and
# with so many Student's t widens an interval by 7%. A prime keeps classes that take turns mixed.
_GROUPS = 19
# If no box changes in these images, so many may in the next as many. It is the bound of a 95% score
# interval on a count of 0. A jackknife sees only the changes that happened, and they may be few.
_UNSEEN_CHANGES = 3.84


@dataclasses.dataclass(frozen=True)
class _BoxesInterval(intervals.Interval):
  """A jackknife's interval, or what a few unseen changes of boxes would do if that is more."""

  jackknife: intervals.Interval
  least_reach: float

  @classmethod
  def around(
    cls, drop: float, jackknife: intervals.Interval, least_reach: float
  ) -> intervals.Interval:
    low = min(jackknife.low, drop - least_reach)
    high = max(jackknife.high, drop + least_reach)
    return cls(low, high, jackknife.samples, jackknife=jackknife, least_reach=least_reach)

  def with_samples(self, samples: int, value: float) -> intervals.Interval:
    least_reach = self.least_reach * self.samples / samples
    return self.around(value, self.jackknife.with_samples(samples, value), least_reach)


class Scorecard:
  """Both sides' boxes in one layout, with the truth. Figures are worked out on demand.

  Attributes:
    fit: How the labels line up with the boxes, if there are labels.
    layout: That of the model's boxes. None stands for corners, in an order that does not matter.
    truth: The labels, or else the reference's confident boxes.
  """

  def __init__(
    self, log: DetectionLog, options: DetectionOptions, class_names: Sequence[str]
  ) -> None:
    self.samples = log.samples
    self.layout = log.decoder.layout
    self.fit: LabelFit | None = None
    self._confidence = options.confidence
    self._names = dict(enumerate(class_names))
    if log.labels:
      self._take_labels(log, options, class_names)
      return
    if self.layout is None and not decoding.are_corners(log.best_boxes()):
      raise UsageError(
        "The detector's boxes are not corners, and nothing shows what they are. Say so: --task "
        "detection:boxes=cxcywh for a centre and a size, or boxes=xywh for a corner and a size."
      )
    self.expected = [each.placed(self.layout or "xyxy") for each in log.expected]
    self.actual = [each.placed(self.layout or "xyxy") for each in log.actual]
    self.truth = self._confident_boxes()

  def _take_labels(
    self, log: DetectionLog, options: DetectionOptions, class_names: Sequence[str]
  ) -> None:
    if all(each.is_crowd.all() for each in log.labels):
      raise UsageError("The labels have no box in any of these images. Give images with objects.")
    units = log.units()
    fit = LabelFitter(log.trusted, log.labels, units, options).fit(self.layout, class_names)
    self.fit = fit
    self.layout = fit.layout
    scales = [label_fit.scale_for(*pair) for pair in zip(log.labels, units, strict=True)]
    self.expected = [each.placed(fit.layout, scales[i]) for i, each in enumerate(log.expected)]
    self.actual = [each.placed(fit.layout, scales[i]) for i, each in enumerate(log.actual)]
    self.truth = []
    for each in log.labels:
      classes = np.array([fit.class_of[number] for number in each.ids.tolist()], np.int64)
      self.truth.append(TrueBoxes(each.boxes, classes, each.is_crowd))
    names = log.labels[0].categories.names
    self._names |= {fit.class_of[number]: name for number, name in names.items() if name}

  def _confident_boxes(self) -> list[TrueBoxes]:
    sure = [each.above(self._confidence) for each in self.expected]
    return [TrueBoxes(each.boxes, each.classes, np.zeros(len(each), bool)) for each in sure]

  def name_of(self, number: int) -> str:
    return self._names.get(number, str(number))

  @property
  def has_drops(self) -> bool:
    """Whether there are both labels and a reference."""
    return bool(self.fit and self.expected)

  def _precisions(self, found: Sequence[Detections]) -> Precisions:
    groups = min(_GROUPS, self.samples) if self.has_drops else 0
    return precision.precisions(self.truth, found, groups)

  @functools.cached_property
  def target(self) -> Precisions:
    return self._precisions(self.actual)

  @functools.cached_property
  def reference(self) -> Precisions:
    return self._precisions(self.expected)

  @functools.cached_property
  def agreement(self) -> float:
    """The target's average precision on the reference's boxes, with each class as it is common.

    A plain mean would let one near tie in a class of one box count as much as a whole class.
    """
    scored = self.target
    if self.fit:
      scored = precision.precisions(self._confident_boxes(), self.actual, groups=0)
    means = [values.mean() for values in scored.by_class.values()]
    return float(np.average(means, weights=[self.lost.boxes[each] for each in scored.by_class]))

  @functools.cached_property
  def lost(self) -> BoxCounts:
    """The reference's confident boxes, and those that the target lacks."""
    return counting.kept_counts(self.expected, self.actual, self._confidence)

  @functools.cached_property
  def added(self) -> BoxCounts:
    """The target's confident boxes, and those that the reference lacks."""
    return counting.kept_counts(self.actual, self.expected, self._confidence)

  def missed(self, found: Sequence[Detections]) -> BoxCounts:
    """Counts the true boxes, and those that no confident box of this side finds."""
    counts = BoxCounts()
    for true, every in zip(self.truth, found, strict=True):
      is_found = counting.are_found(true, every.above(self._confidence))
      counts.add(true.classes[~true.is_crowd], is_found)
    return counts

  def interval_of_drop(self, metric: str) -> intervals.Interval:
    drop = self.reference.mean(metric) - self.target.mean(metric)
    drops = self.reference.means_without_groups(metric) - self.target.means_without_groups(metric)
    jackknife = intervals.jackknife(drop, drops.tolist(), self.samples)
    return _BoxesInterval.around(drop, jackknife, _UNSEEN_CHANGES * self._weight_of_a_box)

  @functools.cached_property
  def _weight_of_a_box(self) -> float:
    """How much of mAP rests on one true box, as a root mean square. A rare class's weighs more."""
    counts = collections.Counter[int]()
    for true in self.truth:
      counts.update(true.classes[~true.is_crowd].tolist())
    squares = sum(count / (count * len(counts)) ** 2 for count in counts.values())
    return math.sqrt(squares / counts.total())

  def figures(self) -> dict[str, float]:
    """Returns those that the truth has boxes for."""
    found: dict[str, float] = {}
    if not self.target.by_class:
      return found
    for metric in precision.OVERLAPS:
      found[metric] = self.target.mean(metric)
      if self.has_drops:
        found[task_metrics.reference_of(metric)] = self.reference.mean(metric)
        found[task_metrics.drop_of(metric)] = self.reference.mean(metric) - found[metric]
    if self.expected and self.lost.boxes:
      shares = [self.lost.missing[each] / count for each, count in self.lost.boxes.items()]
      found["worst_class_agreement"] = 1 - max(shares)
    return found
