"""A long trace goes into a few files."""

import os
import pathlib

import numpy as np
import pytest
import tensorflow as tf

from pyiree_tf_support import module_utils, trace_utils
from pyiree_tf_support.engine import artifacts
from pyiree_tf_support.engine.report_store import LONG_TRACE
from pyiree_tf_support.traces import storage
from tests.harness import compare, module_of

SAMPLE = pathlib.Path(__file__).parent.parent / "samples" / "trace_format_3"
DOUBLE = module_of(lambda x: x * 2, tf.TensorSpec([]))


class WrongAtSeven(module_utils.IreeBackend):
  def rewrite(self, graph):
    return lambda x: [tf.where(x == 7, 0.0, graph.function(x)[0])]


module_utils.register_backend("wrong_at_seven", WrongAtSeven("vmvx"), by_default=False)


def folder_after(count, **flags):
  report = compare(
    DOUBLE, lambda m: [m.f(float(i)) for i in range(count)], "wrong_at_seven", **flags
  )
  return pathlib.Path(report["wrong_at_seven"].trace_dir)


def test_only_the_first_and_the_failing_calls_get_a_flagfile(monkeypatch, tmp_path):
  monkeypatch.setattr(storage, "_CALLS_IN_A_FILE", 150)
  folder = folder_after(LONG_TRACE + 1)
  assert sorted(path.name for path in folder.glob("call*")) == [
    "call_000",
    "call_007",
    "calls_0.pkl",
    "calls_1.pkl",
  ]
  assert "--input=f32=7" in (folder / "call_007" / "flagfile").read_text()
  assert "8. f(7.0)" in (folder / "log.txt").read_text()
  trace = trace_utils.Trace.load(folder)
  assert [call.result for call in trace] == [2 * i * (i != 7) for i in range(LONG_TRACE + 1)]
  trace.serialize(tmp_path)
  assert (tmp_path / "call_200" / "output_0.pkl").exists() and not list(tmp_path.glob("calls_*"))
  content = (folder / "calls_1.pkl").read_bytes()
  (folder / "calls_1.pkl").write_bytes((folder / "calls_0.pkl").read_bytes())
  with pytest.raises(trace_utils.TraceFormatError, match="calls_1.pkl is damaged"):
    trace_utils.Trace.load(folder)
  (folder / "calls_1.pkl").write_bytes(content[:-9])
  with pytest.raises(trace_utils.TraceFormatError, match="Cannot read"):
    trace_utils.Trace.load(folder)


@pytest.mark.parametrize(("count", "on_request"), [(LONG_TRACE, False), (LONG_TRACE + 1, True)])
def test_a_short_trace_has_a_folder_for_each_call_and_a_long_one_on_request(count, on_request):
  folder = folder_after(count, folder_for_each_call=on_request)
  assert len(list(folder.glob("call_*/flagfile"))) == count and not list(folder.glob("calls_*"))


def test_the_stored_sample_opens():
  first, second = trace_utils.Trace.load(SAMPLE).calls
  assert (first.method, first.rtol, first.kwargs["scale"]) == ("f", 0.5, 2)
  assert first.result["y"].tolist() == [2, 4] and first.result["y"].dtype == np.float32
  assert (second.outputs, second.failure.summary, second.reinitialized) == ((), "no", True)


def test_the_hundredth_folder_of_one_name_reads_no_more_than_the_tenth(tmp_path, monkeypatch):
  reads, read = [], artifacts._marker
  monkeypatch.setattr(artifacts, "_marker", lambda folder: reads.append(folder) or read(folder))
  counts = []
  for number in range(100):
    reads.clear()
    artifacts.claim(tmp_path, "same", f"test {number}", request="one")
    counts.append(len(reads))
  assert counts[99] == counts[9] and len(os.listdir(tmp_path)) == 100
  assert artifacts.claim(tmp_path, "same", "test 41", request="one").name == "same_42"
