"""What the firmware does with one clip."""

import numpy as np


def clip(module, frames):
  """Feeds the frames in one by one, and returns the scores after the last."""
  state = np.zeros([1, 16], np.float32)
  for frame in frames:
    scores, state = module([frame[None], state])
  return scores[0]
