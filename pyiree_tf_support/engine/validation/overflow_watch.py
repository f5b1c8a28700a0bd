"""Looking in every call of a validation for an overflow that the runtime `fp16` hides.

XNNPACK keeps some ops in float32, and a phone's GPU does not. So each call is also made on two
copies of the target, of which one has float16's range. Both compute in float32 on the same kernels,
and keep their own state, so only an overflow can set their answers apart.
"""

from pyiree_tf_support.backends.litert_runtimes import half
from pyiree_tf_support.diagnosis import overflow_facts as facts
from pyiree_tf_support.diagnosis.files import margins
from pyiree_tf_support.diagnosis.quantization import half_verdict
from pyiree_tf_support.diagnosis.result import FAILING, Diagnosis
from pyiree_tf_support.engine.validation.batches import Samples
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs
from pyiree_tf_support.engine.validation.target import ValidationTarget
from pyiree_tf_support.support.errors import Failure, Status


class OverflowWatch:
  """Follows one target's calls, until an overflow spoils one. It is idle for other runtimes.

  Attributes:
    spoiled: The sample that shows the overflow, unless that needs the calls of a user's loop.
    doubts: Why an overflow could not be ruled out.
    caveats: Why none could be looked for.
  """

  def __init__(self, target: ValidationTarget) -> None:
    self._target = target
    self._is_watching = target.traits.is_in_half_precision and target.settings.diagnose
    self._copies: list[ValidationTarget] = []  # With float32's range, and with float16's.
    self._has_overflowing_run = False
    self._found: facts.SampleOverflows | None = None
    self.spoiled: Samples | None = None
    self.doubts: list[facts.OverflowsNotRuledOut] = []
    self.caveats: list[facts.OverflowsNotLookedFor] = []

  def reset(self) -> None:
    for each in self._copies:
      each.reset()

  def follow(self, call: Call) -> None:
    """Makes a call that the target has answered."""
    if not self._is_watching:
      return
    answers: list[Outputs] = []
    try:
      self._copies = self._copies or self._target.in_place_of_fp16(half.with_each_range())
      for each in self._copies:
        answers.append(each.answer(call).outputs)
    except Exception as error:
      self._give_up(call, Failure.of(error), plain_has_run=bool(answers))
      return
    if answers:
      self._has_overflowing_run = True
      self._compare(call, plain=answers[0], overflowing=answers[1])
    self._is_watching = bool(answers) and not self._found

  def _give_up(self, call: Call, failure: Failure, plain_has_run: bool) -> None:
    """Stops watching. A file that the copies cannot run at all is not held to be in doubt."""
    self._is_watching = False
    has_died = failure.status in (Status.CRASH, Status.TIMEOUT)
    if plain_has_run and (self._has_overflowing_run or has_died):
      self.doubts.append(facts.OverflowsNotRuledOut(call.samples.name(0), failure))
    else:
      self.caveats.append(facts.OverflowsNotLookedFor(self._target.id, failure))

  def _compare(self, call: Call, plain: Outputs, overflowing: Outputs) -> None:
    is_a_step = isinstance(call, LoopStep)
    for name, right in plain.items():
      given = overflowing[name]
      if given.shape == right.shape and not margins.difference(given, right).any():
        continue
      pairs = [(given, right)]
      if not is_a_step and call.has_rows(right) and given.shape == right.shape:
        pairs = list(zip(call.rows(name, given), call.rows(name, right), strict=True))
      for row, pair in enumerate(pairs):
        if half_verdict.is_spoiled(*pair):
          self._found = facts.SampleOverflows(call.samples.name(row), name)
          self.spoiled = None if is_a_step else call.samples[[row]]
          return

  def graver_than(self, examined: Diagnosis | None) -> Diagnosis | None:
    """Returns the diagnosis of the overflow, if there is one and `examined` would let it pass."""
    if not self._found or (examined and examined.verdict in FAILING):
      return None
    return half_verdict.of_overflow(self._found)
