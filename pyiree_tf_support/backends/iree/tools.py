"""Running `iree-compile` and `iree-opt`."""

import dataclasses
import importlib.util
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import steps, toolchain
from pyiree_tf_support.backends.workers import converter
from pyiree_tf_support.backends.workers.child import Child, exit_failure
from pyiree_tf_support.backends.workers.refusals import line_that_matters
from pyiree_tf_support.support.errors import (
  BackendError,
  Stage,
  Status,
  is_machine_trouble,
  setup_error,
  shorten,
)

_MAX_READ_BYTES = 4 << 20
_BAD_FLAG = r"Unknown command line argument '.*?'|for the --.* option: .*|Unknown CPU for target .*"
_CRASH_MARKS = ("Stack dump:", "Stack dump without symbol", "LLVM ERROR")


def find_tool(name: str) -> str:
  """Returns the binary that IREE's own Python package would run, without that script's start-up."""
  folders = [folder for folder in os.environ.get("IREE_TOOL_PATH", "").split(os.pathsep) if folder]
  spec = importlib.util.find_spec("iree.compiler")
  packages = (spec and spec.submodule_search_locations) or ()
  for folder in (*folders, *(os.path.join(package, "_mlir_libs") for package in packages)):
    if os.path.isfile(path := os.path.join(folder, name)) and os.access(path, os.X_OK):
      return os.path.abspath(path)
  raise FileNotFoundError(f"Cannot find {name}. Run: pip install iree-base-compiler")


def files_of(name: str) -> list[Path] | None:
  """Returns the files that make up a tool, or None if it is a script, which can run anything."""
  tool = Path(find_tool(name))
  files = toolchain.program_files(tool)
  return files and [*files, tool.resolve().with_name("iree-lld")]


def digest_of(name: str, job: Job) -> str | None:
  files = files_of(name)
  return files and steps.installed_digest(files, job) or None


def run(tool: str, arguments: Sequence[str], log: Path, stage: Stage, timeout: float) -> None:
  """Raises `BackendError` unless it succeeds."""
  converter.require_temporary_folder(stage)
  command = [find_tool(tool), *arguments]
  with open(log, "ab", buffering=0) as file:
    file.write(f"$ {shlex.join(command)}\n".encode())
    start = file.tell()
    child = Child(command, file, env=os.environ | converter.tool_environment())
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
  for line in printed.splitlines():
    if is_machine_trouble(line) or "error while loading shared libraries" in line:
      raise setup_error(stage, f"{tool}: {shorten(line.strip(), 200)}", log.name)
  if code == 1 and (bad_flag := re.search(_BAD_FLAG, printed)):
    raise setup_error(stage, f"{tool}: {bad_flag[0]}", log.name)
  if code != 1 or any(mark in printed for mark in _CRASH_MARKS):
    raise BackendError.of(dataclasses.replace(exit_failure(tool, code, stage), log=log.name))
  raise BackendError(Status.UNSUPPORTED, stage, line_that_matters(printed), log.name)
