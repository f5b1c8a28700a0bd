"""Outputs that are embeddings, which are judged by who their neighbours are among the samples."""

import math
from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis import embedding_facts as facts
from pyiree_tf_support.diagnosis.validation_facts import BelowMetricFloors, MissedLimit, Objection
from pyiree_tf_support.engine.tasks.classification import ClassificationTask
from pyiree_tf_support.engine.tasks.one_output import only_float_output
from pyiree_tf_support.engine.tasks.recall import Recall
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import neighbors
from pyiree_tf_support.values.class_table import ClassTable
from pyiree_tf_support.values.intervals import Interval

# Every embedding is kept, and this many values take 512 MiB for each side: 52,428 of 1,280 each.
MOST_VALUES = 2**26
# However short they are, no more are kept than this, for which a search needs about 0.5 GB more.
MOST_SAMPLES = 500_000
# Neighbours are found for at most this many samples, so that beyond it the time is linear. A share
# of so many is known to within 1.6 points.
QUERIES = 4096
# `neighbor_overlap` is over this many of the nearest, as a first page of results is.
NEIGHBORS = 10
# But over no more than one sample in so many, since any file would get most of a larger share.
_SAMPLES_FOR_EACH_NEIGHBOR = 5
# A sample needs two others, for one to be nearer.
_LEAST_SAMPLES = 3
# Below this, most of what a search returns is not what the reference would return.
OVERLAP_FLOOR = 0.5
# A shorter vector that is no score is more likely a few predicted numbers than an embedding.
_LEAST_SUGGESTED_LENGTH = 16
# How far from 1 the length of a normalised embedding may be, after quantisation.
_UNIT_LENGTH_SLACK = 0.02


