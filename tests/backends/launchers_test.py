"""A worker behind a command gets all that it needs over one stream, and leaves nothing behind."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.backends.workers import file_transfer
from pyiree_tf_support.backends.workers.launchers import CommandLauncher
from pyiree_tf_support.backends.workers.program import WorkerProgram
from pyiree_tf_support.backends.workers.worker import Workers, worker_for
from pyiree_tf_support.support.errors import BackendError, Stage, UsageError
from pyiree_tf_support.support.run import RUN
from pyiree_tf_support.support.settings import Settings
from pyiree_tf_support.traces.recording import CallRecord
from tests.backends.idle_workers_test import is_running
from tests.backends.workers_test import wait_until

ROOT = Path(__file__).parents[2]
PROBE = "tests.backends.launchers_test:Probe"
STACK_MACHINE = "tests.samples.stack_machine:Interpreter"
AWKWARD_NAME = "it's a $(name); é *"

# The far Python runs this as it starts. It can then open nothing in our folder.
FAR_SITE = """
import os, sys

def refuse_near_paths(event, arguments):
  if event in ("open", "os.listdir", "os.scandir") and {near!r} in str(arguments[0]):
    raise PermissionError("that path is on the other machine")

sys.addaudithook(refuse_near_paths)
print("a print as Python starts", flush=True)
"""
# As ssh does, it has a banner, a fresh environment and pipes, and gives its words to a shell.
FAR_SHELL = """
cd "$(dirname "$0")"
echo "Welcome to the board"
exec 3<&0
mkfifo "in$$" "out$$"
cat <&3 >"in$$" &
cat <"out$$" &
exec env -i TMPDIR="$PWD/tmp" PYTHONPATH="$PWD:{root}" /bin/sh -c "exec $*" <"in$$" >"out$$" 3<&-
"""


class Probe:
  """A runtime that shows what it was given, and misbehaves when asked."""

  def __init__(self, path, **options):
    self._path = Path(path)
    self._options = options

  def call(self, function, inputs):
    print("from Python", flush=True)
    os.write(1, b"\0msg from native code\n")
    assert sys.stdin.read() == ""
    if function == "hang":
      Path("hanging").touch()
      ctypes.PyDLL(None).sleep(600)  # It keeps the interpreter's lock, as a native loop may.
    while function == "chatter":
      os.write(2, b"on and on\n" * 100)
      time.sleep(0.001)
    if function == "crash":
      ctypes.string_at(0)
    if function == "exit":
      os._exit(3)
    if function == "raise":
      raise ValueError("no good")
    if function == "echo":
      return inputs
    return [json.dumps(self._seen())]

  def _seen(self):
    inside = {
      str(path.relative_to(self._path)): path.read_text() if path.is_file() else None
      for path in self._path.rglob("*")
    }
    ids = {"pid": os.getpid(), "keeper": os.getppid()}
    return {"path": str(self._path), "inside": inside, "options": self._options, **ids}


class Board:
  """Another machine, as far as a worker can tell."""

  def __init__(self, folder):
    self.near = folder / "near"
    self.far = folder / "far"
    self.near.mkdir()
    (self.far / "tmp").mkdir(parents=True)
    (self.far / "sitecustomize.py").write_text(FAR_SITE.format(near=str(self.near)))
    (self.far / "shell").write_text(FAR_SHELL.format(root=ROOT))
    self.launcher = CommandLauncher(["/bin/sh", self.far / "shell", sys.executable])
    self.file = self.near / "program"
    self.file.write_text("")

  def load(self, runtime=PROBE, file=None, options=None, timeout=60):
    program = WorkerProgram(runtime, file or self.file, options, launcher=self.launcher)
    return program.load(Job(Settings(run_timeout=timeout), "board", self.near))

  def log(self, name):
    return (self.near / f"board/logs/{name}.log").read_text()

  def leftovers(self):
    return list((self.far / "tmp").iterdir())


@pytest.fixture
def board(tmp_path):
  yield Board(tmp_path)
  RUN.part(Workers).close()


def call(instance, function, *inputs):
  return instance.call(function, inputs, CallRecord())


def seen_by(instance):
  return json.loads(call(instance, "show")[0].item())


def write_stack_program(path, op):
  code = {"inputs": ["a", "b"], "outputs": ["c"], "ops": [[op, ["a", "b"], "c"]]}
  path.write_text(json.dumps({"f": code}))


def test_a_program_runs_where_our_paths_cannot_be_opened(board):
  two, three = np.float32([2]), np.float32([3])
  for op, expected in [("AddV2", 5), ("Mul", 6)]:  # The same path holds one and then the other.
    write_stack_program(board.file, op)
    instance = board.load(STACK_MACHINE, options={"dtype": "float32"})
    assert call(instance, "f", two, three) == [expected]

  worker = worker_for(STACK_MACHINE, "board", launcher=board.launcher)
  with pytest.raises(BackendError, match="that path is on the other machine"):
    worker.request("load", 1, str(board.file), {"dtype": "float32"}, timeout=60, stage=Stage.RUN)


def test_a_folder_goes_whole_and_once_and_is_removed(board, monkeypatch):
  monkeypatch.setattr(file_transfer, "_CHUNK_BYTES", 4)
  folder = board.near / AWKWARD_NAME
  (folder / "assets").mkdir(parents=True)
  (folder / "variables").mkdir()
  (folder / "variables" / AWKWARD_NAME).write_text("in several pieces")
  (folder / "whole").write_text("12345678")
  (folder / "link").symlink_to(board.file)

  first = seen_by(board.load(file=folder, options={"note": AWKWARD_NAME}))
  assert first["inside"] == {
    "assets": None,
    "variables": None,
    f"variables/{AWKWARD_NAME}": "in several pieces",
    "whole": "12345678",
    "link": "",
  }
  assert first["options"] == {"note": AWKWARD_NAME}
  copy = Path(first["path"])
  assert copy.is_relative_to(board.far) and copy.name == AWKWARD_NAME
  assert seen_by(board.load(file=folder))["path"] == first["path"]
  assert len(list(board.far.rglob("whole"))) == 1

  RUN.part(Workers).close()
  assert not board.leftovers() and not is_running(first["pid"])


def test_prints_reach_the_log_and_leave_the_arrays_alone(board):
  instance = board.load()
  large = np.arange(3_000_000).reshape(3, -1).T
  for echoed in call(instance, "echo", large, large.copy()):
    np.testing.assert_array_equal(echoed, large)
  before = seen_by(instance)["pid"]
  with pytest.raises(BackendError, match="error at run: ValueError: no good"):
    call(instance, "raise")
  printed = ["Welcome", "as Python starts", "from Python", "from native code", "Traceback"]
  assert [each for each in printed if each not in board.log("raise")] == []
  assert seen_by(instance)["pid"] == before


def test_calls_can_be_sent_ahead(board):
  instance = board.load()
  arrays = [np.full(3, number) for number in range(20)]
  instance.send_ahead([("echo", [array]) for array in arrays])
  for array in arrays:
    assert instance.is_ahead
    np.testing.assert_array_equal(call(instance, "echo", array)[0], array)


@pytest.mark.parametrize(
  ("function", "message"),
  [
    ("crash", "crash at run: the worker died of SIGSEGV"),
    ("exit", "crash at run: the worker exited with code 3"),
    ("hang", "timeout at run: no answer within 2 s"),
    ("chatter", "timeout at run: no answer within 2 s"),
  ],
)
def test_a_dead_worker_is_reported_as_a_local_one_is(board, function, message):
  instance = board.load(timeout=2)
  before = seen_by(instance)["pid"]
  for name in (function, "echo"):
    with pytest.raises(BackendError, match=message) as raised:
      call(instance, name)
    assert not raised.value.failure.setup_error
  assert ("on and on" if function == "chatter" else "from native code") in board.log(function)
  assert not is_running(before) and not board.leftovers()


def test_a_worker_that_died_between_calls_has_crashed(board):
  instance = board.load()
  os.kill(seen_by(instance)["pid"], signal.SIGKILL)
  wait_until(lambda: not instance._worker.alive)
  with pytest.raises(BackendError, match="crash at run: the worker died of SIGKILL"):
    call(instance, "echo", np.zeros(1_000_000))


@pytest.mark.parametrize("victim", ["command", "keeper"])
def test_a_cut_stream_blames_no_backend_and_the_worker_is_replaced(board, victim):
  instance = board.load()
  before = seen_by(instance)
  instance.send_ahead([("hang", []), ("echo", [])])
  wait_until((board.far / "hanging").exists)
  if victim == "command":
    os.killpg(instance._worker._child.process.pid, signal.SIGKILL)
  else:
    os.kill(before["keeper"], signal.SIGKILL)
  with pytest.raises(BackendError, match="the connection to the worker was cut") as raised:
    call(instance, "echo")
  assert raised.value.failure.setup_error and not raised.value.failure.is_rejection

  wait_until(lambda: not is_running(before["pid"]))
  assert seen_by(board.load())["pid"] != before["pid"]
  assert not os.path.exists(before["path"])


def test_a_link_that_goes_silent_is_no_timeout_of_the_backend(board):
  instance = board.load(timeout=1)
  keeper = seen_by(instance)["keeper"]
  os.kill(keeper, signal.SIGSTOP)
  try:
    with pytest.raises(BackendError, match="error at run: the connection .* gone silent") as raised:
      call(instance, "echo")
  finally:
    os.kill(keeper, signal.SIGCONT)
  assert raised.value.failure.setup_error
  wait_until(lambda: not board.leftovers())


@pytest.mark.parametrize("ending", [signal.SIGKILL, signal.SIGTERM])
def test_a_stuck_worker_and_its_files_go_when_we_do(tmp_path, ending):
  script = (
    "from tests.backends.launchers_test import *\n"
    "instance = Board(Path(sys.argv[1])).load(timeout=600)\n"
    "print(seen_by(instance)['pid'], flush=True)\n"
    "call(instance, 'hang')"
  )
  command = [sys.executable, "-c", script, tmp_path]
  with subprocess.Popen(command, cwd=ROOT, stdout=subprocess.PIPE) as parent:
    pid = int(parent.stdout.readline())
    wait_until((tmp_path / "far/hanging").exists)
    assert is_running(pid)
    parent.send_signal(ending)
  wait_until(lambda: not is_running(pid) and not list((tmp_path / "far/tmp").iterdir()))


def test_only_equal_launchers_share_a_worker(board, monkeypatch):
  monkeypatch.setenv("PYTHONPATH", str(ROOT))
  far = worker_for(PROBE, "key", launcher=board.launcher)
  assert worker_for(PROBE, "key", launcher=CommandLauncher(list(board.launcher.command))) is far
  plain = worker_for(PROBE, "key", launcher=CommandLauncher([sys.executable]))
  local = worker_for(PROBE, "key")
  assert len({far, plain, local}) == 3
  assert local.path_for(board.file) == str(board.file)
  assert plain.path_for(board.file) != str(board.file)


@pytest.mark.parametrize(
  ("command", "message", "printed"),
  [
    (["/no/such/python"], "cannot run /no/such/python: No such file", None),
    (["sh", "-c", "echo no route >&2; exit 255"], "not start: sh exited with code 255", "no route"),
    (["sh", "-c", "echo not Python"], "not start: sh exited with code 0", "not Python"),
    (["sh", "-c", "yes"], "the worker did not start", "y\ny\n"),
  ],
)
def test_a_command_that_runs_no_worker_is_a_setup_error(board, command, message, printed):
  board.launcher = CommandLauncher(command)
  with pytest.raises(BackendError, match=message) as raised:
    board.load()
  assert raised.value.failure.setup_error
  assert printed is None or printed in board.log("load")


def test_a_missing_file_or_runtime_is_a_setup_error(board):
  with pytest.raises(BackendError, match="No such file") as no_file:
    board.load(file=board.near / "missing")
  with pytest.raises(BackendError, match="No module named 'absent'") as no_runtime:
    board.load("absent:Runtime")
  assert no_file.value.failure.setup_error and no_runtime.value.failure.setup_error


@pytest.mark.parametrize("command", ["ssh board python3", []])
def test_a_command_is_a_list_of_words(command):
  with pytest.raises(UsageError, match="is a list of words"):
    CommandLauncher(command)
