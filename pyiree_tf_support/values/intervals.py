"""95% intervals of a drop, paired by sample."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Interval:
  """The range that holds the true value of a figure 95 times in 100, from so many samples."""

  low: float
  high: float
  samples: int
