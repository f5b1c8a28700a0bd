"""A user's arrays or function as what a loop should return."""

import collections

import numpy as np

from pyiree_tf_support.diagnosis.reference_facts import ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Key, Outputs
from pyiree_tf_support.engine.validation.loops import returned
from pyiree_tf_support.engine.validation.no_source.given_outputs import Expected, GivenArrays
from pyiree_tf_support.engine.validation.no_source.sample_order import OutputSketches
from pyiree_tf_support.engine.validation.reference import BadReferenceError, Reference
from pyiree_tf_support.engine.validation.shaping import Shape
from pyiree_tf_support.support.errors import summarize_exception
from pyiree_tf_support.values import conversion, dtypes, text


class ExpectedResults(Reference):
  """The expected result for each sample, in the names and dtypes of the loop's own.

  Args:
    like: What the loop has returned for the first sample, or None if the file has failed on it.
    ignored: The keys of arrays that are no outputs.
  """

  id = "expected"

  def __init__(self, expected: Expected, like: Outputs | None, ignored: list[Key]) -> None:
    self._expected = expected
    self._like = like or {}
    self._sketches: dict[tuple[str, str], OutputSketches] = {}
    # By target and output, the expected shapes and the target's, where the two differ.
    self._unlike: dict[tuple[str, str], list[tuple[Shape, Shape]]] = collections.defaultdict(list)
    self.name = expected.name
    self.kind = ReferenceKind.FUNCTION if expected.is_function else ReferenceKind.OUTPUTS
    self._arrays = None
    if not expected.is_function:
      # A list has an item for each sample, however many outputs there are.
      self._arrays = GivenArrays(expected, output_count=0, ranks=[], ignored=ignored)

  def answer(self, call: Call) -> Outputs:
    given = self._given(call)
    if not self._like:
      return {str(key): array for key, array in given.items()}
    if len(given) != len(self._like):
      raise self._misfit(given)
    if given.keys() != self._like.keys():
      if len(given) > 1 and not all(isinstance(key, int) for key in given):
        raise self._misfit(given)
      given = dict(zip(self._like, given.values(), strict=True))
    return {name: self._fitted(name, given[name]) for name in self._like}

  def _given(self, call: Call) -> dict[Key, np.ndarray]:
    if self._arrays:
      return {key: rows[0, ...] for key, rows in self._arrays.rows(call).items()}
    try:
      result = self._expected.value(*call.copied().inputs)
      return dict(returned.outputs_in(result, keeps_float64=True).items())
    except (Exception, SystemExit) as error:
      raise BadReferenceError(
        f"{self.name} fails on sample {call.samples.name(0)}: {summarize_exception(error)}. With "
        "--run, it gets one sample as stored, and returns what the loop should."
      ) from error

  def _fitted(self, name: str, given: np.ndarray) -> np.ndarray:
    like = self._like[name]
    if not like.size or not given.size:  # An empty list has no shape or dtype of its own.
      return conversion.to_native(given)
    if given.ndim != like.ndim:  # It may have or lack a batch axis of one.
      kept = [size for size in given.shape if size != 1]
      if len(kept) == sum(size != 1 for size in like.shape):
        given = given.reshape([1 if size == 1 else kept.pop(0) for size in like.shape])
      elif given.size == like.size and given.ndim == 1:
        given = given.reshape(like.shape)
    converted = conversion.convert(conversion.to_native(given), like.dtype)
    if converted is None or converted.ndim != like.ndim:
      raise self._misfit({name: given})
    self._note_precision(given.dtype)
    return converted

  def _note_precision(self, dtype: np.dtype) -> None:
    if dtypes.is_narrow_float(dtype):
      was_coarser = self.has_low_precision and not self.gives_float16
      self.gives_float16 = dtype.name == "float16" and not was_coarser
      self.has_low_precision = True

  def _misfit(self, given: dict[Key, np.ndarray]) -> BadReferenceError:
    return BadReferenceError(
      f"For one sample, {self.name} has {text.describe(given)}, and the loop returns "
      f"{text.describe(self._like)}. Give what the loop should return for each sample."
    )

  def observe(self, target_id: str, call: Call, expected: Outputs, actual: Outputs) -> None:
    if not self._arrays:
      return
    for name in expected.keys() & actual.keys():
      if expected[name].shape != actual[name].shape:
        self._unlike[target_id, name].append((expected[name].shape, actual[name].shape))
      else:
        sketches = self._sketches.setdefault((target_id, name), OutputSketches())
        sketches.add(call, expected[name][None], actual[name][None])

  def check_use(self, samples: int, carries_state: bool) -> None:
    if self._arrays:
      self._arrays.check_use(samples, carries_state)
    for (target_id, name), pairs in self._unlike.items():
      expected, actual = zip(*pairs, strict=True)
      if sorted(expected) == sorted(actual):
        raise BadReferenceError(
          f"In {self.name}, {name} has the lengths that {target_id} gives, but for other samples. "
          "Save them in the data set's order, or use --save_expected."
        )
    for (target_id, name), sketches in self._sketches.items():
      if (target_id, name) in self._unlike:  # It has seen only some of the samples.
        continue
      sketches.require_the_order(self.name, name, target_id)
