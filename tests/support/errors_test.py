"""Cutting an exception down to the line that matters."""

import pickle

import pytest
import tensorflow as tf

from pyiree_tf_support.support.errors import BackendError, summarize_exception


def summary_of(function):
  with pytest.raises((ValueError, tf.errors.OpError)) as raised:
    tf.function(function)(tf.constant([2, 0]))
  return summarize_exception(raised.value)


def test_an_error_in_a_running_graph():
  assert summary_of(lambda x: 9 // x) == "InvalidArgumentError: Integer division by zero"


def test_an_error_while_tracing():
  def refuses(x):
    raise ValueError("needs a matrix")

  assert summary_of(refuses) == "ValueError: needs a matrix"


def test_empty_and_long_messages():
  assert summarize_exception(KeyError()) == "KeyError"
  assert summarize_exception(OSError("x" * 301 + "\nmore")) == f"OSError: {'x' * 297}..."


def test_a_backend_error_survives_pickling():
  error = pickle.loads(pickle.dumps(BackendError("crash", "compile", "SIGFPE", "compile.log")))
  assert str(error) == "crash at compile: SIGFPE (log: compile.log)"
