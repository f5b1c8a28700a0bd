"""Explaining values that differ: rounding or a fault, and at which op."""

from collections.abc import Sequence

from pyiree_tf_support.diagnosis.budget import Undecided
from pyiree_tf_support.diagnosis.graph import history, kernels
from pyiree_tf_support.diagnosis.graph.history import TracedCall
from pyiree_tf_support.diagnosis.inquiries.inquiry import Inquiry
from pyiree_tf_support.diagnosis.inquiries.model_facts import (
  AddedState,
  ExplainedByRounding,
  FaultInAnotherCall,
  Float64Errors,
  LaterFinding,
  NamedCulprit,
  NoOpBlamed,
  NotRounding,
  OpRole,
  RoundingProof,
  TracedApart,
)
from pyiree_tf_support.diagnosis.obstacles import Hindered, Obstacle
from pyiree_tf_support.diagnosis.result import PassingTolerance, Scope, Verdict
from pyiree_tf_support.diagnosis.rounding import whole_trace
from pyiree_tf_support.diagnosis.rounding.measures import PerElement, magnitude
from pyiree_tf_support.diagnosis.search import added_state, controls, describing, static_shapes
from pyiree_tf_support.diagnosis.search.evidence import Evidence
from pyiree_tf_support.diagnosis.search.mismatches import (
  LargestErrors,
  MismatchSearch,
  SearchResult,
)
from pyiree_tf_support.diagnosis.search.tipping import Tip
from pyiree_tf_support.diagnosis.search.wrong_value import WrongValue, wrong_output
from pyiree_tf_support.support.facts import Fact, Statement
from pyiree_tf_support.traces import compare
from pyiree_tf_support.values import dtypes
from pyiree_tf_support.values.tolerance import Tolerance


