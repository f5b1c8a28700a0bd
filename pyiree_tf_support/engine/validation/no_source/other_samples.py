"""Whether samples are those that a recording was made on, and if not, what has changed.

`recorded` is what `recorder.sketches_of` gave then: by sample and input, a size and a sketch.
"""

from collections.abc import Iterable

import numpy as np

from pyiree_tf_support.engine.validation import recorder
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.channel_order import ChannelsAt
from pyiree_tf_support.values import dtypes, sketch

# Floats are the same within this share of their size. That is a hundred roundings of float32, as
# another machine's arithmetic or a table with six digits may give.
_FLOAT_SHARE = 1e-5
# Integers and text are the same only within the rounding of the sketch's own sums.
_EXACT_SHARE = 1e-12
# Two decoders of one JPEG file differ by a few levels of 255 at most.
_DECODER_SHARE = 0.05
# A scale and an offset can explain any two numbers, so it takes more than that to show them.
_FEWEST_TO_SHOW_A_SCALING = 4
_AGAIN = "or record it again"


def first_unlike(call: Call, recorded: np.ndarray) -> int | None:
  """Returns the row of a call's first sample that is not the recorded one, if there is one."""
  sketches = recorder.sketches_of(call)
  if np.array_equal(sketches, recorded):
    return None
  is_unlike = (np.abs(sketches - recorded) > _slack(call)).any(axis=(1, 2))
  return int(is_unlike.argmax()) if is_unlike.any() else None


def are_near(call: Call, recorded: np.ndarray) -> bool:
  """Whether a call's images are as near to the recorded ones as another decoder leaves them."""
  errors = np.linalg.norm(recorder.sketches_of(call) - recorded, axis=-1)
  sizes = [np.linalg.norm(sketch.magnitudes(rows), axis=-1) for rows in call.input_rows()]
  return bool(np.all(errors <= _DECODER_SHARE * np.stack(sizes, axis=1)))


def _slack(call: Call) -> np.ndarray:
  """Returns how far each number of `recorder.sketches_of` may be from the recorded one."""
  found = []
  for rows in call.input_rows():
    share = _FLOAT_SHARE if dtypes.is_inexact(rows.dtype) else _EXACT_SHARE
    found.append(np.column_stack([np.zeros(len(rows)), share * sketch.magnitudes(rows)]))
  return np.stack(found, axis=1)


def explanation(
  name: str, call: Call, row: int, recorded: np.ndarray, every_sketch: Iterable[np.ndarray]
) -> str:
  """Returns an error's message for the sample in a `row`, which is not the `recorded` one.

  Args:
    every_sketch: Those of all the recording's samples, block by block.
  """
  sample = f"sample {call.samples.name(row)}"
  now, slack = recorder.sketches_of(call)[row], _slack(call)[row]
  start = 0
  for sketches in every_sketch:
    is_same = (np.abs(sketches - now) <= slack).all(axis=(1, 2))
    if is_same.any():
      return (
        f"The samples are in another order than when {name} was recorded: {sample} was "
        f"#{start + is_same.argmax()} then, and is #{call.samples.indices[row]} now. Do not "
        f"shuffle them, {_AGAIN}."
      )
    start += len(sketches)
  position = int((np.abs(now - recorded) > slack).any(axis=1).argmax())
  how = _how_changed(call.input_rows()[position][row : row + 1], recorded[position])
  if how:
    return (
      f"{name} was recorded with another preprocessing: {sample} {how}. Prepare the samples as "
      f"they were then, {_AGAIN}."
    )
  return (
    f"{name} was recorded on other samples: {sample} has other values than it had then. Give the "
    f"same data set, prepared and resized in the same way, {_AGAIN}."
  )


def _how_changed(rows: np.ndarray, recorded: np.ndarray) -> str | None:
  """Returns how one input of one sample was changed since it was recorded, if that shows."""
  size, then = recorded[0], recorded[1:]
  if rows.size != size:
    return f"has been resized, from {size:.0f} values to {rows.size}"
  if dtypes.is_string(rows.dtype):
    return None
  slack = _FLOAT_SHARE * np.linalg.norm(then)
  for at in ChannelsAt:
    if np.linalg.norm(sketch.of_rows(at.reread(rows))[0] - then) <= slack:
      return f"has {at.against('the recording')}"
  if rows.ndim > 2 and np.linalg.norm(sketch.of_rows(rows[..., ::-1])[0] - then) <= slack:
    return "has its channels reversed, as in BGR and RGB"
  terms = np.column_stack([sketch.of_rows(rows)[0], sketch.of_rows(np.ones(rows.shape))[0]])
  (scale, offset), *_ = np.linalg.lstsq(terms, then, rcond=None)
  is_scaled = np.linalg.norm(terms @ [scale, offset] - then) < slack
  if is_scaled and size >= _FEWEST_TO_SHOW_A_SCALING:
    return f"is scaled in another way, and each x was then {scale:.4g} * x + {offset:z.4f}"
  return None
