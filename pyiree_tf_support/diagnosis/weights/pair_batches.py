"""A file's ops in one form, whether or not the converter knew the size of the batch.

If it did not, it works out the size of a transposed convolution's result as the file runs, and
fills in a layer normalisation's ones and zeros then too. It leaves a dilated convolution as
TensorFlow has it: a plain one, between two ops that rearrange the image.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import cast

from pyiree_tf_support.backends.core.opened_file import FileStep

_DILATIONS = ("dilation_h_factor", "dilation_w_factor")
_PLAIN = {"padding": "VALID", "stride_h": 1, "stride_w": 1, **dict.fromkeys(_DILATIONS, 1)}


def in_one_form(steps: Sequence[FileStep]) -> list[FileStep]:
  """Returns the steps in a form that is the same for an open batch and a fixed one."""
  users = collections.defaultdict(list)
  for step in steps:
    for value in step.inputs:
      users[value].append(step)
  replaced: dict[FileStep, FileStep | None] = {}
  for step in steps:
    if step.type == "TRANSPOSE_CONV" and step.weights is not None:
      # Its first operand is the shape of its result, which `shape` has too.
      options = {name: value for name, value in step.options.items() if name != "operand 0"}
      replaced[step] = dataclasses.replace(step, inputs=step.inputs[-1:], options=options)
    elif step.type == "SPACE_TO_BATCH_ND":
      replaced |= _joined(step, users)
    elif step.type == "FILL" and len(step.constants) == 1:
      replaced |= {user: _with_constant(user, step) for user in users[step.outputs[0]]}
  found = [replaced.get(step, step) for step in steps]
  return [step for step in found if step]


def _with_constant(step: FileStep, fill: FileStep) -> FileStep:
  """Returns a sum or a product with the constant itself, in the place of a tensor full of it."""
  others = tuple(value for value in step.inputs if value != fill.outputs[0])
  if step.type not in ("ADD", "SUB", "MUL") or len(others) != 1:
    return step
  is_reversed = step.inputs[0] == fill.outputs[0]
  return dataclasses.replace(step, inputs=others, constants=fill.constants, is_reversed=is_reversed)


def _joined(
  first: FileStep, users: Mapping[int, list[FileStep]]
) -> dict[FileStep, FileStep | None]:
  """Returns what replaces each of the three steps of a dilated convolution, if one starts here."""
  run = [first]
  for types in (("CONV_2D", "DEPTHWISE_CONV_2D"), ("BATCH_TO_SPACE_ND",)):
    following = users[run[-1].outputs[0]]
    if len(following) != 1 or following[0].type not in types:
      return {}
    run += following
  _, plain, last = run
  if plain.weights is None or any(len(each.inputs) != 1 for each in run):
    return {}
  options = _dilated_options(first, plain, last)
  if not options:
    return {}
  whole = dataclasses.replace(
    plain, inputs=first.inputs, outputs=last.outputs, options=options, shape=last.shape
  )
  return {first: None, plain: whole, last: None}


def _dilated_options(first: FileStep, plain: FileStep, last: FileStep) -> dict[str, object] | None:
  """Returns the options of the one convolution that does what these three do, if there is one."""
  rates, added, cropped = _sizes(first, 1), _sizes(first, 2), _sizes(last, 2)
  if rates != _sizes(last, 1) or any(plain.options.get(key) != _PLAIN[key] for key in _PLAIN):
    return None
  padding = [more - less for more, less in zip(added, cropped, strict=True)]
  kernel = cast(list[int], plain.options["kernel_shape"])[1:3]
  if len(rates) == 1 and kernel[0] == 1:  # A sequence is an image of one row.
    rates, padding = [1, *rates], [0, 0, *padding]
  if len(rates) != len(kernel) or max(kernel) == 1:  # One weight shows no kind of padding.
    return None
  same = []
  for size, rate in zip(kernel, rates, strict=True):
    reach = (size - 1) * rate
    same += [reach // 2, reach - reach // 2]
  if any(padding) and padding != same:
    return None
  dilations = dict(zip(_DILATIONS, rates, strict=True))
  return {**plain.options, **dilations, "padding": "SAME" if any(padding) else "VALID"}


def _sizes(step: FileStep, operand: int) -> list[int]:
  return cast(list[int], step.options[f"operand {operand}"])
