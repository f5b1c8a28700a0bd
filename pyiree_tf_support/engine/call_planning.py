"""Planning the calls of a check: from a saved trace, from input files, or from the signatures."""

import dataclasses
from collections.abc import Sequence

import tensorflow as tf

from pyiree_tf_support.datasets.input_files import StoredArray
from pyiree_tf_support.engine.check_options import CheckOptions
from pyiree_tf_support.engine.generation.suited_inputs import InputValue, SuitedInputs
from pyiree_tf_support.engine.input_options import ShapesAndRanges
from pyiree_tf_support.engine.planned_calls import CallPlan, Note, PlannedCall
from pyiree_tf_support.models import inputs
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.inputs import Generated, Input
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.reports import check_facts as facts
from pyiree_tf_support.support.errors import UsageError, summarize_exception
from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import generators, text
from pyiree_tf_support.values.tolerance import Tolerance

# Every call is kept in memory, so a mistyped `--rounds` must not ask for millions.
MAX_ROUNDS = 10_000
# State shows only in a second call, and a converter may add some that the model does not have.
_DEFAULT_ROUNDS = 2
_DEFAULT_METHOD = "serving_default"


def from_trace(trace: Trace, options: CheckOptions, model: Model, note: Note) -> CallPlan:
  """Plans the calls of a saved trace that gave a result."""
  calls = []
  is_reset_due = False  # If a call after a reset is left out, the next kept one must reset.
  for call in trace:
    if call.reinitialized:
      is_reset_due = True
    if not call.failure:
      tolerance = Tolerance(call.rtol, call.atol)
      calls.append(PlannedCall(call.method, call.inputs, call.kwargs, tolerance, is_reset_due))
      is_reset_due = False
  if not calls:
    raise UsageError(f"No call in {options.trace} gave a result. Give the reference's trace.")
  if len(calls) < len(trace.calls):
    note(facts.FailedCallsLeftOut(str(options.trace)))
  for planned in calls:
    if planned.method != READ_VARIABLES:
      model.require_method(planned.method)
      model.bind(planned.method, planned.args, planned.kwargs)  # Raises if they do not fit.
  return CallPlan(calls, _rounds(options, default=1), options.trace)


def from_files(
  files: Sequence[StoredArray], options: CheckOptions, model: Model, note: Note
) -> CallPlan:
  """Plans a call with these arrays, of each method that was named, or else of the obvious one."""
  methods = _methods_to_call(options, model, note, needs_signature=False)
  if len(methods) > 1 and not options.method:
    if _DEFAULT_METHOD not in methods:
      raise UsageError(f"Say which method the inputs are for: --method {' or '.join(methods)}")
    methods = [_DEFAULT_METHOD]
    note(facts.OnlyDefaultMethodCalled(_DEFAULT_METHOD))
  calls = [_call_with_files(name, files, model, note) for name in methods]
  return _plan_of(calls, options, model)


def _call_with_files(
  name: str, files: Sequence[StoredArray], model: Model, note: Note
) -> PlannedCall:
  """Plans one call of a method, with the stored arrays as its arguments."""
  parameters = model.methods[name].parameters
  if parameters is None:
    # With no signature to go by, named arrays become keywords and the others go in order.
    args = [stored for stored in files if stored.name is None]
    kwargs = {stored.name: stored for stored in files if stored.name is not None}
    return PlannedCall(name, args, kwargs)
  assigned = inputs.assign_files(name, inputs.inputs_of(parameters, model.instance), files, note)
  return PlannedCall(name, inputs.nested(parameters, assigned))


def from_signatures(options: CheckOptions, model: Model, note: Note) -> CallPlan:
  """Plans calls of each method on generated inputs."""
  asked = ShapesAndRanges(options.shape, options.range)
  methods = _methods_to_call(options, model, note, needs_signature=not asked.shapes)
  inputs_by_method = {name: _inputs_of(name, model, asked) for name in methods}
  asked.require_known_names([item for items in inputs_by_method.values() for item in items])
  generated = _GeneratedCalls(model, asked, note)
  for name, items in inputs_by_method.items():
    if model.methods[name].parameters is None:
      generated.add_without_signature(name, items)
    else:
      generated.add_with_signature(name, items)
  calls = generated.plain + generated.edge if options.edge_values else generated.plain
  return dataclasses.replace(
    _plan_of(calls, options, model),
    warnings=list(dict.fromkeys(generated.warnings)),
    is_rejected=generated.is_first_rejected,
  )


