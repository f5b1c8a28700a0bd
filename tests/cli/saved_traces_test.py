import io
import json
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import pyiree_tf_support
from pyiree_tf_support.cli import console
from pyiree_tf_support.support.errors import Failure, Stage, Status
from pyiree_tf_support.trace_utils import ModuleCall, Trace

SAMPLE = Path(__file__).parent.parent / "samples" / "trace_format_1"


def save(folder, *outputs, method="f", rtol=None):
  """Saves a trace with a call for each output. An output of None is a call that raised."""
  calls = [ModuleCall(method, [np.float32(1)], output, rtol=rtol) for output in outputs]
  for call in calls:
    call.failure = None if call.outputs else Failure(Status.ERROR, Stage.RUN, "no")
  fields = {"module_name": "M", "backend_name": folder, "backend_id": folder, "calls": calls}
  Trace(None, None, _load_dict=fields).serialize(folder)


def test_compare_with_and_without_tolerances(cli):
  save("a", np.float32([1, 2]))
  save("b", np.float32([1, 2.01]))
  save("loose", np.float32([1, 2.01]), rtol=0.1)
  save("loose too", np.float32([1, 2]), rtol=0.1)
  ran = cli("compare", "a", "b")
  assert ran.code == 1 and "worst at [1]: 2.01, expected 2.0" in ran.out
  assert cli("compare", "a", "b", "--rtol=0.01").code == 0
  assert cli("--json", "compare", "a", "b", "--atol=0.001").statuses == {"b": "mismatch"}
  assert cli("compare", "loose", "loose too").code == 0
  assert cli("compare", "loose", "loose too", "--rtol=0").code == 1
  assert "Pass --rtol" in cli("compare", "a", "loose").out
  assert cli("compare", "a", "loose", "--rtol=0.1").code == 0


@pytest.mark.parametrize(
  "first, second", [([], []), ([1.0, None], [1.0, None]), ([1.0, 2.0], [1.0]), ([1.0], [None])]
)
def test_compare_never_passes_traces_that_prove_nothing(cli, first, second):
  save("a", *first)
  save("b", *second)
  assert cli("compare", "a", "b").code == 1


def test_show(cli):
  save("a", {"big": np.arange(2000), "odd": np.float32([np.nan, 1.5]), "text": np.array([b"\xff"])})
  assert "..." in cli("show", "a").out and " 1234 " in cli("show", "a", "--full").out
  out = cli("show", "a", "--json").out
  big, odd, text = json.loads(out, parse_constant=pytest.fail)["calls"][0]["outputs"]
  assert (big["shape"], big["values"], odd["values"]) == ([2000], None, ["nan", 1.5])
  assert text["values"] == ["\\xff"]
  assert len(cli("show", SAMPLE, "--json").json["calls"]) == 3


@pytest.mark.parametrize("command", [["show"], ["replay"], ["compare", "traces/good"]])
def test_what_is_not_a_trace_is_refused(cli, command):
  save("traces/good", 1.0)
  save("cut", 1.0)
  Path("cut/call_0/output_0.pkl").write_bytes(b"")
  cli(*command, "nowhere").refused("does not exist")
  cli(*command, "models.py").refused("not a folder")
  cli(*command, "traces").refused("such as traces/good")
  cli(*command, "cut").refused("truncated")
  assert "does not exist" in cli(*command, "nowhere", "--json").json["error"]


def test_a_trace_is_not_compared_with_itself(cli):
  save("a", 1.0)
  cli("compare", "a", "./a/").refused("proves nothing")


def test_help_version_and_no_command(cli, capsys):
  cli().refused("--help")
  cli("chek").refused("check")
  for command in ("", "check", "compare", "show", "bundle", "replay", "backends", "report"):
    with pytest.raises(SystemExit, match="0"):
      cli(*command.split(), "--help")
    assert "Exit codes" in capsys.readouterr().out
  with pytest.raises(SystemExit, match="0"):
    cli("--version")
  assert pyiree_tf_support.__version__ in capsys.readouterr().out


def test_long_work_keeps_saying_what_it_is(monkeypatch):
  said = threading.Event()

  class Listener(io.StringIO):
    def write(self, text):
      if "Compiling," in text and "so far" in text:
        said.set()
      return len(text)

  monkeypatch.setattr(sys, "stderr", Listener())
  monkeypatch.setattr(console, "HEARTBEAT_SECONDS", 0.01)
  with console.Console(as_json=False) as output:
    output.begin("Compiling")
    assert said.wait(60)
