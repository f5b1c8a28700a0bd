"""A hunt or a bisection that could not do its work is no pass."""

import http.server
import json
import signal
import sys
import threading
import venv
from pathlib import Path

import pytest

from pyiree_tf_support import tf_test_utils
from pyiree_tf_support.backends.building import package_index
from pyiree_tf_support.cli.main import main
from pyiree_tf_support.hunting import findings
from pyiree_tf_support.hunting.hunt import Hunt, HuntOptions
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings
from tests import harness

SAMPLE = Path(__file__).parent.parent / "samples" / "findings_format_1.json"
# A backend has run its programs, and one bug is listed as known: all that a pass needs.
STOPPED_HUNT = """
import os, signal, sys, time
from pyiree_tf_support.hunting import findings
from pyiree_tf_support.hunting.hunt import Hunt, HuntOptions
from pyiree_tf_support.support.progress import Progress
from pyiree_tf_support.support.settings import Settings

class Stopped(Hunt):
  def _search(self, screen, programs):
    self.result.checked["tf"] = 1
    findings.save(self.result.to_json(), self.result.folder)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(60)

settings = Settings(target_backends=("tf",), artifacts_dir=sys.argv[1])
Stopped(HuntOptions(programs=1), settings, Progress()).run()
"""


def state_of(folder):
  kept = json.loads(next(folder.glob("**/findings.json")).read_text())
  return {"passed": kept["passed"], "interrupted": kept["interrupted"]}


def test_a_hunt_that_raises_has_not_passed(tmp_path):
  class Failing(Hunt):
    def _search(self, screen, programs):
      self.result.checked["tf"] = self.result.refused["tf"] = 1
      raise OSError("No space left on device")

  settings = Settings(target_backends=("tf",), artifacts_dir=str(tmp_path))
  with pytest.raises(OSError):
    Failing(HuntOptions(programs=1), settings, Progress()).run()
  assert state_of(tmp_path) == {"passed": False, "interrupted": True}


def test_a_hunt_that_gets_sigterm_has_not_passed(tmp_path):
  process = harness.start_python(STOPPED_HUNT, str(tmp_path), folder=tmp_path)
  printed = process.communicate()[0]
  assert process.returncode in (-signal.SIGTERM, 128 + signal.SIGTERM), printed
  assert state_of(tmp_path) == {"passed": False, "interrupted": True}


@pytest.mark.parametrize(
  "field",
  [{"variants": None}, {"variants": "a"}, {"op_types": [["A"]]}, {"summary": None}, {"backend": 1}],
)
def test_a_malformed_known_finding_is_refused_at_the_start(tmp_path, field):
  fields = json.loads(SAMPLE.read_text())
  fields["findings"][0].update(field)
  (tmp_path / "known.json").write_text(json.dumps(fields))
  with pytest.raises(ValueError, match=f"known.json is not .*{next(iter(field))} must be"):
    findings.load([tmp_path / "known.json"])


class Index(http.server.BaseHTTPRequestHandler):
  """Lists two releases as often as `server.answers` says, and is then down."""

  def do_GET(self):
    self.server.answers -= 1
    if self.server.answers < 0:
      self.send_error(403)
      return
    wheels = [f"ai_edge_litert-{version}-py3-none-any.whl" for version in ("1.0", "2.0")]
    self.send_response(200)
    self.send_header("Content-Type", "text/html")
    self.end_headers()
    self.wfile.write("".join(f'<a href="{name}">{name}</a>' for name in wheels).encode())

  def log_message(self, *_):
    pass


@pytest.fixture
def index(tmp_path, monkeypatch):
  server = http.server.HTTPServer(("127.0.0.1", 0), Index)
  threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
  (tmp_path / "links").mkdir()
  monkeypatch.setenv("PIP_CONFIG_FILE", "/dev/null")
  monkeypatch.setenv("PIP_INDEX_URL", f"http://127.0.0.1:{server.server_port}/")
  monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "links"))
  monkeypatch.setenv("no_proxy", "127.0.0.1")
  for name in ("PIP_EXTRA_INDEX_URL", "PIP_NO_INDEX"):
    monkeypatch.delenv(name, raising=False)
  yield server
  server.shutdown()
  server.server_close()


@pytest.fixture
def reproducer(tmp_path):
  """It shows its bug on any release. The newest is in the cache, from an earlier bisection."""
  folder = tmp_path / "reproducer"
  folder.mkdir()
  (folder / "case.json").write_text(json.dumps({"compiler_flags": None, "program": "m.tflite"}))
  (folder / "check.py").write_text("raise SystemExit(1)")
  python = f"python{sys.version_info[0]}.{sys.version_info[1]}"
  (tmp_path / "cache" / python / "ai-edge-litert-2.0").mkdir(parents=True)
  return folder


def test_an_index_that_goes_down_is_an_error(index, reproducer, tmp_path, capsys):
  index.answers = 1
  assert main(["bisect", str(reproducer), f"--releases_dir={tmp_path}/cache"]) == 2
  assert "lists ai-edge-litert==1.0, and cannot install it" in capsys.readouterr().err


def test_local_wheels_do_not_hide_that_the_index_is_down(index, reproducer, tmp_path):
  index.answers = 0
  (tmp_path / "links" / "ai_edge_litert-2.0-py3-none-any.whl").touch()
  with pytest.raises(ValueError, match="cannot reach one of its indexes"):
    tf_test_utils.bisect(reproducer, cache=tmp_path / "cache")


def test_a_python_without_pip_is_named(reproducer, tmp_path, monkeypatch):
  venv.create(tmp_path / "bare", with_pip=False, symlinks=True)
  monkeypatch.setattr(package_index, "_PIP", (str(tmp_path / "bare/bin/python"), "-m", "pip"))
  with pytest.raises(ValueError, match="with pip, which .* lacks.*uv pip install pip"):
    tf_test_utils.bisect(reproducer, cache=tmp_path / "cache")


@pytest.mark.parametrize(
  ("newest_exits", "phrase"),
  [(1, "Only ai-edge-litert 2.0 can run"), (0, "seen in ai-edge-litert 1.0, which cannot run")],
)
def test_a_bisection_whose_releases_cannot_run_is_an_error(
  reproducer, tmp_path, monkeypatch, capsys, newest_exits, phrase
):
  monkeypatch.setattr(package_index, "versions", lambda package: ["1.0", "2.0"])
  next(tmp_path.glob("cache/*")).joinpath("ai-edge-litert-1.0").mkdir()
  (reproducer / "versions.txt").write_text("ai-edge-litert 1.0\n")
  (reproducer / "check.py").write_text(
    "import os, sys\n"
    "if 'litert-2.0' in os.environ['PYTHONPATH']:\n"
    f"  sys.exit({newest_exits})\n"
    "print('built for another numpy')\n"
    "sys.exit(125)\n"
  )
  assert main(["bisect", str(reproducer), f"--releases_dir={tmp_path}/cache"]) == 2
  printed = " ".join(capsys.readouterr().err.split())
  assert phrase in printed and "built for another numpy" in printed
