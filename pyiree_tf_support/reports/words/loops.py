"""The words for a validation by a user's loop."""

import math
from collections.abc import Iterator

from pyiree_tf_support.diagnosis import loop_facts as facts
from pyiree_tf_support.reports.words.table import words_for


@words_for.register
def _error_by_step(fact: facts.ErrorByStep) -> Iterator[str]:
  figures = ", ".join(f"{_figure(each)} at step {each.step:,}" for each in fact.steps)
  yield f"By the step within a sample, {fact.output} of {fact.target} is {figures}."


def _figure(step: facts.StepFigure) -> str:
  if not step.is_snr:
    return f"{step.value:.1%} equal"
  return "exact" if step.value == math.inf else f"{step.value:.1f} dB"


@words_for.register
def _loops_parted(fact: facts.LoopsParted) -> Iterator[str]:
  ways = []
  if fact.other_counts:
    ways.append(f"made another number of calls for {fact.other_counts:,}")
  if fact.other_lengths:
    ways.append(f"returned another length for {fact.other_lengths:,}")
  counted = " What only one side returned counts as wrong." if fact.other_lengths else ""
  yield f"On {fact.target}, the loop {' and '.join(ways)} of {fact.samples:,} samples.{counted}"


@words_for.register
def _steps_saved(fact: facts.StepsSaved) -> Iterator[str]:
  samples = {sample for sample, _ in fact.places}
  numbers = [number for _, number in fact.places]
  if len(samples) == 1 and len(numbers) > 1 and numbers == list(range(1, len(numbers) + 1)):
    calls = f"steps 1 to {len(numbers):,} of sample {samples.pop()}"
  else:
    calls = ", ".join(f"step {number:,} of sample {sample}" for sample, number in fact.places)
  yield f"The saved traces hold these calls of the loop: {calls}."


@words_for.register
def _loop_not_shared(fact: facts.LoopNotShared) -> Iterator[str]:
  yield "A loop has one sample at a time, so --jobs added no workers."


@words_for.register
def _loop_does_not_end(fact: facts.LoopDoesNotEnd) -> Iterator[str]:
  yield (
    f"the loop had not ended after {fact.calls:,} calls, and took {fact.reference_calls:,} on the "
    "reference"
  )


@words_for.register
def _loop_fails_on_these_answers(fact: facts.LoopFailsOnTheseAnswers) -> Iterator[str]:
  yield f"the loop works on the reference's answers, but not on these. {fact.error}"
