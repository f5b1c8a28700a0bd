"""A user's function as the expected outputs: it takes a batch of numpy inputs."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pyiree_tf_support.backends.prebuilt import matching
from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Key
from pyiree_tf_support.engine.validation.no_source import given_outputs
from pyiree_tf_support.engine.validation.no_source.given_outputs import (
  Expected,
  GivenOutputs,
  RowsByKey,
)
from pyiree_tf_support.engine.validation.reference import BadReferenceError
from pyiree_tf_support.engine.validation.specs import MethodSpecs, describe_inputs, describe_type
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import dtypes, text
from pyiree_tf_support.values.compare import first_difference
from pyiree_tf_support.values.tolerance import Tolerance

# A function cannot be reset, so its answers at the start of a stream are kept to be shown again.
_MAX_KEPT_BYTES = 16 << 20
# They are kept for no more samples than a diagnosis replays.
_MAX_KEPT_SAMPLES = 2000
# Sums in another order may change an answer by this share of its size, as on a GPU.
_ROUNDING_SHARE = 1e-3
# In a batch it may change by this share, since a quantised model may scale the batch as a whole.
_BATCH_SHARE = 0.1
_FOR_INFERENCE = (
  "Turn off dropout and the statistics of each batch, as model.eval() does in PyTorch"
)

Caller = Callable[[Sequence[np.ndarray]], Any]


class GivenFunction(GivenOutputs):
  """A function that is called once for each sample or batch, in their order.

  Args:
    first: The call of the first sample.
    keys_as_given: What the data set calls its arrays, in its own order.
  """

  kind = ReferenceKind.FUNCTION

  def __init__(
    self, expected: Expected, specs: MethodSpecs, first: Call, keys_as_given: Sequence[Key]
  ) -> None:
    self.name = expected.name
    self._call = _caller(expected, specs, first.keys, keys_as_given)
    self._first = first
    self._kept: dict[int, RowsByKey] = {}
    self._kept_bytes = 0

  def rows(self, call: Call) -> RowsByKey:
    index = int(call.samples.indices[0])
    is_alone = len(call.samples) == 1
    if is_alone and index in self._kept:
      return self._kept[index]
    rows = self.rows_afresh(call)
    if is_alone and index < _MAX_KEPT_SAMPLES and self._kept_bytes < _MAX_KEPT_BYTES:
      self._kept[index] = rows
      self._kept_bytes += sum(array.nbytes for array in rows.values())
    elif index == 0 and 0 in self._kept and _differ(self._kept[0], rows, _BATCH_SHARE):
      raise BadReferenceError(
        f"{self.name} gives the first sample another answer in a batch than alone. "
        f"{_FOR_INFERENCE}, and keep the samples along the first axis."
      )
    return rows

  def rows_afresh(self, call: Call) -> RowsByKey:
    """Calls the function, on copies of the inputs. The result shares no memory with it."""
    try:
      result = self._call(call.copied().inputs)
    except SystemExit as error:  # A script's own exit code must not become ours.
      raise RuntimeError(f"it exited with the code {error.code}") from None
    outputs = given_outputs.by_key(result, self.name)
    return {key: np.array(self._rows_of(array, call)) for key, array in outputs.items()}

  def _rows_of(self, output: np.ndarray, call: Call) -> np.ndarray:
    if call.has_rows(output):
      return output[: len(call.samples)]
    if call.samples.whole or (call.size == 1 and output.size):  # It has no batch axis.
      return output[None]
    raise BadReferenceError(
      f"The count of samples differs: {self.name} returns {text.describe(output)} for "
      f"{text.count(call.size, 'sample')}. Return a row for each, along the first axis."
    )

  def check_use(self, samples: int, carries_state: bool) -> None:
    if carries_state:
      return
    if _differ(self.rows(self._first), self.rows_afresh(self._first), _ROUNDING_SHARE):
      raise BadReferenceError(
        f"{self.name} gives another answer when a call is repeated, and no file does. "
        f"{_FOR_INFERENCE}. If the model has state, the file lacks it."
      )


def _differ(alone: RowsByKey, again: RowsByKey, share: float) -> bool:
  """Whether two answers to the first sample differ by more than a share of their size."""
  for key in alone.keys() & again.keys():
    first, second = alone[key][0].ravel(), again[key][0].ravel()
    if dtypes.is_inexact(first.dtype) and first.shape == second.shape:
      size = float(np.abs(again[key][np.isfinite(again[key])]).max(initial=0))
      if first_difference(first, second, Tolerance(rtol=0, atol=share * size), ""):
        return True
  return False


def _caller(
  expected: Expected, specs: MethodSpecs, keys: Sequence[Key], keys_as_given: Sequence[Key]
) -> Caller:
  """Returns what passes a call's inputs to the function: by name, as one dict, or in order."""
  function = expected.value
  parameters: list[inspect.Parameter] = []
  with contextlib.suppress(TypeError, ValueError):  # A compiled function may not show them.
    parameters = list(inspect.signature(function).parameters.values())
  names = [
    [*([key] if isinstance(key, str) else []), *wanted.names]
    for key, wanted in zip(keys, specs.inputs, strict=True)
  ]
  keywords = _keywords_for(names, parameters)
  if keywords:
    return lambda inputs: function(**dict(zip(keywords, inputs, strict=True)))
  kinds = [parameter.kind for parameter in parameters]
  if len(names) > 1 and kinds == [inspect.Parameter.POSITIONAL_OR_KEYWORD]:
    return lambda inputs: function({each[0]: x for each, x in zip(names, inputs, strict=True)})
  order = _order_of(specs, keys, keys_as_given)
  if order is None:
    raise UsageError(
      f"Nothing says which parameter of {expected.name} is which input: "
      f"{describe_inputs(specs.inputs)}. Name its parameters after those, or take one dict."
    )
  return lambda inputs: function(*(inputs[position] for position in order))


def _keywords_for(
  names: Sequence[Sequence[str]], parameters: Sequence[inspect.Parameter]
) -> list[str] | None:
  """Returns a parameter's name for each input, or None if they cannot all go by name."""
  if [parameter.kind for parameter in parameters] == [inspect.Parameter.VAR_KEYWORD]:
    return [each[0] for each in names]
  by_keyword = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)
  taken = [parameter.name for parameter in parameters if parameter.kind in by_keyword]
  keywords = []
  for of_input in names:
    keywords += [name for name in of_input if name in taken and name not in keywords][:1]
  return keywords if len(keywords) == len(names) else None


def _order_of(
  specs: MethodSpecs, keys: Sequence[Key], keys_as_given: Sequence[Key]
) -> Sequence[int] | None:
  """Returns the inputs' positions in the order that a function is likely to take them in."""
  positions = range(len(keys))
  as_given = sorted(positions, key=lambda position: keys_as_given.index(keys[position]))
  if all(isinstance(key, int) for key in keys):
    return sorted(positions, key=lambda position: keys[position])
  if matching.in_order_of_number([wanted.names[0] for wanted in specs.inputs]):
    return positions
  # If the types all differ, a wrong order makes the function fail, and so blames no file.
  if len({describe_type(wanted) for wanted in specs.inputs}) == len(keys):
    return as_given
  return positions if specs.has_order else None
