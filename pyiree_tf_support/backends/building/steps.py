"""Running a compile step at most once for the same content."""

import concurrent.futures
import contextlib
import dataclasses
import hashlib
import json
import os
import shutil
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.base import Job
from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.building.cache import Cache
from pyiree_tf_support.support import scratch, timeline
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status

_RESULT = "result.json"
_steps: dict[str, "concurrent.futures.Future[Built]"] = {}
_installed: dict[str, str] = {}
_cores = threading.Semaphore(toolchain.cores())


@dataclasses.dataclass(frozen=True)
class Built:
  """What a step left behind, in a private folder that nothing else changes.

  Attributes:
    facts: What the step returned.
    failure: Why it failed. Its `log` is the name of a file in `folder`.
  """

  folder: Path
  facts: dict[str, Any]
  failure: Failure | None
  seconds: float = 0.0

  def publish(self, destination: Path | None, names: Sequence[str]) -> Path:
    """Puts the named files among the artifacts, and returns the folder that now has them."""
    if destination is None:
      return self.folder
    for name in names:
      publish(self.folder / name, destination / name)
    return destination

  def raise_failure(self, published: Path) -> None:
    if self.failure:
      log = self.failure.log and str(published / self.failure.log)
      raise BackendError.of(dataclasses.replace(self.failure, log=log))


def publish(source: Path, destination: Path) -> None:
  """Makes `destination` a copy of `source`, or removes it when there is no source."""
  if destination.is_dir():
    shutil.rmtree(destination)
  destination.unlink(missing_ok=True)
  if source.exists():
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
      (shutil.copytree if source.is_dir() else shutil.copyfile)(source, destination)
    except shutil.Error as error:  # It lists every file of a folder that could not be copied.
      raise OSError(f"Cannot write {destination}: {error.args[0][0][2]}") from None
    except OSError as error:
      raise OSError(error.errno, error.strerror, str(destination)) from None


def link(target: Path, path: Path) -> None:
  """Makes `path` a link to `target`. A real file there is someone else's, and stays."""
  if path.is_symlink() or not path.exists():
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


def step_key(*parts: object) -> str:
  """Keys a step whose result depends on this library's code as well as on `parts`."""
  return tool_key(*parts, toolchain.own_source())


def tool_key(*parts: object) -> str:
  """Keys a step that only runs a tool on a file."""
  return hashlib.sha256(repr((parts, toolchain.environment())).encode()).hexdigest()


def file_digest(path: Path) -> str:
  with open(path, "rb") as file:
    return hashlib.file_digest(file, "sha256").hexdigest()


def installed_digest(paths: Sequence[Path], job: Job) -> str:
  """Hashes a tool's files. That takes a second, so it is cached for as long as they stay put."""
  key = hashlib.sha256(repr(toolchain.stamps(paths)).encode()).hexdigest()
  cache = Cache.open(job.settings)
  if not cache:
    return key  # Nothing outlives this process.
  if key not in _installed:
    folder = scratch.new_folder()
    if not cache.fetch(key, folder):
      (folder / "digest").write_text(repr([file_digest(p) for p in paths if p.is_file()]))
      cache.store(key, folder)
    _installed[key] = (folder / "digest").read_text()
  return _installed[key]


def is_done(key: str, job: Job) -> bool:
  """Whether this process or the cache has a result for `key`, so that no tool need be started."""
  cache = Cache.open(job.settings)
  return key in _steps or bool(cache and cache.has(key))


def start(
  name: str,
  key: str,
  make: Callable[[Path], dict[str, Any]],
  job: Job,
  *,
  cacheable: bool = True,
  background: bool = False,
) -> "concurrent.futures.Future[Built]":
  """Runs `make(folder)` unless this process or the cache has the result for `key`.

  `make` writes its files in the folder and returns facts as JSON values, or raises `BackendError`.
  """
  deadline = job.settings.compile_timeout
  for known in (key, f"{key} {deadline}"):
    if known in _steps:
      return _steps[known]
  future: concurrent.futures.Future[Built] = concurrent.futures.Future()
  _steps[key] = future
  cache, folder = Cache.open(job.settings) if cacheable else None, scratch.new_folder()

  def work() -> None:
    try:
      with timeline.span(f"{name} for {job.backend_id}", "compile"):
        built = _fetch_or_make(key, make, folder, cache)
    except BaseException as error:
      del _steps[key]
      future.set_exception(error)
      if not background:
        raise
      return
    if built.failure and built.failure.status == Status.TIMEOUT:
      _steps[f"{key} {deadline}"] = future  # It says nothing about a later deadline.
      del _steps[key]
    elif built.failure and built.failure.setup_error:
      del _steps[key]  # The machine may be mended before the next test.
    job.seconds[name] = job.seconds.get(name, 0.0) + built.seconds
    future.set_result(built)

  def work_on_a_free_core() -> None:
    with _cores:
      work()

  if background:
    # A daemon, so that the process never waits at exit for a program that no test asked for.
    threading.Thread(target=work_on_a_free_core, name=name, daemon=True).start()
  else:
    work()
  return future


def _fetch_or_make(
  key: str, make: Callable[[Path], dict[str, Any]], folder: Path, cache: Cache | None
) -> Built:
  began = time.perf_counter()
  if cache and cache.fetch(key, folder):
    stored = json.loads((folder / _RESULT).read_text())
    failure = stored["failure"] and Failure.from_dict(stored["failure"])
    return Built(folder, stored["facts"], failure, time.perf_counter() - began)
  try:
    facts, failure = make(folder), None
  except BackendError as error:
    facts, failure = {}, error.failure
  except Exception as error:  # A tool's own verdict is a `BackendError`.
    facts, failure = {}, dataclasses.replace(Failure.of(error, Stage.COMPILE), setup_error=True)
  if cache and (failure is None or failure.status == Status.UNSUPPORTED):
    stored = {"facts": facts, "failure": failure and failure.to_dict()}
    (folder / _RESULT).write_text(json.dumps(stored))
    cache.store(key, folder)
  return Built(folder, facts, failure, time.perf_counter() - began)


@contextlib.contextmanager
def output_to(log: Path) -> Iterator[None]:
  """Sends what an in-process tool prints, from C++ too, and any exception, to a file."""
  from absl import logging

  sys.stdout.flush()
  sys.stderr.flush()
  saved, verbosity = os.dup(2), logging.get_verbosity()
  with open(log, "a", encoding="utf-8", errors="replace", buffering=1) as file:
    os.dup2(file.fileno(), 2)
    logging.set_verbosity(logging.ERROR)
    try:
      with contextlib.redirect_stdout(file), contextlib.redirect_stderr(file):
        yield
    except Exception:
      traceback.print_exc(file=file)
      raise
    finally:
      logging.set_verbosity(verbosity)
      os.dup2(saved, 2)
      os.close(saved)