class WrongValueInquiry(Inquiry):
  """The inquiry into a target whose outputs are not the reference's."""

  def _investigate(self) -> Evidence | None:
    """Searches for a fault, reports the verdict, and returns the evidence for a reproducer."""
    result = SearchResult()  # The search fills this in, so that an error loses nothing found.
    with self._catching_errors():
      self._require_the_same_model()
      if evidence := self._report_added_state():
        return evidence
      new_session = self._executable.new_session
      search = MismatchSearch(
        self._target, new_session, self._calls, self._compile_to_find_route, result
      )
      search.run(on_likely_fault=self._start_reproducer_early)

    evidence = self._report_verdict(result)
    if result.float64_errors is None:
      # There was no replay in float64, as for a graph that draws random numbers. So no result is
      # known to be right, and the reference's cannot serve a reproducer.
      return evidence
    self._report_float64_errors(result.float64_errors)
    if evidence:
      return evidence
    if result.unspecified_op or self._diagnosis.verdict == Verdict.ROUNDING:
      return None  # The target is allowed to differ, so there is no bug to reproduce.
    return self._repeat_first_difference()

  def _report_verdict(self, result: SearchResult) -> Evidence | None:
    """Reports what the search found. Returns its evidence, unless quantisation may excuse that."""
    evidence = result.evidence
    if evidence and controls.may_be_quantisation(self._target, evidence):
      self._report_quantisation(evidence)
      return None
    if result.faulty_call:
      self._report_fault(result.faulty_call, result)
    else:
      self._report_no_fault(result)
    return evidence

  def _repeat_first_difference(self) -> Evidence | None:
    """Returns the first call that differs as evidence, where the search has none smaller."""
    evidence = None
    with self._catching_errors():
      calls = history.leading_to(history.first_differing(self._calls), self._calls)
      evidence = self._repeat_on_whole_module(calls)
    return evidence

  def _require_the_same_model(self) -> None:
    """Raises `Undecided` where the two sides' values are not of the same computation."""
    if not any(call.differing for call in self._calls):
      raise Undecided("the two sides return different structures")
    if self._case.settings.static_shapes:
      static_shapes.require_the_same_model(self._session.model, self._calls)

  def _compile_to_find_route(self, call: TracedCall) -> str | None:
    """Returns the route by which the backend compiles a call, or None if it has only one.

    A route is one of a backend's ways to compile a model: IREE has two. The route may differ from
    call to call, and is known only once the call is compiled.
    """
    if not self._case.route:
      return None
    return self._executable.compile(call.graph, call.inputs)

  def _repeat_on_whole_module(self, calls: Sequence[TracedCall]) -> Evidence | None:
    """Makes the calls again on the user's whole module, and judges the last as the test did.

    Its first differing output is held to the reference's value and the test's tolerance, and not to
    float64. Returns evidence if it still differs, and None if it matches now or a call fails.
    """
    output = calls[-1].differing[0]
    expected = kernels.widen(output.expected)
    limit: PerElement = 0.0  # Anything but floats must be equal.
    if dtypes.is_inexact(expected.dtype):
      rtol, atol = output.tolerance.resolve(output.expected.dtype)
      limit = atol + rtol * magnitude(expected)
    attempt = self._target.attempt_module(self._session.model, calls)
    if attempt.failure:
      return None
    actual = attempt.outputs[output.position]
    wrong = WrongValue(output.position, actual, expected, limit, output.expected.dtype)
    return Evidence(attempt, nodes=None, wrong=wrong) if wrong.is_wrong else None

  def _report_added_state(self) -> Evidence | None:
    """Reports a fault if the compiled program remembers calls that should change nothing.

    Returns the evidence for that fault. Otherwise it reports nothing and returns None.
    """
    call = history.first_differing(self._calls)
    self._budget.begin(f"repeating {call} without the calls before it")
    calls = added_state.calls_that_show_it(call, self._calls, self._executable.new_session)
    evidence = self._repeat_on_whole_module(calls) if calls else None
    if not evidence:
      return None
    assert evidence.wrong
    self._set(verdict=Verdict.FAULT, call=call.number, scope=Scope.MODULE)
    self._add_facts(NotRounding())
    self._add_reason(NoOpBlamed(AddedState(str(call))))
    self._add_facts(wrong_output(evidence.wrong))
    return evidence

  def _report_quantisation(self, evidence: Evidence) -> None:
    """Gives no verdict on a wrong value, since the backend was told to give up precision."""
    self._leave_undetermined(Hindered(Obstacle.ASKED_TO_QUANTISE))
    if evidence.culprit:
      self._add_facts(NamedCulprit(OpRole.PERHAPS_QUANTISED, describing.blamed_op(evidence)))

  def _report_fault(self, call: TracedCall, result: SearchResult) -> None:
    """Reports a fault in `call`, with the op to blame if the search found one."""
    self._set(verdict=Verdict.FAULT, call=call.number)
    evidence = result.evidence
    if evidence and evidence.culprit:
      self._report_culprit(OpRole.FIRST_FAULTY, evidence)
    else:
      self._add_facts(NotRounding())
      self._report_no_culprit(evidence, result.ops_checked)
    first = history.first_differing(self._calls)
    # An earlier call may have spoiled a variable, or the first difference may be only rounding.
    if call is not first:
      is_earlier = self._calls.index(call) < self._calls.index(first)
      self._add_facts(FaultInAnotherCall(str(call), is_earlier))

  def _report_no_fault(self, result: SearchResult) -> None:
    """Reports rounding, but only if the search got to its end and left no doubt."""
    doubt = self._first_doubt(result)
    if doubt is None:
      self._report_rounding(result.ops_skipped)
    elif result.unspecified_op and not self._stopped_by:
      # An op with several right results says more than the doubts that follow from it.
      self._leave_undetermined(result.unspecified_op)
    elif result.tip and not result.unspecified_op:
      # So does a comparison that rounding has tipped, even if the search was stopped after it.
      self._report_tipped_choice(result.tip)
    else:
      self._leave_undetermined(doubt)

  def _first_doubt(self, result: SearchResult) -> Statement | None:
    """Returns the first reason not to call the differences rounding, or None if there is none."""
    if self._stopped_by:  # The search raised, so it has not seen everything.
      return self._stopped_by
    if result.doubts:
      return result.doubts[0]
    doubts = self._doubts_beyond_floats()
    return doubts[0] if doubts else None

  def _doubts_beyond_floats(self) -> list[Fact]:
    """Returns what is wrong with the trace that no rounding of floats can explain.

    The traces are compared again with a tolerance so loose that every float passes. What remains is
    something else, such as a later call that failed.
    """
    loose_enough = whole_trace.passing_tolerance(self._calls)
    reference, target = self._case.reference.trace, self._case.target.trace
    doubts: list[Fact] = []
    for finding in compare.findings(reference, target, Tolerance(loose_enough, loose_enough)):
      doubts.append(LaterFinding(finding.index + 1, finding.message))
    for call in self._calls:
      # The call is in the trace, but the reference ran no call with the same graph.
      if call.number and call.reference_inputs is None:
        doubts.append(TracedApart(str(call)))
    return doubts

  def _report_rounding(self, ops_skipped: bool) -> None:
    """Reports rounding, with the least tolerance at which the test would pass."""
    tolerance = whole_trace.passing_tolerance(call for call in self._calls if call.differing)
    proof = RoundingProof.NEAR_AS_TENSORFLOW if ops_skipped else RoundingProof.EACH_OP
    self._set(verdict=Verdict.ROUNDING, tolerance=tolerance)
    self._add_reason(ExplainedByRounding(proof))
    self._add_facts(PassingTolerance(tolerance))

  def _report_tipped_choice(self, tip: Tip) -> None:
    """Names a comparison, argmax or the like that rounding has tipped the other way.

    The op is right on both sides, so it is no fault. But the two sides compute different things
    after it, so rounding cannot be proved either, and the verdict stays undetermined.
    """
    self._name_op(tip.node)
    self._add_facts(tip.as_fact(self._case.reference.trace.backend_name, self._target.backend_id))
    self._leave_undetermined(Hindered(Obstacle.TIPPED_COMPARISON))

  def _report_float64_errors(self, errors: LargestErrors) -> None:
    """Reports how far each side is from the float64 result."""
    self._set(reference_error=errors.reference, target_error=errors.target)
    self._add_facts(
      Float64Errors(
        reference=self._case.reference.trace.backend_name,
        reference_error=errors.reference,
        target=self._target.backend_id,
        target_error=errors.target,
      )
    )
