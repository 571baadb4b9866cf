"""The limits of containers, on made-up cgroup folders, and the memory of a Mac."""

import os
import sys
from types import SimpleNamespace

import psutil
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from minispec.common import machine
from minispec.model.choose import choose

GB = 10**9
V1 = "4:memory:{0}\n3:cpuset:/other\n2:cpu,cpuacct:{0}\n1:name=systemd:/\n0::/\n"


@pytest.fixture
def host(tmp_path, monkeypatch):
    """16 cores with two threads each, and 60 GB free."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(32)), raising=False)
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 16)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=60 * GB, active=0))
    monkeypatch.setattr(machine, "MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(machine, "CGROUPS", tmp_path / "cgroup")

    def set_up(membership, files):
        machine.MEMBERSHIP.write_text(membership)
        for name, content in files.items():
            (machine.CGROUPS / name).parent.mkdir(parents=True, exist_ok=True)
            (machine.CGROUPS / name).write_text(f"{content}\n")

    return set_up


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("membership", "files", "cpus"),
    [
        ("0::/\n", {"cpu.max": "100000 100000"}, 1),
        ("0::/\n", {"cpu.max": "max 100000"}, 16),
        ("0::/\n", {"cpu.max": "20000 100000"}, 1),
        ("0::/\n", {"cpu.max": "125000 50000"}, 2),
        ("0::/\n", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/a:b\n", {"pod/cpu.max": "300000 100000", "pod/a:b/cpu.max": "max 100000"}, 3),
        ("0::/pod/job\n", {"pod/cpu.max": "300000 100000", "pod/job/cpu.max": "200000 100000"}, 2),
        ("0::/pod/job\n", {"pod/job/cpu.max": "max 100000", "pod/other/cpu.max": "100000 100000"}, 16),
        (V1.format("/"), quota("cpu", -1), 16),
        (V1.format("/docker/abc"), quota("cpu", 400000), 4),
        (V1.format("/docker/abc/job"), quota("cpu", 400000) | quota("cpu/job", 200000), 2),
        (V1.format("/slurm/job"), quota("cpu/slurm", 500000) | quota("cpu/slurm/job", -1), 5),
    ],
)
def test_the_tightest_cpu_quota_above_the_process_holds(host, membership, files, cpus):
    host(membership, files)
    assert machine.usable_cpus() == cpus


V2_USE = {"memory.current": 3 * GB, "memory.stat": f"anon 5\nfile {2 * GB}\nactive_file {GB}\ninactive_file 7"}
V1_USE = {
    "memory/memory.usage_in_bytes": 3 * GB,
    "memory/memory.stat": f"active_file 1\ninactive_file 1\ntotal_active_file {GB}\ntotal_inactive_file 7",
}


@pytest.mark.parametrize(
    ("membership", "files", "free"),
    [
        ("0::/\n", {"memory.max": 4 * GB} | V2_USE, 2 * GB + 7),
        ("0::/\n", {"memory.max": "max"} | V2_USE, 60 * GB),
        ("0::/\n", {"memory.max": 100 * GB} | V2_USE, 60 * GB),
        ("0::/\n", {"memory.max": GB} | V2_USE, 0),
        ("0::/job\n", {"memory.max": 4 * GB, "job/memory.max": 3 * GB, "job/memory.current": 0} | V2_USE, 2 * GB + 7),
        ("0::/job\n", {"memory.max": 4 * GB, "job/memory.max": GB, "job/memory.current": 0} | V2_USE, GB),
        (V1.format("/docker/abc"), {"memory/memory.limit_in_bytes": 4 * GB} | V1_USE, 2 * GB + 7),
        (V1.format("/"), {"memory/memory.limit_in_bytes": 2**63 - 4096} | V1_USE, 60 * GB),
    ],
)
def test_free_memory_is_the_least_that_any_group_has_left_with_its_page_cache(host, membership, files, free):
    host(membership, files)
    assert machine.free_memory() == free


def test_without_cgroups_the_machine_is_ours(host):
    assert (machine.usable_cpus(), machine.free_memory()) == (16, 60 * GB)


def test_a_mac_counts_the_pages_of_other_programs_which_it_can_compress(host, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=2 * GB, active=3 * GB))
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: SimpleNamespace(rss=GB))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert machine.free_memory() == 4 * GB
    monkeypatch.setattr(sys, "platform", "linux")
    assert machine.free_memory() == 2 * GB


def test_under_a_quota_of_one_cpu_the_kernels_and_blas_get_one_thread(host):
    host("0::/\n", {"cpu.max": "100000 100000"})
    assert choose("cpu", None, print).threads == 1
    with threadpool_limits(2, "blas"):
        choose("numpy", None, print)
        assert all(pool["num_threads"] == 1 for pool in threadpool_info() if pool["user_api"] == "blas")


def test_blas_keeps_a_lower_limit_that_the_user_has_set(host):
    with threadpool_limits(1, "blas"):
        choose("numpy", None, print)
        assert all(pool["num_threads"] == 1 for pool in threadpool_info() if pool["user_api"] == "blas")
