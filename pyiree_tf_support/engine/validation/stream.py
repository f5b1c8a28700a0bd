"""Running the samples through the reference and each target, as an app would.

The *probe* is a call of the first sample. It is made more than once, to see whose answer
changes, which shows state. "The app resets" means that the request has `reset_state` or
`run`.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from pyiree_tf_support.diagnosis.validation_facts import AnswersAtRandom, KeepsState, LacksState
from pyiree_tf_support.engine.validation import sharing, sides
from pyiree_tf_support.engine.validation.batches import Reservoir, Samples, in_batches
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.feeder import Feed, Feeder
from pyiree_tf_support.engine.validation.kept_samples import SampleKeeper
from pyiree_tf_support.engine.validation.lanes import CallUnderWay
from pyiree_tf_support.engine.validation.recorder import Recorder
from pyiree_tf_support.engine.validation.reference import BadReferenceError, Reference, StateSeen
from pyiree_tf_support.engine.validation.request import Request
from pyiree_tf_support.engine.validation.scoring import Score, Stop
from pyiree_tf_support.engine.validation.sides import Side
from pyiree_tf_support.engine.validation.state import StreamStart, UnchangingInputs
from pyiree_tf_support.engine.validation.target import TargetAnswer
from pyiree_tf_support.support.errors import Failure, UsageError
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.origin import Origin
from pyiree_tf_support.values.tolerance import BY_DTYPE

# Each target's answer to one call, in the order of the scores. None is for one that has failed.
Answers = list[TargetAnswer | None]


class Stream:
  """The run of all the samples, in their order. Each side keeps its state unless the app resets it.

  Args:
    recorder: What saves the reference's answers, if they are to be saved.

  Attributes:
    runs_a_loop: Each sample goes through the user's own loop.
    reference_stop: Where and how the reference failed, if it did.
    reference_batch_failure: Why the reference takes one sample at a time, if it fails on a batch.
    is_stateful: The reference's answer depends on the samples before.
    start: The first samples, if it is stateful.
    drawn: A fair draw of the samples.
    inputs: Which inputs have varied.
    keepers: By each target's id, its samples to show. There are none unless the request asks.
  """

  def __init__(
    self,
    reference: Reference,
    scores: Sequence[Score],
    feeder: Feeder,
    request: Request,
    recorder: Recorder | None = None,
  ) -> None:
    self.reference = reference
    self.scores = scores
    self.feeder = feeder
    self._asked_batch_size = request.batch_size
    self.runs_a_loop = request.run is not None
    self._app_resets = request.reset_state or self.runs_a_loop
    self._recorder = recorder
    self._first_expected: Outputs = {}  # The reference's first answer to the probe.
    self._origins: Mapping[str, Origin] = {}
    self._state_seen = StateSeen.UNKNOWN
    self._sample_count = 0
    self._jobs = request.jobs
    self.reference_stop: Stop | None = None
    self.reference_batch_failure: Failure | None = None
    self.is_stateful = False
    self.start = StreamStart[Samples]()
    self.drawn = Reservoir()
    self.keepers = {each.target.id: SampleKeeper(each) for each in scores if request.show_samples}
    self.inputs = UnchangingInputs(reference.specs.inputs)

  @property
  def carries_state(self) -> bool:
    """Whether a sample can be run again only after those before it."""
    return self.is_stateful and not self._app_resets

  @property
  def samples_stand_alone(self) -> bool:
    """Whether there is state that must be reset before a sample is run again."""
    has_state = self._app_resets or any(score.wrong_state for score in self.scores)
    return has_state and not self.carries_state

  @property
  def _has_state(self) -> bool:
    return self.is_stateful or any(score.wrong_state for score in self.scores)

  def run(self, feed: Feed, after_batch: Callable[[Samples], None]) -> None:
    """Scores each target, until the samples end, the reference fails, or all the targets have."""
    probe = self.feeder.call_of(feed.first)
    first_answers = self._look_for_state(probe)
    if first_answers is None:
      return
    if not self._score_batches(self._batches(feed.samples), feed.expected_count, after_batch):
      return
    self.reference.check_use(self._sample_count, self.carries_state)
    if self.reference.shows_state and not self.is_stateful:
      self._look_for_hidden_state(probe, first_answers)
    if self._recorder and not self.reference_stop:
      self._recorder.end_method(self._origins, self._state_seen, feed.data.dataset)

  def _look_for_state(self, probe: Call) -> Answers | None:
    """Makes one call twice. Returns the targets' first answers, or None if the reference fails.

    It sets `is_stateful`, and each score's `origins` and `wrong_state`.
    """
    expected = self._expected(probe)
    if expected is None:
      return None
    if not expected:
      method = self.reference.specs.name
      raise UsageError(f"{method} returns nothing to compare. Choose another method.")
    self._first_expected = expected
    self._origins = self.reference.origins()
    writes_state = self.reference.writes_state()
    first_answers = []
    for score in self.scores:
      score.origins = self._origins or score.target.origins()
      first_answers.append(_first_answer(score, probe))
    if not self.reference.shows_state:
      self._look_for_state_in_the_targets(probe, first_answers)
      return first_answers
    self._reset_if_the_app_does()
    expected_again = self._expected(probe)
    if expected_again is None:
      return None
    reference_changes = self.reference.changed_when_repeated or _differ(expected, expected_again)
    self._repeat_on_targets(probe, first_answers, reference_changes)
    self.is_stateful = reference_changes or (writes_state and not self._app_resets)
    if reference_changes:
      self._state_seen = StateSeen.CHANGES
    else:
      self._state_seen = StateSeen.WRITTEN if writes_state else StateSeen.NONE
    return first_answers

  def _look_for_state_in_the_targets(self, probe: Call, first_answers: Answers) -> None:
    """Sets `is_stateful` for a reference that cannot show its state. The figures then decide."""
    if self._app_resets:
      self._reset()
      self._repeat_on_targets(probe, first_answers, reference_changes=False)
      return
    for score, before in zip(self.scores, first_answers, strict=True):
      after = score.answer(probe)
      if (
        before and after and (_differ(before.outputs, after.outputs) or score.target.writes_state())
      ):
        self.is_stateful = True

  def _look_for_hidden_state(self, probe: Call, first_answers: Answers) -> None:
    """Makes the probe once more, now that the other samples have changed any state.

    A first sample such as zeros may leave a state as it was, and so hide it.
    """
    self._reset_if_the_app_does()
    expected = self._expected(probe)
    if expected is None:
      return
    if _differ(self._first_expected, expected):  # As for a `.vmfb`, whose state cannot be read.
      self._state_seen = StateSeen.WRITTEN
    else:
      self._repeat_on_targets(probe, first_answers, reference_changes=False)

  def _repeat_on_targets(
    self, probe: Call, first_answers: Answers, reference_changes: bool
  ) -> None:
    """Repeats the probe on each target, and sets `wrong_state` if it behaves unlike the reference.

    A target's answer must change if the reference's changes, and otherwise stay the same. A
    change is let pass if the reference is known to write state, and the app does not reset it.
    """
    for score, before in zip(self.scores, first_answers, strict=True):
      after = score.answer(probe)
      if before is None or after is None or score.wrong_state:
        continue
      if reference_changes:
        # A quantised file may round a small change away, and the stream shows whether it does.
        may_round_away = score.target.traits.has_quantized_activations
        if _are_identical(before.outputs, after.outputs) and not may_round_away:
          score.wrong_state = LacksState()
      elif _differ(before.outputs, after.outputs):
        if self._app_resets:
          score.wrong_state = AnswersAtRandom()
        elif not self.reference.writes_state():
          score.wrong_state = KeepsState()

  def _batches(self, samples: Iterator[Samples]) -> Iterator[Samples]:
    """Returns the samples in batches of a size that suits the model and the files.

    Where there is state, it first resets every side, to undo what the probe did.
    """
    if self._has_state or self._app_resets:
      self._reset()
      return in_batches(samples, 1)  # Samples that shared a call would share its state too.
    size = self.feeder.fixed_size or self._asked_batch_size
    if size is None:
      return self._split_if_a_file_refuses_batches(in_batches(samples, None))
    return in_batches(samples, size)

  def _split_if_a_file_refuses_batches(self, batches: Iterator[Samples]) -> Iterator[Samples]:
    """Tries the first batch on each file, and returns single samples if one takes no batches.

    The user asked for no batch size. Batches only save us time, so such a file is not blamed.
    """
    first = next(batches)
    batches = itertools.chain([first], batches)
    if len(first) == 1:
      return batches
    call = self.feeder.call_of(first)
    if self.reference.may_refuse_batches:
      self._try_a_batch_on_the_reference(call)
    for score in self.scores:
      score.try_a_batch(call)
    if self.reference.may_hide_state:  # Only some of the sides have had that batch.
      self._reset()
    if self.reference_batch_failure or any(score.batch_failure for score in self.scores):
      return in_batches(batches, 1)
    return batches

  def _try_a_batch_on_the_reference(self, call: Call) -> None:
    try:
      sides.outputs_of(self.reference, self.reference.answer, call)
    except BadReferenceError:
      raise
    except Exception as error:  # If one sample is the cause, it fails again on its own.
      self.reference_batch_failure = Failure.of(error)
      self.reference.reset()

  def _score_batches(
    self,
    batches: Iterator[Samples],
    expected_count: int | None,
    after_batch: Callable[[Samples], None],
  ) -> bool:
    """Scores each batch. Returns False if the reference fails, or all the targets with no recorder.

    However many lanes answer them, the batches are the same, and are scored in their order.
    """
    reference = sides.side_of_reference(self.reference, self._app_resets)
    live = [score for score in self.scores if not score.stop]
    targets = {sides.side_of_target(score.target, self._app_resets): score for score in live}
    keeps_order = self._has_state and not self._app_resets
    with sharing.new_lanes([reference, *targets], self._jobs) as lanes:
      sharer = sharing.Sharer(lanes, self._jobs, expected_count, self.feeder.notes.add)
      for under_way in lanes.ahead(map(self.feeder.call_of, batches)):
        batch = under_way.call.samples
        if self.is_stateful:
          self.start.add(batch, sum(array.nbytes for array in batch.arrays))
        answers = self._score_batch(under_way, reference, targets)
        for side in under_way.answers.keys() - answers.keys():
          lanes.drop(side)
        if not answers or (len(answers) == 1 and not self._recorder):
          return False
        # Until the samples have varied, they may have left a hidden state as it was.
        if self.inputs.have_varied and not keeps_order:
          sharer.share(under_way.call, answers)
        self._sample_count += len(batch)
        self.drawn.add(batch)
        self.inputs.add(batch)
        after_batch(batch)
    return True

  def _score_batch(
    self, under_way: CallUnderWay, reference: Side, targets: Mapping[Side, Score]
  ) -> dict[Side, Outputs]:
    """Scores one call, and returns the outputs of the sides that have not failed."""
    call = under_way.call
    expected = self._expected_from(call, lambda: under_way.answers[reference]().outputs)
    if expected is None:
      return {}
    if self._recorder:
      self._recorder.add(self.reference, call, expected)
    answers = {reference: expected}
    for side, score in targets.items():
      if score.stop:
        continue
      answer = score.collect(call, under_way.answers[side])
      if answer is not None:
        self.reference.observe(score.target.id, call, expected, answer.outputs)
        right, given = self.reference.aligned(expected, answer.outputs)
        score.add(call, right, dataclasses.replace(answer, outputs=given))
        if not score.stop:
          answers[side] = answer.outputs
          if self.keepers:
            self.keepers[score.target.id].add(call, expected, answer.outputs)
          self._watch_for_an_overflow(score, call)
    return answers

  def _watch_for_an_overflow(self, score: Score, call: Call) -> None:
    if self.runs_a_loop:  # The watch is told of each of the loop's calls.
      return
    if self._app_resets:
      score.overflows.reset()
    score.overflows.follow(call)

  def _expected(self, call: Call) -> Outputs | None:
    """Returns the reference's answer. If that fails, it sets `reference_stop` and returns None."""
    reference = self.reference
    return self._expected_from(call, lambda: sides.outputs_of(reference, reference.answer, call))

  def _expected_from(self, call: Call, answer: Callable[[], Outputs]) -> Outputs | None:
    try:
      expected = answer()
      self._require_every_output(expected)
    except BadReferenceError:
      raise
    except Exception as error:
      self.reference_stop = Stop(call, Failure.of(error))
      return None
    return expected

  def expected_afresh(self, call: Call) -> Outputs:
    """Returns the reference's answer from its initial state, once the stream has ended."""
    return sides.outputs_of(self.reference, self.reference.answer_afresh, call)

  def _require_every_output(self, expected: Outputs) -> None:
    """Raises if the reference has dropped an output, since a target could then give anything."""
    if not self.reference.specs.inputs:  # With no signature, other shapes may give other outputs.
      return
    missing = [name for name in self._first_expected if name not in expected]
    if missing:
      raise ValueError(f"its answer has no {missing[0]}, which its first answer had")

  def _reset(self) -> None:
    self.reference.reset()
    for score in self.scores:
      score.target.reset()

  def _reset_if_the_app_does(self) -> None:
    if self._app_resets:
      self._reset()


def _first_answer(score: Score, call: Call) -> TargetAnswer | None:
  """Returns a target's answer to the probe, trying again without its delegate if it fails."""
  answer = score.answer(call)
  if answer is not None:
    return answer
  score.go_on_without_the_delegate()
  return score.answer(call)


def _differ(before: Outputs, after: Outputs) -> bool:
  return first_difference(before, after, BY_DTYPE, "") is not None


def _are_identical(before: Outputs, after: Outputs) -> bool:
  pairs = zip(before.values(), after.values(), strict=False)
  return all(np.array_equal(first, second) for first, second in pairs)
