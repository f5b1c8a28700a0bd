import json
import math
from pathlib import Path

import pytest

from pyiree_tf_support.reports import results

SAMPLE = Path(__file__).parent.parent / "samples" / "results_format_1" / "polynomial.result.json"


def holds(new, old):
  """Whether `new` has all that `old` has. A format may gain keys, but not lose or change them."""
  if isinstance(old, dict):
    return all(key in new and holds(new[key], value) for key, value in old.items())
  return new == old


def test_the_stored_sample_is_still_read_and_written(tmp_path):
  report = results.load(SAMPLE)
  assert not report and report["tflite"].status == "match"
  diagnosis = report["iree_llvmcpu"].diagnosis
  assert (diagnosis.op_type, diagnosis.target_error) == ("Pow", math.inf)
  results.save(report, tmp_path / "again.json")
  again = json.loads((tmp_path / "again.json").read_text(), parse_constant=pytest.fail)
  stored = json.loads(SAMPLE.read_text())
  assert holds(again, {**stored, "time": again["time"]})


@pytest.mark.parametrize(
  "content, message",
  [("", "damaged"), ("[]", "damaged"), ('{"format_version": 2}', "Upgrade")],
)
def test_what_cannot_be_read_says_why(content, message):
  with pytest.raises(results.ResultFormatError, match=message):
    results.parse(content.encode(), "a.json")
