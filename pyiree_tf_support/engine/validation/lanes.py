"""Running a validation's calls in several workers at once.

A *lane* is one loaded copy of a side, with a worker to itself. Each side starts with one, which
takes the calls in their order, and `sharing.py` may add more. Threads only wait for the workers.
"""

import collections
import concurrent.futures
import dataclasses
import functools
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import TracebackType
from typing import NamedTuple, Self

from pyiree_tf_support.backends.workers import worker
from pyiree_tf_support.engine.validation.calls import Call
from pyiree_tf_support.engine.validation.sides import Side
from pyiree_tf_support.engine.validation.target import TargetAnswer

# So many calls for each lane are read ahead: one to run, and one to go on with.
_CALLS_AHEAD = 2
# After Ctrl-C, the calls that were read get this many seconds. It is short, since a file may hang.
_GRACE_SECONDS = 2.0


class CallUnderWay(NamedTuple):
  """A call that has been started.

  Attributes:
    answers: For each side, what returns its answer, or raises what the side raised.
    in_lanes: Those of the answers that are being worked out in other threads.
  """

  call: Call
  answers: Mapping[Side, Callable[[], TargetAnswer]]
  in_lanes: Sequence[concurrent.futures.Future[TargetAnswer]]


@dataclasses.dataclass(eq=False)
class SideLanes:
  """The lanes of one side.

  Attributes:
    idle: The copies that are free to take a call.
    count: How many there are, busy or idle.
    seconds: How long all its calls have taken.
    is_dropped: It has failed, so it gets no more calls.
  """

  idle: list[Side]
  count: int = 1
  seconds: float = 0.0
  is_dropped: bool = False


@dataclasses.dataclass(frozen=True, eq=False)
class _Task:
  """One call for one side. It goes to the first of `lanes` that is free."""

  lanes: SideLanes
  call: Call
  answer: concurrent.futures.Future[TargetAnswer]


class TriedCopy(NamedTuple):
  """A new copy of `side`, and its answer to a first call."""

  side: Side
  copy: Side
  answer: concurrent.futures.Future[TargetAnswer]


