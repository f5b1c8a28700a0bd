"""Which output holds the boxes, the scores, the classes and the count, by shapes and names."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

from pyiree_tf_support.engine.tasks.boxes.options import DetectionOptions
from pyiree_tf_support.support.errors import UsageError

_NAMES = {
  "box_output": r"box|locat",
  "score_output": r"score|conf|prob|objectness|Detection_PostProcess:2",
  "class_output": r"class(?!.*(score|conf|prob))|label|categor|Detection_PostProcess:1",
  "count_output": r"num|count|valid",
}
_CLASS_SCORES = r"class|cls|score|prob"
# TensorFlow's Object Detection API gives these beside its detections.
_BY_PRODUCTS = r"(?<![a-z])raw_|anchor_ind|multiclass"
# A row of a head has a box, and at least one score.
_MIN_HEAD_WIDTH = 5


@dataclasses.dataclass(frozen=True)
class OutputRoles:
  """The name of the output in each role. `boxes` alone is a head, which holds the scores too.

  Attributes:
    scores: It has one score for each box.
    class_scores: It has a score for each box and class.
    unsorted: Two outputs, of which only the values can tell the scores from the classes.
  """

  boxes: str
  scores: str | None = None
  class_scores: str | None = None
  classes: str | None = None
  count: str | None = None
  unsorted: Sequence[str] = ()

  @property
  def is_head(self) -> bool:
    return not (self.scores or self.class_scores or self.unsorted)

  @property
  def names(self) -> list[str]:
    return [*self.by_content.values(), *self.unsorted]

  @property
  def by_content(self) -> dict[str, str]:
    """The outputs whose roles are known, by what each holds."""
    roles = {
      "boxes": self.boxes,
      "scores": self.scores,
      "class scores": self.class_scores,
      "classes": self.classes,
      "the count": self.count,
    }
    return {content: name for content, name in roles.items() if name is not None}


def roles_of(outputs: Mapping[str, np.ndarray], options: DetectionOptions) -> OutputRoles:
  """Returns the roles, or raises `UsageError` with the option that settles them."""
  for role, name in options.outputs.items():
    if name not in outputs:
      raise UsageError(f"detection:{role}={name} names no output. {_listed(outputs)}")
  numbers = {name: array for name, array in outputs.items() if array.dtype.kind not in "OSU"}
  roles = None if options.head else _separate(numbers, options.outputs)
  roles = roles or _head(numbers, options.outputs)
  if roles is None:
    raise UsageError(
      "--task detection needs boxes of shape (N, 4) with a score for each, or a YOLO head. "
      f"{_listed(outputs)}"
    )
  for role, name in options.outputs.items():
    if name not in roles.names:
      raise UsageError(f"detection:{role}={name} does not fit the boxes. {_listed(outputs)}")
  return roles


def by_products(outputs: Mapping[str, np.ndarray], roles: OutputRoles) -> list[str]:
  """Returns the outputs that repeat the detections in their order, so cannot be judged alone."""
  is_unused = {name: name not in roles.names and "raw_" not in name for name in outputs}
  return [name for name in outputs if is_unused[name] and re.search(_BY_PRODUCTS, name)]


def _listed(outputs: Mapping[str, np.ndarray]) -> str:
  shapes = ", ".join(f"{name} {array.shape[1:]}" for name, array in outputs.items())
  return f"For one sample, the outputs are {shapes}."


def _sizes(array: np.ndarray) -> list[int]:
  """Returns the shape of one sample, without its axes of size 1."""
  return [size for size in array.shape[1:] if size != 1]


def _head(outputs: Mapping[str, np.ndarray], given: Mapping[str, str]) -> OutputRoles | None:
  heads = [
    name
    for name, array in outputs.items()
    if len(_sizes(array)) == 2 and max(_sizes(array)) >= _MIN_HEAD_WIDTH
  ]
  head = _choose("box_output", heads, given)
  if head is None:
    return None
  counts = [name for name, array in outputs.items() if not _sizes(array)]
  return OutputRoles(head, count=_named("count_output", counts, given))


def _separate(outputs: Mapping[str, np.ndarray], given: Mapping[str, str]) -> OutputRoles | None:
  """Returns the roles if the boxes are an output of their own, with scores beside them."""
  sizes = {
    name: _sizes(array)
    for name, array in outputs.items()
    if name in given.values() or not re.search(_BY_PRODUCTS, name) or len(outputs) <= 2
  }
  fours = [name for name, shape in sizes.items() if 4 in shape and len(shape) <= 2]
  # With four boxes, each vector of scores could be a box.
  fours = [name for name in fours if len(sizes[name]) == 2] or fours
  # So could the scores of four classes, unless they sum to 1.
  fours = [name for name in fours if not _sums_to_1(outputs[name])] or fours
  boxes = _choose("box_output", fours, given)
  if boxes is None:
    return None
  del sizes[boxes]
  return _beside(boxes, outputs[boxes][0].size // 4, sizes, given)


def _sums_to_1(array: np.ndarray) -> bool:
  return bool(np.allclose(array.sum(axis=-1), 1, atol=0.05))


def _count(length: int, sizes: Mapping[str, Sequence[int]], given: Mapping[str, str]) -> str | None:
  singles = [name for name, shape in sizes.items() if not shape]
  if length == 1:  # The score and the class are single numbers too.
    return _named("count_output", singles, given)
  return _choose("count_output", singles, given)


def _tables(length: int, sizes: Mapping[str, Sequence[int]]) -> list[str]:
  return [name for name, shape in sizes.items() if len(shape) == 2 and length in shape]


def _vectors(length: int, sizes: Mapping[str, Sequence[int]], count: str | None) -> list[str]:
  return [name for name, shape in sizes.items() if np.prod(shape) == length and name != count]


def _beside(
  boxes: str, length: int, sizes: Mapping[str, Sequence[int]], given: Mapping[str, str]
) -> OutputRoles | None:
  """Gives a role to the outputs that go with `length` boxes."""
  count = _count(length, sizes, given)
  vectors = _vectors(length, sizes, count)
  tables = _tables(length, sizes)
  classes = _named("class_output", [n for n in vectors if n != given.get("score_output")], given)
  vectors = [name for name in vectors if name != classes]
  if given.get("score_output") in tables or not vectors:
    table = _choose("score_output", tables, given)
    return OutputRoles(boxes, class_scores=table, count=count) if table else None
  if len(vectors) == 2 and not classes and not _named("score_output", vectors, given):
    return OutputRoles(boxes, count=count, unsorted=vectors)
  scores = _choose("score_output", vectors, given)
  roles = OutputRoles(boxes, scores, classes=classes, count=count)
  return _with_classes(roles, vectors, {name: sizes[name] for name in tables})


def _may_be_class_scores(name: str, shape: Sequence[int]) -> bool:
  """Whether a table beside the scores is no other set of boxes, and no masks or points."""
  if re.search(_CLASS_SCORES, name, re.IGNORECASE):
    return True
  return 4 not in shape and not re.search(r"box|mask|point|landmark", name, re.IGNORECASE)


def _with_classes(
  roles: OutputRoles, vectors: Sequence[str], shapes: Mapping[str, Sequence[int]]
) -> OutputRoles:
  """Takes what is left for the classes, if no output is named so."""
  if roles.classes:
    return roles
  others = [name for name in vectors if name != roles.scores]
  if others:
    return dataclasses.replace(roles, classes=_choose("class_output", others, {}))
  # The one score is then for there being an object at all.
  tables = [name for name, shape in shapes.items() if _may_be_class_scores(name, shape)]
  named = [name for name in tables if re.search(_CLASS_SCORES, name, re.IGNORECASE)]
  return dataclasses.replace(roles, class_scores=_choose("score_output", named or tables, {}))


def _named(role: str, names: Sequence[str], given: Mapping[str, str]) -> str | None:
  """Returns the output that the user gave for a role, or the only one whose name suits it."""
  if role in given:
    return given[role] if given[role] in names else None
  suited = [name for name in names if re.search(_NAMES[role], name, re.IGNORECASE)]
  return suited[0] if len(suited) == 1 else None


def _choose(role: str, names: Sequence[str], given: Mapping[str, str]) -> str | None:
  """Returns the one of `names` that has a role, or None if there is none. Raises if unclear."""
  named = _named(role, names, given)
  if named or role in given or not names:
    return named
  if len(names) > 1:
    raise UsageError(
      f"Any of {', '.join(names)} could hold the detector's {role.removesuffix('_output')} "
      f"values. Say which, as in --task detection:{role}={names[0]}."
    )
  return names[0]
