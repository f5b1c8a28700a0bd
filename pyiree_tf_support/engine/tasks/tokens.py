"""Tokens: a language model's scores over its vocabulary, or the text that it generates."""

from collections.abc import Sequence

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import Objection
from pyiree_tf_support.engine.tasks.generations import Generations
from pyiree_tf_support.engine.tasks.next_tokens import NextTokens
from pyiree_tf_support.engine.tasks.task import Task, TaskBatch, TaskSetup
from pyiree_tf_support.reports.samples.panels import Panel
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values import text
from pyiree_tf_support.values.intervals import Interval

# Scores at each position are suggested as tokens from this many, which is more than features have.
_LEAST_VOCABULARY = 5000


class TokensTask(Task):
  """Scores logits by `NextTokens`, and generated ids by `Generations`."""

  name = "tokens"
  metrics = ("kl", "perplexity", "same_generations", "exact_match")
  less_is_better = ("kl", "perplexity")
  # Logits may all move together and mean the same, and an id is no quantity.
  replaces_elements = True
  # Its limits allow for quantisation, and a stale float32 file would often meet them.
  spares_only_lost_precision = True

  def __init__(self, setup: TaskSetup) -> None:
    output = _the_output(setup)
    self.outputs = [output]
    pad, shift = setup.options.get("pad"), setup.options.get("shift")
    is_pad_known = pad in (None, "none") or str(pad).isdecimal()
    if (
      set(setup.options) - {"pad", "shift"} or not is_pad_known or shift not in (None, "yes", "no")
    ):
      raise UsageError("tokens takes pad=ID or pad=none, and shift=yes or shift=no.")
    first = setup.first[output]
    self._scorer: NextTokens | Generations
    if first.dtype.kind == "f":
      self._scorer = NextTokens(output, first, pad, shift)
    else:
      self._scorer = Generations(output)

  @classmethod
  def looks_like(cls, setup: TaskSetup) -> bool:
    return any(
      first.dtype.kind == "f" and first.ndim == 3 and first.shape[-1] >= _LEAST_VOCABULARY
      for first in setup.first.values()
    )

  @classmethod
  def labels_of(cls, given: np.ndarray, count: int) -> np.ndarray:
    are_ids = given.dtype.kind in "iuf" and given.size and np.all(given == np.floor(given))
    has_rows = count == 1 or given.shape[:1] == (count,)
    if are_ids and has_rows and sum(size > 1 for size in given.shape[1:]) <= 1:
      return given.reshape(count, -1).astype(np.int64)
    raise UsageError(
      f"The labels are {text.describe(given)} for {text.count(count, 'sample')}, and tokens needs "
      "ids. Give each position the id of the token that comes next, or -100 to leave it out."
    )

  def add(self, batch: TaskBatch) -> np.ndarray:
    (output,) = self.outputs
    return np.array([self._scorer.add(batch, row) for row in range(len(batch.actual[output]))])

  def panels(self, sample: TaskBatch, place: int) -> Sequence[Panel]:
    return self._scorer.panels(sample) if isinstance(self._scorer, NextTokens) else ()

  def results(self) -> dict[str, float]:
    return self._scorer.results()

  def intervals(self) -> dict[str, Interval]:
    return self._scorer.intervals()

  def require_sound_labels(self) -> None:
    self._scorer.require_sound_labels()

  def lost_parts(self) -> Sequence[Objection]:
    return self._scorer.lost_parts() if isinstance(self._scorer, NextTokens) else []

  def missed_floors(self) -> Sequence[Objection]:
    return self._scorer.missed_floors()

  def notes(self) -> Sequence[Fact]:
    return self._scorer.notes()


def _the_output(setup: TaskSetup) -> str:
  """Returns the only output that has scores, or else ids. A cache of keys has too many axes."""
  fitting = []
  for name, first in setup.first.items():
    long_axes = sum(size > 1 for size in first.shape[1:])
    has_scores = first.dtype.kind == "f" and long_axes in (1, 2) and first.shape[-1] > 1
    if has_scores or (first.dtype.kind in "iu" and long_axes <= 1):
      fitting.append(name)
  if len(fitting) > 1:
    raise UsageError(
      f"Each of {', '.join(fitting)} could be the tokens. Name one, as in --task "
      f"{fitting[0]}=tokens."
    )
  if not fitting:
    found = ", ".join(f"{name} is {text.describe(first[0])}" for name, first in setup.first.items())
    raise UsageError(f"tokens needs scores over a vocabulary, or ids. For a sample, {found}.")
  return fitting[0]
