"""The calls that the options ask for, as a trace function."""

import dataclasses
import math
import re
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from pyiree_tf_support.backends.prebuilt.matching import NoSuchFunction
from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.datasets.input_files import StoredArray
from pyiree_tf_support.engine.check_options import CheckOptions
from pyiree_tf_support.engine.generation.suited_inputs import SuitedInputs
from pyiree_tf_support.models import inputs
from pyiree_tf_support.models.inputs import Generated, Input
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support.errors import UsageError, summarize_exception
from pyiree_tf_support.traces.call import READ_VARIABLES
from pyiree_tf_support.traces.trace import Trace
from pyiree_tf_support.values import generators, structure, text
from pyiree_tf_support.values.tolerance import Tolerance

MAX_ROUNDS = 10_000

Note = Callable[[str], None]


@dataclasses.dataclass(frozen=True)
class PlannedCall:
  """A call whose leaves may be `Generated` or `StoredArray`, as well as values."""

  method: str
  args: Sequence[Any]
  kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
  tolerance: Tolerance = Tolerance()
  reinitialized: bool = False

  def make(self, module: Any) -> None:
    if self.reinitialized:
      module._reinitialize()
    args, kwargs = structure.map_leaves((self.args, self.kwargs), _value)
    module._call(self.method, *args, **kwargs, **dataclasses.asdict(self.tolerance))


def _value(leaf: Any) -> Any:
  if isinstance(leaf, Generated):
    return leaf.make()
  return leaf.array if isinstance(leaf, StoredArray) else leaf


@dataclasses.dataclass(frozen=True)
class CallPlan:
  """`trace` is the saved trace that they were copied from, if they were.

  Attributes:
    is_rejected: TensorFlow is known to reject the first call, so nothing is worth compiling.
  """

  calls: Sequence[PlannedCall]
  rounds: int = 1
  trace: Path | None = None
  warnings: Sequence[str] = ()
  is_rejected: bool = False

  def methods(self) -> list[str]:
    return list(dict.fromkeys(c.method for c in self.calls if c.method != READ_VARIABLES))

  def in_order(self) -> list[PlannedCall]:
    return list(self.calls) * self.rounds

  def without(self, methods: Collection[str]) -> "CallPlan":
    """A method's variables are read just after it, so that goes with it."""
    kept, method = [], ""
    for call in self.calls:
      method = method if call.method == READ_VARIABLES else call.method
      kept += [call] * (method not in methods)
    return dataclasses.replace(self, calls=kept)

  def only(self, method: str) -> "CallPlan":
    return self.without(set(self.methods()) - {method})

  def changes_state(self, method: str) -> bool:
    return any(call.method == READ_VARIABLES for call in self.only(method).calls)

  def method_at(self, index: int) -> str:
    calls = self.in_order()[: index + 1]
    return next((c.method for c in reversed(calls) if c.method != READ_VARIABLES), READ_VARIABLES)

  def within_reach_of(self, runner: Runner, is_chosen: bool, note: Note) -> "CallPlan":
    """Returns the calls that a prebuilt file can make. It must have those that were `is_chosen`."""
    kept, lacking, reset = [], {}, False
    for call in self.calls:
      reset |= call.reinitialized
      if call.method == READ_VARIABLES:
        note("A compiled file does not show its variables, so those were not compared.")
        continue
      arguments = structure.map_leaves((call.args, call.kwargs), _stand_in)
      bound = runner.executable.model.bind(call.method, *arguments)
      try:
        runner.executable.compile(bound.graph, bound.inputs)
      except NoSuchFunction as error:
        lacking[call.method] = error
        continue
      kept.append(dataclasses.replace(call, reinitialized=reset))
      reset = False
    if lacking and (is_chosen or not kept):
      raise next(iter(lacking.values()))
    if lacking:
      note(f"Not checked, since {runner.id} has no such function: {', '.join(lacking)}.")
    return dataclasses.replace(self, calls=kept)


def from_trace(trace: Trace, options: CheckOptions, model: Model, note: Note) -> CallPlan:
  calls, reset = [], False
  for call in trace:
    reset |= call.reinitialized
    if not call.failure:
      calls.append(
        PlannedCall(call.method, call.inputs, call.kwargs, Tolerance(call.rtol, call.atol), reset)
      )
      reset = False
  if not calls:
    raise UsageError(f"No call in {options.trace} gave a result. Give the reference's trace.")
  if len(calls) < len(trace.calls):
    note(f"The calls that failed in {options.trace} were left out.")
  for made in (made for made in calls if made.method != READ_VARIABLES):
    _require_method(made.method, model)
    model.bind(made.method, made.args, made.kwargs)
  return CallPlan(calls, _rounds(options, 1), options.trace)


