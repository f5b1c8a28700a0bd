"""The noisy replays, which run on several threads when the tensors are large."""

import threading
from concurrent import futures
from unittest import mock

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support.diagnosis.budget import MEGABYTE, Budget
from pyiree_tf_support.diagnosis.graph import dataflow, kernels
from pyiree_tf_support.diagnosis.rounding import noisy_replays
from pyiree_tf_support.support import machine

X = np.random.default_rng(0).standard_normal((512, 256), np.float32)  # 1 MB in float64.


@pytest.fixture
def replay(monkeypatch):
  """Returns the limit of rounding for a small graph, and how many threads worked on it."""
  function = tf.function(lambda x: tf.reduce_sum(tf.tanh(x * 0.3), 1))
  run_wide = kernels.run_wide

  def run(x, cores, megabytes=64):
    threads = set()

    def noting_thread(*arguments):
      threads.add(threading.current_thread())
      return run_wide(*arguments)

    monkeypatch.setattr(kernels, "run_wide", noting_thread)
    monkeypatch.setattr(machine, "cores", lambda: cores)
    graph = dataflow.from_function(function.get_concrete_function(x))
    (envelope,) = noisy_replays.envelopes(graph, [x], Budget(60, megabytes * MEGABYTE))
    return envelope.limit(x.dtype), len(threads)

  return run


def test_the_limit_is_the_same_on_any_number_of_cores(replay):
  (alone, one), (shared, several) = replay(X, cores=1), replay(X, cores=4)
  assert one == 1 < several
  np.testing.assert_array_equal(alone, shared)


def test_small_tensors_stay_on_one_thread(replay):
  assert replay(X[1:], cores=4)[1] == 1


def test_threads_keep_to_the_memory_limit(replay):
  """A pool starts a thread only when its others are busy, so its size is what can be relied on."""
  with mock.patch.object(futures, "ThreadPoolExecutor", wraps=futures.ThreadPoolExecutor) as pool:
    replay(X, cores=16, megabytes=23)
    replay(X, cores=16)
  limited, free = (call.args[0] for call in pool.call_args_list)
  assert 1 < limited <= 8 < free
