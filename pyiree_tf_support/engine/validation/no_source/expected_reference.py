"""A user's arrays or function as a `Reference`, and the slips that must not be blamed on a file."""

import collections
import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.diagnosis.reference_facts import ExpectedAreIntegers, ReferenceKind
from pyiree_tf_support.engine.validation.calls import Call, Outputs
from pyiree_tf_support.engine.validation.channel_order import ChannelsAt
from pyiree_tf_support.engine.validation.no_source import output_fits
from pyiree_tf_support.engine.validation.no_source.bound_file import BoundFile
from pyiree_tf_support.engine.validation.no_source.given_function import GivenFunction
from pyiree_tf_support.engine.validation.no_source.given_outputs import GivenOutputs
from pyiree_tf_support.engine.validation.no_source.layouts import FirstAnswers
from pyiree_tf_support.engine.validation.no_source.output_fits import OutputFits, OutputForm
from pyiree_tf_support.engine.validation.no_source.sample_order import OutputSketches
from pyiree_tf_support.engine.validation.notes import NoteList
from pyiree_tf_support.engine.validation.reference import BadReferenceError, Reference
from pyiree_tf_support.engine.validation.specs import Interface
from pyiree_tf_support.support.errors import UsageError, summarize_exception
from pyiree_tf_support.values import dtypes, text


class ExpectedReference(Reference):
  """The expected outputs, in the lead's shapes and dtypes.

  Args:
    first: The call of the first sample.

  Attributes:
    ends: What the targets are to be matched to, before they are given to `watch`.
  """

  id = "expected"
  may_reuse_arrays = False
  shows_state = False

  def __init__(self, given: GivenOutputs, lead: BoundFile, first: Call, notes: NoteList) -> None:
    self._given = given
    self.name = given.name
    self.kind = given.kind
    self.may_refuse_batches = given.kind == ReferenceKind.FUNCTION
    self._fits = _fits_of(given, lead, first)
    self.ends = self._fits.ends
    self.specs = self.ends.specs
    coarse = []  # The dtypes of the outputs that have a low precision.
    for (name, form), rows in zip(
      self._fits.forms().items(), given.rows(first).values(), strict=True
    ):
      if form.is_own_integers(rows):
        notes.add(ExpectedAreIntegers(name, rows.dtype.name))
      if form.is_own_integers(rows) or dtypes.is_narrow_float(rows.dtype):
        coarse.append(rows.dtype.name)
    self.has_low_precision = bool(coarse)
    self.gives_float16 = set(coarse) == {"float16"}
    self._targets: Sequence[BoundFile] = ()
    self._first_answers: dict[str, FirstAnswers] = {}
    self._sketches = collections.defaultdict[tuple[str, str], OutputSketches](OutputSketches)

  def watch(self, targets: Sequence[BoundFile]) -> None:
    self._targets = targets
    self._first_answers = {target.file.id: FirstAnswers(target) for target in targets}

  def answer(self, call: Call) -> Outputs:
    return self._fits.outputs(self._given.rows(call), call)

  def interface(self) -> Interface:
    return self.ends.interface

  def observe(self, target_id: str, call: Call, expected: Outputs, actual: Outputs) -> None:
    unlike = [name for name in expected if expected[name].shape != actual[name].shape]
    is_lead = target_id == self._targets[0].file.id
    if unlike and is_lead and self.kind == ReferenceKind.OUTPUTS:
      name = unlike[0]
      raise BadReferenceError(
        f"From sample {call.samples.name(0)}, {name} is {text.describe(expected[name])} in "
        f"{self.name}, and {text.describe(actual[name])} in {target_id}. Check that the outputs "
        "are in the order of the samples."
      )
    if unlike:
      return
    self._first_answers[target_id].add(call, expected, actual)
    if self.kind == ReferenceKind.OUTPUTS:
      for name in expected:
        rows = call.rows(name, expected[name]), call.rows(name, actual[name])
        self._sketches[target_id, name].add(call, *rows)

  def check_use(self, samples: int, carries_state: bool) -> None:
    self._given.check_use(samples, carries_state)
    for target_id, answers in self._first_answers.items():
      self._check_channels(target_id, answers)
    for (target_id, name), sketches in self._sketches.items():
      sketches.require_the_order(self.name, name, target_id)

  def _check_channels(self, target_id: str, answers: FirstAnswers) -> None:
    for name in self.ends.output_names:
      at = answers.of_output(name)
      if at:
        raise BadReferenceError(
          f"In {self.name}, {name} has {at.against(target_id)}: the two agree once it is turned. "
          f"Transpose it, as {at.move} does, and do not just reshape it."
        )
    at = answers.of_samples()
    if at:
      raise BadReferenceError(
        f"For {self.name}, the samples were read with {at.against(target_id)}: the two agree once "
        "they are turned. Give the samples as the file takes them, and turn them for the model."
      )


def _fits_of(given: GivenOutputs, lead: BoundFile, first: Call) -> OutputFits:
  """Matches the first sample's outputs to the lead's, or raises with the likeliest cause."""
  forms = output_fits.forms_of(lead, first)
  try:
    return OutputFits(given.name, given.rows(first), lead, forms)
  except Exception as error:
    if not isinstance(given, GivenFunction):
      raise
    at = _channels_wanted_by(given, lead, first, forms)
    if at:
      raise UsageError(
        f"{given.name} takes {at.against(lead.file.name)}. It gets the samples as the file does, "
        f"so transpose them in it, as {at.other.move} does."
      ) from error
    if isinstance(error, UsageError):
      raise
    inputs = ", ".join(text.describe(array) for array in first.inputs)
    raise UsageError(
      f"{given.name} fails on the first sample, {inputs}: {summarize_exception(error)}"
    ) from error


def _channels_wanted_by(
  function: GivenFunction, lead: BoundFile, first: Call, forms: Sequence[OutputForm]
) -> ChannelsAt | None:
  """Returns where a function takes its channels, if it works once those of the samples move."""
  if all(array.ndim < 3 for array in first.inputs):
    return None
  for wanted in ChannelsAt:
    moved = [wanted.other.moved(array) if array.ndim > 2 else array for array in first.inputs]
    try:
      rows = function.rows_afresh(dataclasses.replace(first, inputs=moved))
      # A model that takes its channels there gives them there too.
      if not any(form.channels_of(each) for form in forms for each in rows.values()):
        OutputFits(function.name, rows, lead, forms)
    except Exception:  # So this is not the cause.
      continue
    return wanted
  return None