def from_files(
  files: Sequence[StoredArray], options: CheckOptions, model: Model, note: Note
) -> CallPlan:
  methods = _methods(options, model, note, needs_signature=False)
  if len(methods) > 1 and not options.method:
    if "serving_default" not in methods:
      raise UsageError(f"Say which method the inputs are for: --method {' or '.join(methods)}")
    methods = ["serving_default"]
    note("Only serving_default was called. Choose another method with --method.")
  calls = []
  for name in methods:
    method = model.methods[name]
    if method.parameters is None:
      args = [stored for stored in files if stored.name is None]
      calls.append(PlannedCall(name, args, {s.name: s for s in files if s.name is not None}))
    else:
      wanted = inputs.inputs_of(method.parameters, model.instance)
      stored = inputs.assign_files(name, wanted, files, note)
      calls.append(PlannedCall(name, inputs.nested(method.parameters, stored)))
  return _finished(calls, options, model)


def from_signatures(options: CheckOptions, model: Model, note: Note) -> CallPlan:
  shapes = [_named_numbers("--shape", option) for option in options.shape]
  ranges = [_named_numbers("--range", option) for option in options.range]
  methods = _methods(options, model, note, needs_signature=not shapes)
  by_method = {name: _inputs(name, model, shapes) for name in methods}
  everything = [item for items in by_method.values() for item in items]
  for name, _ in (*shapes, *ranges):
    if name and not inputs.named(name, everything):
      raise UsageError(f"No input is named {name!r}. There are: {inputs.listed(everything)}.")
  plain: list[PlannedCall] = []
  edgy, warnings, is_rejected = [], [], False
  for name, items in by_method.items():
    method = model.methods[name]
    bounds = [[(), *_for(item, items, ranges, False)][-1] for item in items]
    suited = SuitedInputs(model, method, items, note) if method.parameters is not None else None
    for sizes in _sweep(items, shapes):
      if suited:
        values = suited.choose(sizes, bounds)
        is_rejected |= suited.is_rejected and not plain
        warnings += [suited.warning] * bool(suited.warning)
      else:
        values = list(map(inputs.generated, items, sizes, map(tuple, bounds)))
      plain.append(PlannedCall(name, inputs.nested(method.parameters, values)))
      if suited and suited.second_choice:
        plain.append(PlannedCall(name, inputs.nested(method.parameters, suited.second_choice)))
      if options.edge_values and values:
        edgy.append(PlannedCall(name, inputs.nested(method.parameters, list(map(_edgy, values)))))
  plan = _finished(plain + edgy, options, model)
  return dataclasses.replace(plan, warnings=list(dict.fromkeys(warnings)), is_rejected=is_rejected)


def _edgy(value: Any) -> Any:
  if not isinstance(value, Generated) or value.generator is generators.padding_mask:
    return value
  is_float_id = value.generator is generators.whole_numbers and "float" in value.dtype
  bounds = (0, value.bounds[1] - 1) if is_float_id else value.bounds
  return dataclasses.replace(value, generator=generators.edge_values, bounds=bounds)


def _sweep(items: Sequence[Input], shapes: Sequence[tuple[str, Any]]) -> list[list[Any]]:
  """Returns the shape of each input, or None, for each call. Inputs go through theirs in step."""
  given = [[s for option in _for(item, items, shapes, True) for s in option] for item in items]
  counts = {len(each) for each in given} - {0, 1}
  if len(counts) > 1:
    raise UsageError("Give each input one --shape, or as many as the others have.")
  calls = range(max(counts, default=1))
  return [[each[call % len(each)] if each else None for each in given] for call in calls]


def _inputs(name: str, model: Model, shapes: Sequence[tuple[str, Any]]) -> list[Input]:
  if model.methods[name].parameters is not None:
    return inputs.inputs_of(model.methods[name].parameters, model.instance)
  if any(label for label, _ in shapes):
    raise UsageError(
      f"{name} has no signature to name inputs. Give each --shape in order, unnamed."
    )
  return [Input((f"input {i}",), tf.TensorSpec(None)) for i in range(len(shapes))]


