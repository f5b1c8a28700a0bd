"""The random generators that a model or a trace function may draw from."""

import contextlib
import copy
import random
import sys
from collections.abc import Iterator

import numpy as np


def set_random_seed(seed: int = 0) -> None:
  """Seeds Python, numpy, TensorFlow and Keras."""
  import tensorflow as tf

  for name in ("keras", "tf_keras"):
    if name in sys.modules:
      sys.modules[name].utils.set_random_seed(seed)
  random.seed(seed)
  np.random.seed(seed)
  tf.random.set_seed(seed)
  if tf.executing_eagerly():
    tf.random.get_global_generator().reset_from_seed(seed)


@contextlib.contextmanager
def generators_preserved() -> Iterator[None]:
  """Hides the draws made inside from the caller.

  Only the first backend to make a call traces it. If that moved a generator, the trace function
  would go on to give each backend different inputs.
  """
  from tensorflow.python.eager import context

  python_state, numpy_state = random.getstate(), np.random.get_state()
  eager = context.context()
  eager_seed, eager_generator = eager._seed, copy.copy(getattr(eager, "_rng", None))
  try:
    yield
  finally:
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    eager._seed, eager._rng = eager_seed, eager_generator


def seed_for_tracing() -> None:
  """Fixes what tracing draws, whichever test came first. Call it inside `generators_preserved`."""
  from tensorflow.python.eager import context

  random.seed(0)
  np.random.seed(0)
  # `tf.random.set_seed` would also reset the random ops of a trace that is under way.
  context.context()._seed, context.context()._rng = 0, random.Random(0)
