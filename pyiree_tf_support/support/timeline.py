"""What took how long, as Chrome trace-event JSON, which Perfetto opens."""

import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

from pyiree_tf_support.support import folders
from pyiree_tf_support.support.run import RUN


class _Started(list["Timeline"]):
  """The timelines that have been started."""


class Timeline:
  """Collects every span that ends between `start` and `stop`."""

  def __init__(self) -> None:
    self.events: list[dict[str, Any]] = []

  def start(self) -> "Timeline":
    RUN.part(_Started).append(self)
    return self

  def stop(self) -> None:
    RUN.part(_Started).remove(self)

  def write(self, path: str) -> None:
    write_events(self.events, path)


def check_destination(path: str) -> None:
  with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
    if (head := file.read(64)) and b'"traceEvents"' not in head:
      raise ValueError(f"{path} exists and is not a timeline. Name another file, or remove it.")


def write_events(events: list[dict[str, Any]], path: str) -> None:
  folders.write_text(path, json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}))


@contextlib.contextmanager
def span(name: str, category: str) -> Iterator[None]:
  start = time.time_ns()
  try:
    yield
  finally:
    times = {"ts": start / 1e3, "dur": (time.time_ns() - start) / 1e3}
    for timeline in RUN.part(_Started):
      place = {"pid": os.getpid(), "tid": threading.get_native_id()}
      timeline.events.append({"name": name, "cat": category, "ph": "X", **times, **place})
