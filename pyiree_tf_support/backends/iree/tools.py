"""Running `iree-compile` and `iree-opt`, and finding the line of their output that matters."""

import functools
import importlib.util
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.workers.child import Child, describe_exit
from pyiree_tf_support.traces.failure import BackendError, Stage, Status, shorten

_MAX_READ_BYTES = 4 << 20
_CRASH_MARKS = ("Stack dump:", "Stack dump without symbol", "LLVM ERROR")


@functools.cache
def find_tool(name: str) -> str:
  """Returns the binary itself. Its console script would add Python's start-up to each run."""
  spec = importlib.util.find_spec("iree.compiler")
  for folder in (spec and spec.submodule_search_locations) or ():
    if Path(folder, "_mlir_libs", name).exists():
      return str(Path(folder, "_mlir_libs", name))
  raise FileNotFoundError(f"Cannot find {name}. Run: pip install iree-base-compiler")


def run(tool: str, arguments: Sequence[str], log: Path, stage: Stage, timeout: float) -> None:
  """Raises `BackendError` unless it succeeds."""
  command = [find_tool(tool), *arguments]
  with open(log, "ab", buffering=0) as file:
    file.write(f"$ {shlex.join(command)}\n".encode())
    start = file.tell()
    child = Child(command, file)
    try:
      code = child.wait(timeout)
    except subprocess.TimeoutExpired:
      summary = f"{tool} did not finish within {timeout:g} s (--compile_timeout)"
      raise BackendError(Status.TIMEOUT, stage, summary, log.name) from None
    finally:
      child.stop()
  if code == 0:
    return
  with open(log, "rb") as file:
    file.seek(start)
    printed = file.read(_MAX_READ_BYTES).decode(errors="replace")
  if code != 1 or any(mark in printed for mark in _CRASH_MARKS):
    raise BackendError(Status.CRASH, stage, f"{tool} {describe_exit(code)}", log.name)
  if bad_flag := re.search(r"Unknown command line argument '.*?'|for the --.* option: .*", printed):
    raise BackendError(Status.ERROR, stage, f"{tool}: {bad_flag[0]}", log.name)
  raise BackendError(Status.UNSUPPORTED, stage, line_that_matters(printed), log.name)


def line_that_matters(printed: str) -> str:
  if target := re.search(r'custom_call.*?(?:call_target_name = "|@)([\w.]+)', printed):
    return f"cannot compile the custom call {target[1]}"
  errors = re.findall(r"error: (.*)", printed)
  # The first error often blames a missing input type, and the cause comes after it.
  causes = [error for error in errors if "--iree-input-type" not in error]
  causes = causes or re.findall(r"note: (.*)", printed) or errors
  lines = causes or [line for line in printed.splitlines() if line.strip()] or ["no message"]
  return shorten(re.sub(r"( that was explicitly marked illegal|: %\d+ = ).*", "", lines[0]), 200)