class _GeneratedCalls:
  """Calls on generated inputs, one for each shape that was asked for.

  Attributes:
    plain: The calls on ordinary values.
    edge: The same calls on edge values.
    warnings: Why some of the inputs say little about the model.
    is_first_rejected: TensorFlow rejects the very first call.
  """

  def __init__(self, model: Model, asked: ShapesAndRanges, note: Note) -> None:
    self._model = model
    self._asked = asked
    self._note = note
    self.plain: list[PlannedCall] = []
    self.edge: list[PlannedCall] = []
    self.warnings: list[Fact] = []
    self.is_first_rejected = False

  def add_with_signature(self, name: str, items: Sequence[Input]) -> None:
    """Adds a method's calls, with sizes and values that suit what its graph does with them."""
    bounds = self._asked.bounds_of(items)
    suited = SuitedInputs(self._model, self._model.methods[name], items, self._note)
    for shapes in self._asked.shapes_by_call(items):
      values = suited.choose(shapes, bounds)
      if suited.is_rejected and not self.plain:
        self.is_first_rejected = True
      if suited.warning:
        self.warnings.append(suited.warning)
      self._add(name, values)
      if suited.second_choice:
        self.plain.append(self._call(name, suited.second_choice))

  def add_without_signature(self, name: str, items: Sequence[Input]) -> None:
    bounds = self._asked.bounds_of(items)
    for shapes in self._asked.shapes_by_call(items):
      values = [inputs.generated(item, shapes[i], bounds[i]) for i, item in enumerate(items)]
      self._add(name, values)

  def _add(self, name: str, values: Sequence[InputValue]) -> None:
    """Adds a call on these values, and one on edge values if the method has any input."""
    self.plain.append(self._call(name, values))
    if values:
      self.edge.append(self._call(name, [_with_edge_values(value) for value in values]))

  def _call(self, name: str, values: Sequence[InputValue]) -> PlannedCall:
    return PlannedCall(name, inputs.nested(self._model.methods[name].parameters, values))


def _with_edge_values(value: InputValue) -> InputValue:
  """Returns the input with a generator of edge values in place of its own.

  A mask, and the layout of a ragged or sparse input, stay as they are.
  """
  if not isinstance(value, Generated) or value.generator is generators.padding_mask:
    return value
  bounds = value.bounds
  if value.generator is generators.whole_numbers and "float" in value.dtype:
    bounds = (0, bounds[1] - 1)  # A range of floats includes its end, which is no id.
  return dataclasses.replace(value, generator=generators.edge_values, bounds=bounds)


def _inputs_of(name: str, model: Model, asked: ShapesAndRanges) -> list[Input]:
  """Returns a method's flat inputs. One with no signature gets an input for each `--shape`."""
  parameters = model.methods[name].parameters
  if parameters is not None:
    return inputs.inputs_of(parameters, model.instance)
  if any(option.name for option in asked.shapes):
    raise UsageError(
      f"{name} has no signature to name inputs. Give each --shape in order, unnamed."
    )
  return [Input((f"input {i}",), tf.TensorSpec(None)) for i in range(len(asked.shapes))]


def _methods_to_call(
  options: CheckOptions, model: Model, note: Note, needs_signature: bool
) -> list[str]:
  """Returns the methods that `--method` names.

  By default, it returns those that have an input signature, or all of them if none has one. With
  `needs_signature`, choosing a method that lacks one is an error.
  """
  for name in options.method:
    model.require_method(name)
  names = list(options.method) or model.distinct_methods()
  declared = [name for name in names if model.methods[name].parameters is not None]
  lacking = [name for name in names if name not in declared]
  if declared and not options.method:
    if lacking:
      note(facts.MethodsLackSignature(tuple(lacking)))
    return declared
  if lacking and needs_signature:
    raise UsageError(
      f"There is no input signature for {', '.join(lacking)}. Give --input or --shape."
    )
  return names


def _plan_of(calls: Sequence[PlannedCall], options: CheckOptions, model: Model) -> CallPlan:
  """Returns a plan of these calls, which reads the variables after each one that assigns to any."""
  early: list[PlannedCall] = []
  late: list[PlannedCall] = []
  for call in calls:
    if not _traced(call, model).written:
      early.append(call)
    elif _is_outside_signatures(call, model) and not options.method:
      # Such a method runs in another program than the signatures, which then have stale variables.
      # Later calls would fall back on our own export, and no longer test the user's SavedModel. So
      # it goes last.
      late += [call, PlannedCall(READ_VARIABLES, ())]
    else:
      early += [call, PlannedCall(READ_VARIABLES, ())]
  ordered = [dataclasses.replace(call, tolerance=options.tolerance) for call in early + late]
  return CallPlan(ordered, _rounds(options, default=_DEFAULT_ROUNDS))


def _is_outside_signatures(call: PlannedCall, model: Model) -> bool:
  """Whether the model is a SavedModel, and the method is none of its signatures."""
  return bool(model.entries) and call.method not in model.instance.signatures


def _traced(call: PlannedCall, model: Model) -> Graph:
  """Returns the graph of a call.

  Tracing it now keeps a mistake in the model from being taken for a backend's.
  """
  args, kwargs = call.stand_ins()
  try:
    return model.bind(call.method, args, kwargs).graph
  except Exception as error:
    if model.methods[call.method].parameters is not None:
      raise
    raise UsageError(
      f"Cannot call {call.method} with {text.describe([*args, *kwargs.values()])} "
      f"({summarize_exception(error)}). It has no input signature to convert inputs to, so give "
      "the dtypes and shapes that it expects."
    ) from None


def _rounds(options: CheckOptions, default: int) -> int:
  rounds = default if options.rounds is None else options.rounds
  if not 1 <= rounds <= MAX_ROUNDS:
    raise UsageError(f"--rounds must be from 1 to {MAX_ROUNDS}, not {rounds}.")
  return rounds
