"""Real bugs of the pinned toolchain. When a release fixes one, remove its row."""

import pytest

from benchmarks import diagnosis_cases


@pytest.mark.parametrize("row", diagnosis_cases.divergences(), ids=str)
def test_a_real_divergence_gets_its_verdict_and_op(row, tmp_path):
  outcome = row.run(artifacts_dir=str(tmp_path))
  assert row.is_explained_by(outcome), outcome
  if row.op_type:
    assert "diagnosis_cases.py:" in outcome.diagnosis.source
  if row.kind == "stale state":
    assert (outcome.diagnosis.scope, outcome.diagnosis.call) == ("module", 1)
