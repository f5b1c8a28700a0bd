"""A container's limits count, and not the host's cores and memory."""

import os

import pytest

from pyiree_tf_support.support import machine

V1 = "4:memory:/job\n2:cpu,cpuacct:/job\n"
V2 = "0::/pod/job\n"


@pytest.fixture
def in_cgroup(tmp_path, monkeypatch):
  def enter(membership, files):
    for name, content in {"own": membership, **files}.items():
      (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
      (tmp_path / name).write_text(content)
    monkeypatch.setattr(machine, "_OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(machine, "_CGROUP_ROOT", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16))

  return enter


@pytest.mark.parametrize(
  ("membership", "files", "cores"),
  [
    (V2, {}, 16),
    (V2, {"pod/job/cpu.max": "max 100000\n"}, 16),
    (V2, {"pod/job/cpu.max": "6400000 100000\n"}, 16),
    (V2, {"pod/job/cpu.max": "250000 100000\n"}, 3),
    (V2, {"pod/job/cpu.max": "400000 100000\n", "pod/cpu.max": "50000 100000\n"}, 1),
    (V1, {"cpu/job/cpu.cfs_quota_us": "-1\n", "cpu/job/cpu.cfs_period_us": "100000\n"}, 16),
    # Docker mounts the container's own cgroup as the root.
    (V1, {"cpu/cpu.cfs_quota_us": "200000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 2),
  ],
)
def test_the_cores_are_the_least_of_the_affinity_and_the_quotas(
  in_cgroup, membership, files, cores
):
  in_cgroup(membership, files)
  assert machine.cores() == cores


@pytest.mark.parametrize(
  ("membership", "name"), [(V1, "memory/job/memory.limit_in_bytes"), (V2, "pod/memory.max")]
)
def test_a_full_container_has_no_room_for_workers(in_cgroup, membership, name):
  in_cgroup(membership, {name: "max\n"})
  assert machine.room_for_workers() > 0
  in_cgroup(membership, {name: "1000000\n"})
  assert machine.room_for_workers() == 0