class Lanes:
  """Runs calls ahead of their scoring. On leaving its `with` block, it ends the added lanes.

  Args:
    at_once: How many calls may run at a time.
    may_overlap_devices: Whether several of those may be on a device or on a user's runtime.

  Attributes:
    of: The lanes of each side that runs apart. Any other side runs when its answer is asked for.
    seconds_waited: How long the scoring has waited for answers.
  """

  def __init__(self, sides: Sequence[Side], at_once: int, may_overlap_devices: bool) -> None:
    self.of = {side: SideLanes([side]) for side in sides if side.runs_apart}
    self.seconds_waited = 0.0
    self._sides = sides
    self.at_once = at_once
    self._may_overlap_devices = may_overlap_devices
    self._changed = threading.Condition()  # It guards each `SideLanes`, and the next three.
    self._waiting: list[_Task] = []
    self._running: list[Side] = []
    self._is_closed = False
    self._threads: list[threading.Thread] = []
    self._keys: list[object] = []  # What the added lanes' workers are known by.

  def __enter__(self) -> Self:
    for _ in self.of:
      self._add_thread()
    return self

  def __exit__(
    self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
  ) -> None:
    with self._changed:
      self._is_closed = True
      self._changed.notify_all()
    self._stop_added_workers()
    # A first lane is used again afterwards, so its call must end. But Ctrl-C waits for no file.
    if kind is None or issubclass(kind, Exception):
      for thread in self._threads:
        thread.join()

  def ahead(self, calls: Iterator[Call]) -> Iterator[CallUnderWay]:
    """Yields the calls in their order, each once the next few have been started as well."""
    started: collections.deque[CallUnderWay] = collections.deque()
    try:
      for call in calls:
        started.append(self._start(call))
        most_lanes = max((lanes.count for lanes in self.of.values()), default=0)
        if len(started) > _CALLS_AHEAD * most_lanes:
          yield started.popleft()
    except Exception:  # A sample that cannot be read comes after any failure on those before it.
      yield from started
      raise
    except KeyboardInterrupt:
      yield from _answered_in_time(started)
      raise
    yield from started

  def try_copy(self, side: Side, call: Call) -> TriedCopy | None:
    """Starts a call on a new copy of a side, if it can have one. `add` makes that copy a lane."""
    key = object()
    copy = side.copy_for(key)
    if copy is None:
      return None
    self._keys.append(key)
    task = _Task(SideLanes([copy]), call, concurrent.futures.Future())
    with self._changed:
      self._waiting.insert(0, task)
      self._changed.notify_all()
    self._add_thread()
    return TriedCopy(side, copy, task.answer)

  def add(self, tried: TriedCopy) -> None:
    """Gives a copy that has answered its share of the calls."""
    with self._changed:
      lanes = self.of[tried.side]
      lanes.idle.append(tried.copy)
      lanes.count += 1
      self._changed.notify_all()

  def drop(self, side: Side) -> None:
    """Starts no more calls on a side."""
    if side in self.of:
      self._drop(self.of[side])

  def _drop(self, lanes: SideLanes) -> None:
    with self._changed:
      lanes.is_dropped = True
      self._waiting = [task for task in self._waiting if task.lanes is not lanes]

  def _start(self, call: Call) -> CallUnderWay:
    answers: dict[Side, Callable[[], TargetAnswer]] = {}
    in_lanes = []
    with self._changed:
      for side in self._sides:
        if side not in self.of:
          answers[side] = functools.partial(side.answer, call)
        elif not self.of[side].is_dropped:
          task = _Task(self.of[side], call, concurrent.futures.Future())
          self._waiting.append(task)
          in_lanes.append(task.answer)
          answers[side] = functools.partial(self._wait_for, task)
      self._changed.notify_all()
    return CallUnderWay(call, answers, in_lanes)

  def _wait_for(self, task: _Task) -> TargetAnswer:
    start = time.perf_counter()
    answer = task.answer.result()
    self.seconds_waited += time.perf_counter() - start
    return answer

  def _add_thread(self) -> None:
    if len(self._threads) < self.at_once:
      # Python would wait at its exit for any other kind of thread, and so for a file that hangs.
      thread = threading.Thread(target=self._run_tasks, name="validation", daemon=True)
      thread.start()
      self._threads.append(thread)

  def _run_tasks(self) -> None:
    while taken := self._take_task():
      task, copy = taken
      start = time.perf_counter()
      try:
        answer = copy.answer(task.call)
      except BaseException as error:
        self._drop(task.lanes)  # The calls that wait are all later, and so are never asked for.
        self._give_back(task, copy, seconds=0.0)
        task.answer.set_exception(error)
      else:
        self._give_back(task, copy, time.perf_counter() - start)
        task.answer.set_result(answer)
    self._stop_added_workers()  # A copy may have started its worker just as the others were ended.

  def _take_task(self) -> tuple[_Task, Side] | None:
    """Waits for the oldest task that can run, and returns it with its lane, or None at the end."""
    with self._changed:
      while not self._is_closed:
        for task in self._waiting:
          if task.lanes.idle and self._may_start(task.lanes.idle[0]):
            self._waiting.remove(task)
            copy = task.lanes.idle.pop(0)
            self._running.append(copy)
            return task, copy
        self._changed.wait()
      return None

  def _may_start(self, side: Side) -> bool:
    if side.takes_one_core or self._may_overlap_devices:
      return True
    return all(each.takes_one_core for each in self._running)

  def _give_back(self, task: _Task, copy: Side, seconds: float) -> None:
    with self._changed:
      self._running.remove(copy)
      task.lanes.idle.append(copy)
      task.lanes.seconds += seconds
      self._changed.notify_all()

  def _stop_added_workers(self) -> None:
    for key in self._keys:
      worker.stop_workers_of(key)


def _answered_in_time(started: Sequence[CallUnderWay]) -> Iterator[CallUnderWay]:
  """Yields the calls that end soon after Ctrl-C, so that they count among the figures so far."""
  deadline = time.monotonic() + _GRACE_SECONDS
  for under_way in started:
    concurrent.futures.wait(under_way.in_lanes, timeout=max(0, deadline - time.monotonic()))
    if time.monotonic() >= deadline:
      return
    yield under_way
