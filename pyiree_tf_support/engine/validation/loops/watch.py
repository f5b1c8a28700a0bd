"""Running a loop on each side, and what is learnt from its calls on the way."""

import collections
import dataclasses
import itertools

from pyiree_tf_support.engine.validation.batches import RandomDraw, in_batches
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs, StepSide
from pyiree_tf_support.engine.validation.feeder import Feed, Feeder
from pyiree_tf_support.engine.validation.loops import dependence
from pyiree_tf_support.engine.validation.loops.growth import ErrorGrowth
from pyiree_tf_support.engine.validation.loops.user_loop import MAX_CALLS, LoopError, UserLoop
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import BY_DTYPE

# The error is followed over so many calls of a sample, each of which is a row in the JSON.
_MAX_FOLLOWED_CALLS = 10_000
# Their outputs are held until each side has had the sample, so of large ones fewer are followed.
_MAX_FOLLOWED_BYTES = 64 << 20
# A loop is refused once this many samples have not shown that its result depends on the module.
_MAX_SAMPLES_TRIED = 100


class _FirstStep(Exception):
  """Ends a loop at its first call."""

  def __init__(self, step: LoopStep) -> None:
    self.step = step


def first_step(loop: UserLoop, feeder: Feeder, feed: Feed) -> tuple[LoopStep, Feed]:
  """Returns the first call that a loop makes, and a feed that still has every sample."""

  def stop(step: LoopStep) -> Outputs:
    raise _FirstStep(step)

  samples = in_batches(feed.samples, 1)
  tried = []
  for sample in itertools.islice(samples, _MAX_SAMPLES_TRIED):
    tried.append(sample)
    try:
      loop.run(feeder.call_of(sample), stop)
    except _FirstStep as first:
      return first.step, dataclasses.replace(feed, samples=itertools.chain(tried, samples))
  raise LoopError(
    f"{loop.name} never calls its module, so no file is tested. Call a method of its first "
    "argument, as in module.step(x, state)."
  )


@dataclasses.dataclass
class LoopRun:
  """The calls of a loop for one sample, on one side.

  Attributes:
    first_method: That of its first call, if it made any.
    answers: Those of its first calls, each by `method/output`.
  """

  count: int = 0
  first_method: str | None = None
  answers: list[Outputs] = dataclasses.field(default_factory=list)
  held_bytes: int = 0

  def add(self, step: LoopStep, outputs: Outputs) -> None:
    self.count += 1
    self.first_method = self.first_method or step.made.method
    self.held_bytes += sum(array.nbytes for array in outputs.values())
    if self.count <= _MAX_FOLLOWED_CALLS and self.held_bytes <= _MAX_FOLLOWED_BYTES:
      self.answers.append({f"{step.made.method}/{name}": each for name, each in outputs.items()})


class LoopWatch:
  """Runs the loop for all the sides of a validation.

  The first side to get a sample *leads*. That is the reference, unless it has no module to call.

  Attributes:
    leader: The side that has led last.
    latest: Each side's latest run, by its id.
    growth: Each target's error by step, by its id.
  """

  def __init__(self, loop: UserLoop, most_drawn: int | None = None) -> None:
    self.loop = loop
    self.leader: StepSide | None = None
    self.latest: dict[str, LoopRun] = {}
    self.growth: dict[str, ErrorGrowth] = collections.defaultdict(ErrorGrowth)
    self._draws: dict[str, RandomDraw[LoopStep]] = collections.defaultdict(
      lambda: RandomDraw(most_drawn)
    )
    self._last_led = -1
    self._led_run = LoopRun()
    self._samples_tried = 0
    self._depends_on_the_module = False

  @property
  def drawn(self) -> list[LoopStep]:
    """A fair draw of the leader's calls of each method."""
    return [step for draw in self._draws.values() for step in draw]

  def run(self, side_id: str, side: StepSide, sample: Call, max_calls: int = MAX_CALLS) -> Outputs:
    """Returns the loop's result for a sample, from a side's initial state."""
    index = int(sample.samples.indices[0])
    leads = index > self._last_led
    if leads:
      self.leader = side
    run = self.latest[side_id] = LoopRun()

    def answer(step: LoopStep) -> Outputs:
      outputs = side.answer(step)
      run.add(step, outputs)
      if leads:
        self._draws[step.made.method].offer(1, step.nbytes, lambda _: step)
      return outputs

    side.reset()
    outputs = self.loop.run(sample, answer, max_calls)
    if leads:
      self._last_led, self._led_run = index, run
      if run.count and not self._depends_on_the_module:
        self._try_out(side, sample, outputs, run.count)
    elif index == self._last_led and run.first_method != self._led_run.first_method:
      # Before any answer, nothing but what the loop has kept can tell two sides apart.
      raise self._keeps_answers(sample)
    return outputs

  def _keeps_answers(self, sample: Call) -> LoopError:
    return LoopError(
      f"{self.loop.name} makes other calls when sample {sample.samples.name(0)} is repeated, so "
      "one file's answers may stand in for another's. Keep no cache outside the function."
    )

  def _try_out(self, side: StepSide, sample: Call, outputs: Outputs, calls: int) -> None:
    """Raises if the loop's result is a matter of chance, or has long ignored the module."""
    repeated = LoopRun()

    def answer(step: LoopStep) -> Outputs:
      repeated.count += 1
      return side.answer(step)

    side.reset()
    if first_difference(outputs, self.loop.run(sample, answer), BY_DTYPE, ""):
      raise LoopError(
        f"{self.loop.name} gives another result when sample {sample.samples.name(0)} is repeated. "
        "Seed its random generator inside it, keep nothing from one sample to the next, and turn "
        "off any dropout."
      )
    if repeated.count != calls:
      raise self._keeps_answers(sample)
    self._depends_on_the_module = dependence.is_shown(self.loop, side, sample, outputs, calls)
    self._samples_tried += 1
    if self._samples_tried >= _MAX_SAMPLES_TRIED:
      self.require_dependence()

  def require_dependence(self) -> None:
    """Raises unless some sample has shown that the result depends on the module."""
    if not self._depends_on_the_module:
      raise LoopError(
        f"What {self.loop.name} returns does not depend on the module's answers, so any file would "
        "pass. Return those answers, or what is made from them."
      )

  def compare(self, target_id: str, reference_id: str, expected: Outputs, actual: Outputs) -> None:
    """Adds the sample that a target and the reference have just had to the target's `growth`."""
    growth, own = self.growth[target_id], self.latest[target_id]
    growth.samples += 1
    shared = [name for name in expected if name in actual]
    if any(expected[name].shape != actual[name].shape for name in shared):
      growth.other_lengths += 1
    theirs = self.latest.get(reference_id)
    if theirs:
      growth.other_counts += theirs.count != own.count
      for number, (right, given) in enumerate(zip(theirs.answers, own.answers, strict=False)):
        for name in right:
          if name in given:
            growth.add(name, number, right[name], given[name])
      return
    # The reference has made no calls, but a result may have a row for each.
    for name in shared:
      if actual[name].shape[:1] == (own.count,) and expected[name].ndim:
        for number in range(min(own.count, len(expected[name]), _MAX_FOLLOWED_CALLS)):
          growth.add(name, number, expected[name][number, ...], actual[name][number, ...])