class EmbeddingTask(Task):
  """`neighbor_overlap` with the reference, and `recall_at_1` with a class for each sample."""

  name = "embedding"
  metrics = ("recall_at_1", "neighbor_overlap")

  def __init__(self, setup: TaskSetup) -> None:
    self._output = only_float_output(setup, self.name)
    self.outputs = [self._output]
    self._class_names = setup.class_names
    self._most_queries = _queries_in(setup)
    self._length = math.prod(setup.first[self._output].shape[1:])
    if self._length < 2:
      raise UsageError(
        f"--task embedding needs a vector for each sample, and {self._output} has a single number. "
        "Try --task regression."
      )
    self._samples = 0
    self._expected: list[np.ndarray] = []
    self._actual: list[np.ndarray] = []
    self._labels: list[np.ndarray] = []
    self._found: neighbors.Neighborhoods | None = None

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    """Whether the only output is a long vector of length 1, or one of a hidden layer's features."""
    if len(setup.first) != 1:
      return False
    ((name, rows),) = setup.first.items()
    if rows.dtype.kind != "f" or rows.ndim != 2 or rows.shape[1] < _LEAST_SUGGESTED_LENGTH:
      return False
    origin = setup.origins.get(name)
    if origin and origin.is_activated and not origin.may_be_probabilities:
      return not origin.is_like_an_input and not origin.is_from_softmax
    lengths = np.linalg.norm(rows.astype(np.float64), axis=1)
    # Sure probabilities have a length of 1 too, and are never negative.
    return bool(np.all(np.abs(lengths - 1) < _UNIT_LENGTH_SLACK) and np.any(rows < 0))

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    return ClassificationTask.labels_of(given, count)

  def add(self, batch: TaskBatch) -> None:
    actual = batch.actual[self._output]
    most = min(MOST_SAMPLES, MOST_VALUES // self._length)
    if self._samples + len(actual) > most:
      raise UsageError(
        f"--task embedding keeps every sample's {self._output}, and has room for {most:,} of "
        f"{self._length:,} values. Give no more samples than that."
      )
    self._actual.append(self._directions(actual))
    if batch.expected is not None:
      self._expected.append(self._directions(batch.expected[self._output]))
    if batch.labels is not None:
      self._labels.append(batch.labels)
    self._samples += len(actual)
    self._found = None

  def _directions(self, output: np.ndarray) -> np.ndarray:
    rows = output.reshape(len(output), -1)
    if rows.shape[1] != self._length:
      raise UsageError(
        f"--task embedding needs vectors of one length, and {self._output} has had "
        f"{self._length:,} values and {rows.shape[1]:,}. Pool it in the model, or with --run."
      )
    return neighbors.directions(rows)

  @property
  def _neighbors(self) -> int:
    return max(1, min(NEIGHBORS, self._samples // _SAMPLES_FOR_EACH_NEIGHBOR))

  def _search(self) -> neighbors.Neighborhoods | None:
    """Returns the neighbours among the samples so far, or None if those are too few."""
    if self._found is None and self._samples >= _LEAST_SAMPLES:
      # Drawn from all over, and always the same ones, since a data set may be sorted by class.
      drawn = np.random.default_rng(0).permutation(self._samples)[: self._most_queries]
      self._found = neighbors.search(
        expected=_joined(self._expected) if self._expected else None,
        actual=_joined(self._actual),
        labels=self._numbered_labels()[1] if self._labels else None,
        queries=np.sort(drawn),
        neighbors=self._neighbors,
      )
    return self._found

  def _numbered_labels(self) -> tuple[np.ndarray, np.ndarray]:
    """Returns the labels that occur, and for each sample the place of its own among those."""
    return np.unique(_joined(self._labels), return_inverse=True)

  def _recall(self) -> Recall | None:
    found = self._search()
    if found is None or not self._labels:
      return None
    classes, labels = self._numbered_labels()
    return Recall(
      found,
      output=self._output,
      labels=labels,
      names=[self._name_of(label) for label in classes.tolist()],
      has_reference=bool(self._expected),
    )

  def _name_of(self, label: int | bytes) -> str:
    if isinstance(label, bytes):
      return label.decode(errors="replace")
    return self._class_names[label] if label < len(self._class_names) else f"class {label}"

  def results(self) -> dict[str, float]:
    """Returns the figures, which are NaN until there are neighbours."""
    found, recall = self._search(), self._recall()
    figures = {}
    if self._labels:
      now, before = recall.shares() if recall else (math.nan, math.nan)
      figures["recall_at_1"] = now
      if self._expected:
        figures["reference_recall_at_1"] = before
        figures["recall_at_1_drop"] = before - now
    if self._expected:
      figures["neighbor_overlap"] = float(found.overlap.mean()) if found else math.nan
    return figures

  def intervals(self) -> dict[str, Interval]:
    recall = self._recall()
    return {"recall_at_1_drop": recall.interval()} if recall and self._expected else {}

  def require_sound_labels(self) -> None:
    recall = self._recall()
    if recall:
      recall.require_sound_labels()

  def lost_parts(self) -> Sequence[Objection]:
    # This doubt is here because no requirement on the metrics, which say nothing, may replace it.
    is_too_few = self._samples < _LEAST_SAMPLES
    if is_too_few or (self._expected and not self._reference_varies()):
      return [facts.NoNeighborsToRank(self._output, least=_LEAST_SAMPLES)]
    recall = self._recall()
    return recall.lost_classes() if recall else []

  def _reference_varies(self) -> bool:
    return neighbors.has_different(_joined(self._expected), _LEAST_SAMPLES)

  def missed_floors(self) -> Sequence[Objection]:
    found: list[Objection] = []
    overlap = self.results().get("neighbor_overlap", math.nan)
    if overlap < OVERLAP_FLOOR:
      missed = MissedLimit(self._output, "neighbor_overlap", overlap, OVERLAP_FLOOR, is_upper=False)
      found.append(BelowMetricFloors((missed,), may_be_replaced=True))
    recall = self._recall()
    if recall:
      found += recall.large_drop()
    return found

  def class_table(self) -> ClassTable | None:
    recall = self._recall()
    return recall.table() if recall else None

  def notes(self) -> Sequence[Fact]:
    found = self._search()
    if found is None:
      return ()
    notes: list[Fact] = []
    if len(found.queries) < self._samples:
      notes.append(facts.SomeSamplesQueried(self._output, len(found.queries), self._samples))
    if self._expected and self._neighbors < NEIGHBORS:
      notes.append(facts.FewerNeighborsCompared(self._output, self._neighbors))
    copies = int(found.reference.has_a_copy.sum())
    if copies:
      notes.append(facts.RepeatedEmbeddings(self._output, copies))
    return notes


def _queries_in(setup: TaskSetup) -> int:
  given = setup.options.get("queries", str(QUERIES))
  if set(setup.options) - {"queries"} or not given.isdecimal() or int(given) < _LEAST_SAMPLES:
    raise UsageError(
      f"--task embedding has one option, the number of queries, which is at least {_LEAST_SAMPLES}."
      " Write it as in embedding:queries=10000."
    )
  return int(given)


def _joined(batches: list[np.ndarray]) -> np.ndarray:
  """Returns the batches as one array, which takes their place in the list, to save the memory."""
  if len(batches) > 1:
    batches[:] = [np.concatenate(batches)]
  return batches[0]
