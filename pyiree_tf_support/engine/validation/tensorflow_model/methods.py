"""A model's method, in the plain terms that the engine works in."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from pyiree_tf_support.backends.runner import Runner
from pyiree_tf_support.datasets.dataset import Wanted
from pyiree_tf_support.engine.validation.calls import Call, LoopStep, Outputs
from pyiree_tf_support.engine.validation.specs import MethodSpecs, OutputSpec, Sizes
from pyiree_tf_support.models import inputs, interfaces
from pyiree_tf_support.models.graph import Graph
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.traces.recording import CallRecord
from pyiree_tf_support.values import structure


class MethodCall(NamedTuple):
  """A call as Python makes it."""

  method: str
  args: Sequence[Any]
  kwargs: Mapping[str, Any]


class ValidatedMethod:
  """The method that the samples are for.

  Attributes:
    specs: It has neither inputs nor outputs if the method has no input signature.
  """

  def __init__(self, model: Model, name: str, needs_inputs: bool = True) -> None:
    self.name = name
    self._method = model.methods[name]
    wanted = wanted_by(model, name)
    graph = declared_graph(model, name)
    if graph and not wanted and needs_inputs:
      raise UsageError(f"{name} takes no tensor, so it has no use for samples. Choose another.")
    outputs = []
    if graph:
      outputs = [OutputSpec(spec.dtype.name, _sizes(spec)) for spec in graph.output_specs]
    self.specs = MethodSpecs(name, wanted, outputs, own_name=self._method.name)

  def as_python(self, call: Call) -> MethodCall:
    """Arranges a call's flat arrays as the method's arguments.

    With no signature, a single array and unnamed ones go by position. Named ones become keywords
    if the method has such parameters, and otherwise one dict.
    """
    if isinstance(call, LoopStep):  # A loop has arranged them, and may call any method.
      return MethodCall(call.made.method, call.made.args, call.made.kwargs)
    parameters = self._method.parameters
    if parameters is not None:
      return MethodCall(self.name, inputs.nested(parameters, call.inputs), {})
    if len(call.keys) == 1 or not all(isinstance(key, str) for key in call.keys):
      return MethodCall(self.name, call.inputs, {})
    named = {str(key): array for key, array in zip(call.keys, call.inputs, strict=True)}
    keywords = self._method.function.function_spec.function_type.parameters
    if set(named) <= set(keywords):
      return MethodCall(self.name, (), named)
    return MethodCall(self.name, [named], {})

  def run(self, runner: Runner, call: Call, record: CallRecord) -> Outputs:
    """Makes a call on one backend, and names its outputs."""
    result = runner.invoke(*self.as_python(call), record)
    arrays = [leaf for leaf in structure.leaves(result) if leaf is not None]
    names = interfaces.output_names(last_graph(runner).template)
    return dict(zip(names, arrays, strict=True))


def choose_method(model: Model, name: str | None) -> str:
  """Checks a method's name. With none, returns that of the only or the usual method."""
  if name is not None:
    model.require_method(name)
    return name
  distinct = model.distinct_methods()
  if "serving_default" in distinct:
    return "serving_default"
  declared = [each for each in distinct if model.methods[each].parameters is not None]
  names = declared or distinct
  if len(names) > 1:
    raise UsageError(f"Say which method the samples are for: --method {' or '.join(names)}")
  return names[0]


def wanted_by(model: Model, name: str) -> list[Wanted]:
  """Returns a method's inputs. There are none to be known if it has no input signature."""
  found = inputs.inputs_of(model.methods[name].parameters, model.instance)
  return [Wanted(each.names, each.spec.dtype.name, _sizes(each.spec)) for each in found]


def declared_graph(model: Model, name: str) -> Graph | None:
  """Returns a method's trace, or None if it has no input signature."""
  method = model.methods[name]
  if method.parameters is None:
    return None
  _ = model.declared_graphs  # Variables that tracing creates must be made in one order.
  return method.declared_graph()


def last_graph(runner: Runner) -> Graph:
  """Returns the graph of a runner's latest call."""
  return list(runner.binder.graphs)[-1]


def _sizes(spec: tf.TensorSpec) -> Sizes:
  return None if spec.shape.rank is None else list(spec.shape)