def _for(
  item: Input, items: Sequence[Input], options: Sequence[tuple[str, Any]], may_repeat: bool
) -> list[Any]:
  """Returns the options that name an input. One with no name is for all the others."""
  if own := [value for name, value in options if any(i is item for i in inputs.named(name, items))]:
    return own
  unnamed = [value for name, value in options if not name]
  if len(unnamed) < 2 or may_repeat and len(items) == 1:
    return unnamed
  if len(unnamed) != len(items):
    raise UsageError(f"Start each --shape and --range with NAME=, for {inputs.listed(items)}.")
  return [next(value for value, other in zip(unnamed, items, strict=True) if other is item)]


def _named_numbers(flag: str, option: str) -> tuple[str, list[Any]]:
  """Returns a range's two ends, or a list of the shapes that `1,8/16` stands for."""
  name, _, value = option.rpartition("=")
  words = re.findall(r"[^,x×\s()\[\]]+", re.sub(r"\s*/\s*", "/", value))
  if flag == "--shape":
    axes = [word.split("/") for word in words]
    counts = {len(sizes) for sizes in axes} - {1}
    if len(counts) > 1 or not all(size.isdecimal() for sizes in axes for size in sizes):
      raise UsageError(f"Cannot read --shape {option}. Give sizes, as in --shape images=1,28,28,3")
    calls = range(max(counts, default=1))
    return name, [[int(sizes[call % len(sizes)]) for sizes in axes] for call in calls]
  try:
    numbers = list(map(float, words))
  except ValueError:
    numbers = []
  if not (len(numbers) == 2 and 0 < numbers[1] - numbers[0] < math.inf):
    raise UsageError(f"Cannot read --range {option}. Give low and high, as in --range ids=0,1000")
  return name, numbers


def _methods(options: CheckOptions, model: Model, note: Note, needs_signature: bool) -> list[str]:
  for name in options.method:
    _require_method(name, model)
  names = list(options.method) or model.distinct_methods()
  declared = [name for name in names if model.methods[name].parameters is not None]
  lacking = ", ".join(name for name in names if name not in declared)
  if lacking and needs_signature and (options.method or not declared):
    raise UsageError(f"There is no input signature for {lacking}. Give --input or --shape.")
  if options.method or not declared:
    return names
  if lacking:
    note(f"Not checked, for lack of an input signature: {lacking}. Use --method with --input.")
  return declared


def _require_method(name: str, model: Model) -> None:
  if name not in model.methods:
    raise UsageError(model.no_such_method(name, list(model.methods)))


def _finished(calls: Sequence[PlannedCall], options: CheckOptions, model: Model) -> CallPlan:
  """Traces each call now, so that a mistake in the model is not taken for a backend's."""
  made: list[PlannedCall] = []
  last: list[PlannedCall] = []
  for call in calls:
    args, kwargs = structure.map_leaves((call.args, call.kwargs), _stand_in)
    try:
      graph = model.bind(call.method, args, kwargs).graph
    except Exception as error:
      if model.methods[call.method].parameters is not None:
        raise
      raise UsageError(
        f"Cannot call {call.method} with {text.describe([*args, *kwargs.values()])} "
        f"({summarize_exception(error)}). It has no input signature to convert inputs to, so give "
        "the dtypes and shapes that it expects."
      ) from None
    # What changes a SavedModel's state outside a signature takes later calls off the user's folder.
    leaves_folder = graph.written and model.entries and call.method not in model.instance.signatures
    into = last if leaves_folder and not options.method else made
    into += [call, PlannedCall(READ_VARIABLES, ())] if graph.written else [call]
  made = [dataclasses.replace(call, tolerance=options.tolerance) for call in made + last]
  # State shows only in a second call, and a converter may add some that the model does not have.
  return CallPlan(made, _rounds(options, 2))


def _stand_in(leaf: Any) -> Any:
  if isinstance(leaf, Generated):
    return np.zeros(leaf.shape, tf.as_dtype(leaf.dtype).as_numpy_dtype)
  return _value(leaf)


def _rounds(options: CheckOptions, default: int) -> int:
  rounds = default if options.rounds is None else options.rounds
  if not 1 <= rounds <= MAX_ROUNDS:
    raise UsageError(f"--rounds must be from 1 to {MAX_ROUNDS}, not {rounds}.")
  return rounds
