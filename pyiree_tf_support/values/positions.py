"""Telling an output's rows, columns and steps from its channels, by the shapes in a graph.

Rows, columns and steps in time are *positions*. They all hold one quantity, so the pass rule
excuses one that has a low SNR only because its signal is small, such as an image's dark border. A
channel may be a quantity of its own, such as a score beside a box, which matters however small.

`products` are the shapes of the results of the last ops with weights before the output, such as
a `MatMul` or a convolution. `inputs` are those of the graph's inputs. Axes count back from -1.
"""

import math
from collections.abc import Sequence

Axes = tuple[int, ...]
# The size of each axis, with None for an open one.
KnownRank = list[int | None]
# It is None itself if the rank is open too.
GraphShape = KnownRank | None


def is_from_a_vector(shape: GraphShape, products: Sequence[GraphShape]) -> bool:
  """Whether each element of an output can have come from a dense layer's unit of its own.

  For example, 136 units may be reshaped to 68 landmarks of `[x, y]`. One unit can then be lost
  while its row and its column still look right, so such an output is also judged element by
  element.
  """
  matrices = [product for product in products if product and len(product) == 2]
  if not shape or None in shape[1:] or not products or len(matrices) < len(products):
    return False
  units = sum(matrix[1] or 0 for matrix in matrices)
  return math.prod(size or 0 for size in shape[1:]) <= units


def position_axes(
  shape: GraphShape, products: Sequence[GraphShape], inputs: Sequence[GraphShape]
) -> Axes:
  """Returns the axes of an output that are rows, columns or steps, or `()` if none is known.

  For example, a convolution's output `[batch, 28, 28, 8]` gives `(-3, -2)`. An output that has
  the shape of an input is taken for an image.
  """
  if not shape or len(shape) < 2:
    return ()
  sample = shape[1:]
  if shape in inputs and len(sample) > 1:
    return _axes_of_an_image(sample)
  for product in products:
    if not product or product[-1] is None:
      continue
    for grid in _grids(product, inputs):
      axes = _axes_of_a_grid(sample, positions=grid[1:-1], channels=product[-1])
      if axes:
        return axes
  return ()


def _axes_of_an_image(sample: KnownRank) -> Axes:
  """Returns an image's rows and columns, taking two last axes of one size for a square picture.

  `[28, 28]` and `[3, 28, 28]` give `(-2, -1)`. Otherwise the last axis is taken for the channels,
  so `[28, 28, 3]` gives `(-3, -2)`.
  """
  is_square = len(sample) == 2 and sample[0] == sample[1]
  is_channels_first = len(sample) == 3 and sample[1] == sample[2] and sample[1] != sample[0]
  if is_square or is_channels_first:
    return (-2, -1)
  return tuple(range(-len(sample), -1))


def _grids(product: KnownRank, inputs: Sequence[GraphShape]) -> list[KnownRank]:
  """Returns the shapes that may show a layer's positions, as `[batch, *positions, channels]`."""
  if len(product) > 2:
    return [product]
  # Keras 2 applies a dense layer to a sequence by folding its steps into the batch. The product is
  # then `[batch * steps, units]`, and only an input's shape still shows the steps.
  return [shape for shape in inputs if shape and len(shape) > 2]


def _axes_of_a_grid(sample: KnownRank, positions: KnownRank, channels: int) -> Axes:
  """Returns where a layer's `positions` lie among a sample's axes, or `()` if they do not.

  The layer's result may have been reshaped or transposed on its way to the output. With the
  positions `[28, 28]` and 8 channels:

      [28, 28, 8]      (-3, -2)   as the layer gave it
      [28, 28, 2, 4]   (-4, -3)   with its channels split
      [8, 28, 28]      (-2, -1)   with its channels first
  """
  count = len(positions)
  rest = sample[count:]
  if sample[:count] == positions and None not in rest:
    rest_size = math.prod(size or 0 for size in rest)
    if rest_size == channels:
      return tuple(range(-len(sample), count - len(sample)))
  if sample == [channels, *positions]:
    return tuple(range(-count, 0))
  return ()
