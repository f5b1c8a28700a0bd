"""Inputs for a validation that has no data set."""

import dataclasses
from collections.abc import Sequence

from pyiree_tf_support.backends.file_ranges import FileRanges
from pyiree_tf_support.datasets.dataset import Dataset
from pyiree_tf_support.engine.generation.suited_inputs import SuitedInputs
from pyiree_tf_support.engine.validation import generated_samples
from pyiree_tf_support.models import inputs
from pyiree_tf_support.models.model import Model
from pyiree_tf_support.support.errors import UsageError
from pyiree_tf_support.values import generators


def dataset(model: Model, method: str, files: Sequence[FileRanges] = ()) -> Dataset:
  """Returns a data set of generated inputs for a method that has an input signature.

  A float input that quantised `files` expect in some range is drawn from what those ranges
  share.
  """
  taken = inputs.inputs_of(model.methods[method].parameters, model.instance)
  if not taken:
    raise UsageError(
      f"{method} has no input signature, so inputs cannot be generated. Give a data set."
    )
  suited = SuitedInputs(model, model.methods[method], taken, lambda note: None)
  no_shapes = [None] * len(taken)
  no_bounds = [()] * len(taken)
  values = suited.choose(no_shapes, no_bounds)
  for position, value in enumerate(values):
    bounds = generated_samples.shared_bounds(files, position)
    is_uniform = isinstance(value, inputs.Generated) and value.generator is generators.uniform
    if bounds and is_uniform and taken[position].spec.dtype.is_floating:
      values[position] = dataclasses.replace(value, bounds=bounds)
  return generated_samples.dataset_of(
    lambda: {position: inputs.made(value) for position, value in enumerate(values)}
  )
