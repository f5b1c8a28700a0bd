"""How much of the machine this process may use. In a container, that is less than it can see."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

_OWN_CGROUPS = Path("/proc/self/cgroup")
_CGROUP_ROOT = Path("/sys/fs/cgroup")


def cores() -> int:
  """Returns how many cores this process can keep busy, by its affinity and its cgroups' quotas."""
  if not hasattr(os, "sched_getaffinity"):
    return os.cpu_count() or 1
  limits = [len(os.sched_getaffinity(0))]
  for folder in _cgroup_folders("cpu"):
    # The first file is that of cgroup version 2, and the other two are those of version 1.
    match _limits_in(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us"):
      case [quota, period]:
        limits.append(math.ceil(quota / period))
  return min(limits)


def room_for_workers() -> int:
  """Returns how many more workers as large as our largest would fit in the memory that is left."""
  import psutil  # It is slow to import, and a short run never asks.

  own = psutil.Process()
  sizes = []
  for child in own.children():
    with contextlib.suppress(psutil.Error):  # It has just ended.
      sizes.append(child.memory_info().rss)
  own_size = own.memory_info().rss
  free = [psutil.virtual_memory().available]
  for folder in _cgroup_folders("memory"):
    # A cgroup's own count of what is in use includes cached files, which make way when they must.
    for limit in _limits_in(folder, "memory.max", "memory.limit_in_bytes"):
      free.append(limit - own_size - sum(sizes))
  return max(0, min(free)) // (max(sizes, default=0) or own_size)


def _cgroup_folders(controller: str) -> Iterator[Path]:
  """Yields the folder of each cgroup that may limit us: our own, and those above it."""
  try:
    lines = _OWN_CGROUPS.read_text(errors="surrogateescape").splitlines()
  except OSError:
    return
  for line in lines:
    _, controllers, path = line.split(":", 2)
    if not controllers:  # Version 2 has one tree for all.
      root = _CGROUP_ROOT
    elif controller in controllers.split(","):
      root = _CGROUP_ROOT / controller
    else:
      continue
    own = Path(path.lstrip("/"))
    for cgroup in (own, *own.parents):
      yield root / cgroup


def _limits_in(folder: Path, *names: str) -> list[int]:
  """Returns the numbers in those of the files that exist, less `max` and -1, which set no limit."""
  words = []
  for name in names:
    with contextlib.suppress(OSError):
      words += (folder / name).read_text().split()
  return [int(word) for word in words if word.isdecimal()]
