"""Whether a model is still the one that was compiled, judged by what it now traces to."""

from collections.abc import Mapping, Sequence
from typing import Any

from pyiree_tf_support.models import sources
from pyiree_tf_support.models.graph import Graph, Variable, holding, same_bits, shares_memory
from pyiree_tf_support.models.model import Model


def has_surely_changed(model: Model) -> bool:
  """The checks that need no tracing: of a folder's files, and of the weights in use."""
  if model.folder_digest and model.folder_digest != model.source.digest():
    return True
  return any(variable.was_assigned() for variable in model.variables)


class Retrace:
  """The model's source, built again, to hold the model against.

  A method is traced only when it is asked about, so a module's tests do not each trace them all.
  """

  def __init__(self, model: Model) -> None:
    self._then, self._now = model, Model(model.source, model.exported_names)
    self._checked: set[object] = set()
    self._counterparts: dict[Variable, Variable] = {}

  def same_methods(self) -> bool:
    then, now = (
      {name: method.interface() for name, method in model.methods.items()}
      for model in (self._then, self._now)
    )
    return then == now

  def same_call(
    self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any], unsure: bool = False
  ) -> bool:
    """Whether a call runs the same graph on the same weights, or `unsure` if no hash can tell."""
    if method not in self._then.methods or method in self._checked:
      return True
    then = _graph_of(self._then, method, args, kwargs)
    if then in self._checked:
      return True
    if then:
      self._checked.add(method if then.declared else then)
    return self._same_graph(then, _graph_of(self._now, method, args, kwargs), unsure)

  def is_repeatable(self, method: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether a call traces to the same graph twice running, so that a difference is a change."""
    traces = _graph_of(self._now, method, args, kwargs) is not None
    return traces and Retrace(self._now).same_call(method, args, kwargs)

  def same_declared_graphs(self) -> bool:
    """Whether nothing is known to differ in the methods that have an input signature."""
    then, now = self._then.declared_graphs, self._now.declared_graphs
    return len(then) == len(now) and all(map(self._same_graph, then, now, [True] * len(now)))

  def _same_graph(self, then: Graph | None, now: Graph | None, unsure: bool) -> bool:
    if then is None or now is None:
      return then is now
    if then.digest != now.digest or repr(then.template) != repr(now.template):
      return False
    if then.digest is None:
      return unsure
    for old, new in zip(then.variables, now.variables, strict=True):
      # Methods must share the same variables as before, and not only equal ones.
      if self._counterparts.setdefault(old, new) is not new:
        return False
      if self._counterparts.setdefault(new, old) is not old:
        return False
      if not same_bits(old.initial_array, new.initial_array):
        return False
    return True


def _graph_of(model: Model, method: str, args: Sequence[Any], kwargs: Any) -> Graph | None:
  try:
    return model.methods[method].bind(args, kwargs).graph
  except Exception:  # The call itself raises this again, and it is recorded there.
    return None


class ChangesWhileRunning:
  """Notices a trace function that changes the model itself, which would reach no backend.

  Attributes:
    found: What it changed, if anything.
  """

  def __init__(self, model: Model) -> None:
    self._model = model
    self._calls: dict[Graph, tuple[str, Sequence[Any], Mapping[str, Any]]] = {}
    self._seen: dict[Variable, Any] = {}  # The memory of those that calls have changed.
    self.found: str | None = None

  def before_call(self, method: str, args: Sequence[Any], kwargs: Any) -> Graph | None:
    model, graph = self._model, None
    if method in model.methods and (model.variables or sources.is_instance(model.source)):
      graph = _graph_of(model, method, args, kwargs)
    if graph:
      self._calls.setdefault(graph, (method, args, kwargs))
      for variable in graph.variables:
        if not self.found and (variable.was_assigned() or self._was_put_back(variable)):
          self.found = f"the variable {variable.variable.name}"
      self._seen.update(dict.fromkeys(graph.written))
    return graph

  def after_call(self, graph: Graph | None) -> None:
    for variable in self._seen.keys() & (graph.variables if graph else ()):
      self._seen[variable] = variable.memory()

  def before_reset(self) -> None:
    self._seen.clear()

  def after_calls(self) -> None:
    if self.found or not sources.is_instance(self._model.source):
      return
    with holding(self._model.variables, {}):  # What follows the last call has changed no result.
      now = Retrace(self._model)
      differing = [call for call in self._calls.values() if not now.same_call(*call, unsure=True)]
      if any(now.is_repeatable(*call) for call in differing):
        self.found = "what the model's methods trace to (unless only their first trace differs)"

  def _was_put_back(self, variable: Variable) -> bool:
    """Whether it was given its first value again, after a call that changed each backend's copy."""
    seen = self._seen.get(variable)
    if seen is None or not seen.size or seen.dtype == object:  # These have no memory to share.
      return False
    return not shares_memory(variable.memory(), seen)
