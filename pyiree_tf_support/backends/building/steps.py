"""Running a compile step at most once for the same content."""

import concurrent.futures
import dataclasses
import hashlib
import json
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pyiree_tf_support.backends.building import toolchain
from pyiree_tf_support.backends.building.cache import Cache
from pyiree_tf_support.backends.core.programs import Job
from pyiree_tf_support.support import folders, machine, scratch, timeline
from pyiree_tf_support.support.errors import BackendError, Failure, Stage, Status
from pyiree_tf_support.support.run import RUN

_RESULT = "result.json"


class _Steps(dict[str, "concurrent.futures.Future[Built]"]):
  """The steps that this run has started, by key.

  `cores` limits how many run in the background at once. `tool_digests` keeps the answers of
  `installed_digest`.
  """

  def __init__(self) -> None:
    self.cores = threading.Semaphore(machine.cores())
    self.tool_digests: dict[str, str] = {}


@dataclasses.dataclass(frozen=True)
class Built:
  """What a step left behind, in a private folder that nothing else changes.

  Attributes:
    details: What the step returned.
    failure: Why it failed. Its `log` is the name of a file in `folder`.
  """

  folder: Path
  details: dict[str, Any]
  failure: Failure | None
  seconds: float = 0.0

  def publish(self, destination: Path | None, names: Sequence[str]) -> Path:
    """Puts the named files among the artifacts, and returns the folder that now has them.

    With no `destination`, no artifacts are kept, and the files stay in the step's own folder.
    """
    if destination is None:
      return self.folder
    for name in names:
      folders.copy(self.folder / name, destination / name)
    return destination

  def raise_failure(self, published: Path) -> None:
    """Raises the step's failure if it has one, with its log as found in `published`."""
    if self.failure:
      log = str(published / self.failure.log) if self.failure.log else None
      raise BackendError.of(dataclasses.replace(self.failure, log=log))


def step_key(*parts: object) -> str:
  """Keys a step whose result depends on this library's code as well as on `parts`."""
  return tool_key(*parts, toolchain.own_source())


def tool_key(*parts: object) -> str:
  """Keys a step that only runs a tool on a file."""
  return hashlib.sha256(repr((parts, toolchain.environment())).encode()).hexdigest()


def installed_digest(paths: Sequence[Path], job: Job) -> str:
  """Returns a hash of a tool's files, to go in the key of a step that runs the tool.

  Hashing their content takes a second, so the result is cached under their sizes and times.
  """
  key = hashlib.sha256(repr(toolchain.stamps(paths)).encode()).hexdigest()
  cache = Cache.open(job.settings)
  if not cache:
    return key  # With no cache, no result outlives this process, so sizes and times are enough.
  known = RUN.part(_Steps).tool_digests
  if key not in known:
    folder = scratch.new_folder()
    if not cache.fetch(key, folder):
      (folder / "digest").write_text(repr([folders.digest(p) for p in paths if p.is_file()]))
      cache.store(key, folder)
    known[key] = (folder / "digest").read_text()
  return known[key]


def is_done(key: str, job: Job) -> bool:
  """Whether this process or the cache has a result for `key`, so that no tool need be started."""
  cache = Cache.open(job.settings)
  return key in RUN.part(_Steps) or bool(cache and cache.has(key))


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

  `make` writes its files in the folder and returns JSON values, or raises `BackendError`.

  The future is done on return, unless the step runs in the `background`. A step that fails gives a
  `Built` with a `failure`.
  """
  started = RUN.part(_Steps)
  # A step that timed out may finish with a longer --compile_timeout. So that result is kept under a
  # key that includes the limit.
  timeout_key = f"{key} {job.settings.compile_timeout}"
  for known in (key, timeout_key):
    if known in started:
      return started[known]
  future: concurrent.futures.Future[Built] = concurrent.futures.Future()
  started[key] = future
  cache = Cache.open(job.settings) if cacheable else None
  folder = scratch.new_folder()

  def work() -> None:
    """Completes the future, and forgets the step if it may go differently next time."""
    try:
      with timeline.span(f"{name} for {job.backend_id}", "compile"):
        built = _fetch_or_make(key, make, folder, cache)
    except BaseException as error:  # Such as Ctrl-C. A failure of `make` is in `built`.
      del started[key]
      future.set_exception(error)
      if not background:
        raise
      return
    if built.failure and built.failure.status == Status.TIMEOUT:
      started[timeout_key] = future
      del started[key]
    elif built.failure and built.failure.setup_error:
      del started[key]  # The machine may be mended before the next test.
    job.seconds[name] = job.seconds.get(name, 0.0) + built.seconds
    future.set_result(built)

  def work_on_a_free_core() -> None:
    with started.cores:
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
  """Fills `folder` from the cache, or else by running `make`, and returns the step's result.

  A success or a refusal is stored in the cache. A crash, a timeout or an error is not, since it may
  not happen again.
  """
  began = time.perf_counter()
  if cache and cache.fetch(key, folder):
    stored = json.loads((folder / _RESULT).read_text())
    failure = Failure.from_dict(stored["failure"]) if stored["failure"] else None
    return Built(folder, stored["facts"], failure, time.perf_counter() - began)
  details, failure = {}, None
  try:
    details = make(folder)
  except BackendError as error:
    failure = error.failure
  except Exception as error:  # Anything else is no verdict of the tool's on the model.
    failure = dataclasses.replace(Failure.of(error, Stage.COMPILE), setup_error=True)
  if cache and (failure is None or failure.status == Status.UNSUPPORTED):
    stored = {"facts": details, "failure": failure.to_dict() if failure else None}
    (folder / _RESULT).write_text(json.dumps(stored))
    cache.store(key, folder)
  return Built(folder, details, failure, time.perf_counter() - began)
