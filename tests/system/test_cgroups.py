"""Limits are read from a tree of files like the kernel's."""

import os

import pytest

from treadle import _system
from treadle._system import cgroups

GIB = 1 << 30
JOB = "system.slice/slurmstepd.scope/job_7"


@pytest.fixture
def limits(tmp_path, monkeypatch):
    """The usable cores and GiB on a machine with 64 of each."""
    monkeypatch.setattr(cgroups, "ROOT", tmp_path)
    monkeypatch.setattr(_system, "allowed_cores", lambda: set(range(64)))
    monkeypatch.setattr(os, "sysconf", {"SC_PHYS_PAGES": 64, "SC_PAGE_SIZE": GIB}.get)

    def read(groups, files, mounts="", folder="sys/fs/cgroup"):
        files = {f"{folder}/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return _system.usable_cores(), _system.usable_memory() / GIB

    return read


def test_the_tightest_limit_on_the_path_holds_and_a_neighbours_does_not(limits):
    files = {
        "system.slice/memory.max": 32 * GIB,
        "system.slice/cpu.max": "250000 100000",
        f"{JOB}/memory.max": 4 * GIB,
        f"{JOB}/cpu.max": "800000 100000",
        f"{JOB}/step_0/memory.max": "max",
        f"{JOB}/step_0/cpu.max": "max 100000",
        f"{JOB}/step_1/memory.max": GIB,
    }
    assert limits(f"0::/{JOB}/step_0", files) == (3, 4)


def test_the_point_at_which_systemd_throttles_is_a_limit(limits):
    assert limits("0::/a.service", {"a.service/memory.high": GIB, "a.service/memory.max": "max"}) == (64, 1)


def test_version_1_has_a_path_for_each_controller(limits):
    files = {
        "memory/memory.limit_in_bytes": 9223372036854771712,
        "memory/slurm/job_7/memory.limit_in_bytes": 2 * GIB,
        "memory/other/memory.limit_in_bytes": GIB,
        "cpu,cpuacct/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/other/cpu.cfs_quota_us": 50000,
        "cpu,cpuacct/other/cpu.cfs_period_us": 100000,
    }
    groups = "4:memory:/slurm/job_7/step_0\n3:cpu,cpuacct:/other\n2:cpuset:/slurm\n0::/"
    mounts = "37 36 0:33 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct"
    assert limits(groups, files, mounts) == (1, 2)


def test_a_mount_may_be_anywhere_and_start_below_the_top(limits):
    mounts = r"40 36 0:36 /docker/abc /my\040groups rw - cgroup2 cgroup2 rw"
    files = {"cpu.max": "200000 100000", "inner/memory.max": 3 * GIB}
    assert limits("0::/docker/abc/inner", files, mounts, "my groups") == (2, 3)


def test_version_1_tells_of_limits_above_a_container(limits):
    files = {"memory/memory.stat": f"cache 0\nhierarchical_memory_limit {5 * GIB}"}
    assert limits("4:memory:/", files) == (64, 5)


@pytest.mark.parametrize("groups", ["0::/", ""])
def test_a_container_has_its_limits_at_the_root(limits, groups):
    assert limits(groups, {"cpu.max": "400000 100000", "memory.max": 8 * GIB}) == (4, 8)


def test_without_groups_the_machine_is_the_limit(limits):
    assert limits("", {}) == (64, 64)
