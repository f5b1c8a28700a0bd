"""The timeline file."""

import contextlib
import json

from pyiree_tf_support.support import timeline


def test_it_holds_the_spans_between_start_and_stop(tmp_path):
  recorded = timeline.Timeline().start()
  with contextlib.suppress(KeyError), timeline.span("outer", "test"), timeline.span("inner", "run"):
    raise KeyError
  recorded.stop()
  with timeline.span("late", "run"):
    pass
  recorded.write(str(tmp_path / "timeline.json"))
  events = json.loads((tmp_path / "timeline.json").read_text())["traceEvents"]
  assert [(event["name"], event["ph"]) for event in events] == [("inner", "X"), ("outer", "X")]
