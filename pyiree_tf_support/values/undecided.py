"""Whether there are enough samples to decide a requirement, and how many there would have to be."""

from collections.abc import Iterator

from pyiree_tf_support.support.facts import Fact
from pyiree_tf_support.values.intervals import Interval

# Few data sets are larger, and a figure that needs more is as good as on its limit.
MOST_SAMPLES = 10**8
# The numbers that are offered in each power of ten. The estimate is too rough for finer ones.
_ROUND_NUMBERS = (10, 12, 15, 20, 25, 30, 40, 50, 60, 80)


class TooFewToDecide(Fact):
  """A requirement's limit is inside its figure's interval. The figure decides all the same.

  Attributes:
    enough: About how many samples would put the limit outside, if the figure stayed as it is. It
      is None if the interval is unbounded, or if it would take over `MOST_SAMPLES`.
  """

  target: str
  output: str
  metric: str
  value: float
  limit: float
  interval: Interval
  enough: int | None


def too_few_to_decide(
  *, target: str, output: str, metric: str, value: float, limit: float, interval: Interval
) -> TooFewToDecide | None:
  """Returns a note if other samples like these could well have put `value` across `limit`."""
  if not interval.low < limit < interval.high:
    return None
  return TooFewToDecide(
    target=target,
    output=output,
    metric=metric,
    value=value,
    limit=limit,
    interval=interval,
    enough=_enough_samples(value, limit, interval),
  )


def _enough_samples(value: float, limit: float, interval: Interval) -> int | None:
  if not interval.is_bounded or value == limit:
    return None
  for samples in _round_numbers():
    if samples > interval.samples:
      narrower = interval.with_samples(samples, value)
      if not narrower.low < limit < narrower.high:
        return samples
  return None


def _round_numbers() -> Iterator[int]:
  scale = 1
  while scale * _ROUND_NUMBERS[-1] <= MOST_SAMPLES:
    yield from (scale * number for number in _ROUND_NUMBERS)
    scale *= 10
  yield MOST_SAMPLES
