"""The variables that `tf.saved_model.save` would find in a model, and by which names."""

import collections
from typing import Any

import tensorflow as tf

from pyiree_tf_support.models import sources
from pyiree_tf_support.models.graph import Graph, Variable
from pyiree_tf_support.support import tf_internals


class Tracked:
  """A model's variables, as its attributes lead to them."""

  def __init__(self, instance: Any) -> None:
    self._instance = instance
    self._names: dict[int, str] = {}
    self._direct: set[int] = set()  # Those that are not reached through a Keras 3 variable alone.
    is_trackable = isinstance(instance, tf_internals.Trackable)
    queue, seen = collections.deque([("", instance)] * is_trackable), {id(instance): instance}
    while queue:
      path, item = queue.popleft()
      inner = item if isinstance(item, tf.Variable) else vars(item).get(tf_internals.KERAS_VALUE)
      if isinstance(inner, tf.Variable):
        self._names.setdefault(id(inner.handle), path)
        self._direct.update([id(inner.handle)] * (inner is item))
        continue
      for name, child in tf.train.TrackableView.children(item).items():
        if id(child) not in seen:
          seen[id(child)] = child
          queue.append((f"{path}.{name}".lstrip("."), child))

  def name_of(self, variable: Variable) -> str | None:
    """Returns a name such as `head.kernel`, which unlike its own is equal in each build."""
    return self._names.get(id(variable.variable.handle))

  def export_warning(self, graph: Graph, loses_keras_weights: bool) -> str | None:
    """Returns how this library's export of a graph does better than the user's own would."""
    instance = self._instance
    if hasattr(getattr(instance, "saved_model", instance), "tensorflow_version"):
      return (
        "was given a new export of a loaded SavedModel, which can repair it. To test the folder "
        "itself, give its path as the model."
      )
    if sources.is_keras_layer(instance):
      return None  # Keras's own export lists the variables too.
    if lost := [v.variable.name for v in graph.variables if not self.name_of(v)]:
      return (
        f"was given an export that tf.saved_model.save would refuse, since {lost[0]} is not an "
        "attribute of the model. Make it one."
      )
    if loses_keras_weights and {id(v.variable.handle) for v in graph.variables} - self._direct:
      return (
        "was given an export that lists the Keras variables. With tf.saved_model.save alone its "
        "converter loses their values, so export with keras.export.ExportArchive."
      )
    return None
