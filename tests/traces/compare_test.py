"""Comparing two traces."""

import contextlib

import numpy as np
import pytest

from pyiree_tf_support.support.errors import BackendError
from pyiree_tf_support.traces.call import ModuleCall
from pyiree_tf_support.traces.compare import FindingKind, compare_traces, findings


def kinds(reference, target):
  return [(finding.kind, finding.index) for finding in findings(reference, target)]


def test_a_mismatch_is_falsy_and_names_the_call_and_the_path(record):
  def twice(module):
    module.echo(1)
    module.predict(np.float32([1, 2]))

  reference = record(twice, predict=lambda x: {"logits": x})
  result = compare_traces(reference, record(twice, predict=lambda x: {"logits": x[::-1]}))
  assert compare_traces(reference, reference) == (True, [])
  assert not result
  assert result[1][0].startswith("call 2, predict(float32[2]), at output['logits']: 2 of 2")


def test_traces_with_no_calls_do_not_match(record):
  same, (message,) = compare_traces(record(lambda _: None), record(lambda _: None))
  assert not same
  assert "nothing was compared" in message


@pytest.mark.parametrize(
  "other",
  [lambda m: m.other(1), lambda m: m.echo(1, rtol=1), lambda m: (m.echo(1), m.echo(1)), id],
)
def test_different_call_sequences_raise(record, other):
  traces = record(lambda module: module.echo(1)), record(other, other=lambda x: x)
  assert kinds(*traces)[0][0] == FindingKind.SEQUENCE
  with pytest.raises(ValueError, match="different call structures"):
    compare_traces(*traces)


@pytest.mark.parametrize(
  ("other", "path"),
  [
    (lambda m: m.echo(0, 1 + 1e-12, training=True), "input[1]"),
    (lambda m: m.echo(0, 1.0, training=False), "kwargs['training']"),
    (lambda m: m.echo(0, 1.0), "kwargs"),
  ],
)
def test_different_inputs_do_not_match_though_the_outputs_do(record, other, path):
  same, (message,) = compare_traces(record(lambda m: m.echo(0, 1.0, training=True)), record(other))
  assert not same
  assert f"the inputs differ at {path}:" in message


def test_a_shared_random_generator_is_not_the_backends_fault(record):
  generator = np.random.default_rng(0)

  def draws(module):
    module.echo(generator.random(3))

  assert kinds(record(draws), record(draws)) == [(FindingKind.INPUTS, 0)]


@pytest.mark.parametrize(("gain", "expected"), [(1, []), (2, [(FindingKind.INPUTS, 1)])])
def test_a_fed_back_output_may_differ_by_the_loosest_tolerance_so_far(record, gain, expected):
  def chained(module):
    module.echo(0, gain * module.first(rtol=0, atol=0.1), rtol=0, atol=0)

  assert kinds(record(chained, first=lambda: 0.0), record(chained, first=lambda: 0.09)) == expected


def test_the_first_finding_is_the_output_and_not_the_input_that_it_fed(record):
  def chained(module):
    module.echo(module.first())

  found = kinds(record(chained, first=lambda: 0.0), record(chained, first=lambda: 1.0))
  assert found == [(FindingKind.OUTPUTS, 0), (FindingKind.INPUTS, 1)]


@pytest.mark.parametrize(
  ("of_call", "of_backend", "same"),
  [(None, None, False), (None, 0.1, True), (0, 0.1, False), (0.1, 0, True)],
)
def test_the_calls_tolerance_comes_before_the_backends(record, of_call, of_backend, same):
  def once(module):
    module.get(atol=of_call)

  target = record(once, get=lambda: 0.05, atol=of_backend)
  assert compare_traces(record(once, get=lambda: 0.0), target) == same


@pytest.mark.parametrize("results", [(1, (1,)), ((1,), 1), (None, ()), ([1, 2], (1, 2))])
def test_the_results_own_structure_counts_before_and_after_storage(record, tmp_path, results):
  reference, target = (record(lambda m: m.get(), get=lambda r=result: r) for result in results)
  assert not compare_traces(reference, target)
  target.serialize(tmp_path)
  assert not compare_traces(reference, target.load(tmp_path))


@pytest.mark.parametrize("result", [1, (1,)])
def test_a_call_built_from_its_outputs_fits_either_structure(record, result):
  recorded, built = (record(lambda m: m.get(), get=lambda: result) for _ in range(2))
  for outputs, same in [((1,), True), ((2,), False), ((), False)]:
    built.calls = [ModuleCall("get", (), outputs)]
    assert compare_traces(recorded, built) == compare_traces(built, recorded).same == same


@pytest.mark.parametrize(
  ("reference", "target", "expected"),
  [
    (None, "error", [(FindingKind.TARGET_FAILED, 1)]),
    ("error", None, [(FindingKind.REFERENCE_FAILED, 1)]),
    ("error", "error", []),
    ("error", "unsupported", [(FindingKind.TARGET_FAILED, 1)]),
    ("crash", "error", [(FindingKind.REFERENCE_FAILED, 1)]),
    ("crash", "crash", [(FindingKind.TARGET_FAILED, 1)]),
  ],
)
def test_only_a_call_that_both_sides_reject_agrees(record, reference, target, expected):
  def catches(module):
    module.echo(1)
    with contextlib.suppress(BackendError):
      module.act()

  def failing_with(status):
    def act():
      if status:
        raise BackendError(status, "run", "no")

    return record(catches, act=act)

  traces = failing_with(reference), failing_with(target)
  assert kinds(*traces) == expected
  assert compare_traces(*traces) == (not expected)
