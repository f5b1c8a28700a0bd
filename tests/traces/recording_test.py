"""What a trace holds after a trace function has run."""

import contextlib
import functools

import ml_dtypes
import numpy as np
import pytest

from pyiree_tf_support.support.errors import BackendError, CallError
from pyiree_tf_support.traces.recording import unrecorded


def raising(error):
  def method():
    raise error

  return method


def test_a_call_with_no_inputs_or_outputs_records_empty_tuples(record):
  (call,) = record(lambda module: module.echo())
  assert (call.method, call.inputs, call.outputs, call.result) == ("echo", (), (), None)


def test_keyword_arguments_are_recorded_apart_from_tolerances(record):
  (call,) = record(lambda module: module.echo(1, method="fast", rtol=0.5))
  assert call.kwargs == {"method": "fast"}
  assert call.get_tolerances() == (0.5, None)


def test_inputs_are_recorded_as_they_were_before_the_call(record):
  buffer = np.zeros(2)
  (call,) = record(lambda module: module.fill(buffer), fill=lambda _: buffer.fill(1))
  assert call.inputs[0].tolist() == [0, 0]


def test_a_reused_output_buffer_does_not_change_earlier_calls(record):
  state = np.zeros(1)
  trace = record(lambda m: (m.step(), m.step()), step=lambda: np.add(state, 1, out=state))
  assert [call.result.item() for call in trace] == [1, 2]


def test_the_trace_function_cannot_change_a_recorded_output(record):
  (call,) = record(lambda module: module.echo(np.zeros(2)).fill(1))
  assert call.result.tolist() == [0, 0]


@pytest.mark.parametrize(
  ("error", "status", "bad_call"),
  [
    (BackendError("crash", "run", "SIGSEGV"), "crash", False),
    (ZeroDivisionError("by zero"), "error", False),
    (CallError("too many arguments"), "error", True),
    (SystemExit(0), "error", False),
  ],
)
def test_a_caught_failure_is_recorded_even_in_an_unrecorded_block(record, error, status, bad_call):
  def hides(module):
    with unrecorded(), contextlib.suppress(BaseException):
      module.echo(1)
      module.fail()

  (call,) = record(hides, fail=raising(error))
  assert (call.method, call.failure.status, call.failure.bad_call) == ("fail", status, bad_call)


def test_a_target_raises_what_the_reference_raised_but_a_crash_stays_a_crash(record):
  for status, raised in [("error", KeyError), ("crash", BackendError)]:
    with pytest.raises(raised):
      record(
        lambda module: module.fail(),
        reference_errors={0: KeyError("no such id")},
        fail=raising(BackendError(status, "run", "out of range")),
      )


def test_a_partial_is_named_after_its_function(record):
  def scaled(module, scale):
    module.echo(scale)

  trace = record(functools.partial(scaled, scale=2))
  assert trace.function_name == "scaled"
  assert "module.echo(scale)" in trace.function_source


def test_a_trace_function_needs_no_source_file(record):
  trace = record(eval("lambda module: module.echo(1)"))
  assert (len(trace.calls), trace.function_source) == (1, None)


def test_the_text_shows_every_value(record):
  def shown(module):
    module.echo({"y": np.array([[1.5, 2]], ml_dtypes.bfloat16)}, bias=np.int32([7]), atol=0.1)

  assert str(record(shown)).splitlines() == [
    "Trace of Plain on plain_0, made by shown:",
    "  1. echo({'y': bfloat16[1,2]}, bias=int32[1])",
    "    input[0]['y']: bfloat16[1,2] [[1.5 2]]",
    "    bias: int32[1] [7]",
    "    output['y']: bfloat16[1,2] [[1.5 2]]",
    "    rtol=None, atol=0.1",
  ]


@pytest.mark.parametrize(
  ("size", "summarize", "whole"), [(1000, True, True), (1001, True, False), (1001, False, True)]
)
def test_the_log_summarizes_only_large_arrays(record, tmp_path, size, summarize, whole):
  record(lambda module: module.echo(np.arange(size))).save_plaintext(tmp_path, summarize)
  assert (" 500" in (tmp_path / "log.txt").read_text()) == whole


def test_a_failed_log_leaves_numpys_print_options_alone(record, tmp_path):
  (tmp_path / "log.txt").mkdir()
  options = np.get_printoptions()
  with pytest.raises(OSError):
    record(lambda module: module.echo(np.arange(9))).save_plaintext(tmp_path, False)
  assert np.get_printoptions() == options
