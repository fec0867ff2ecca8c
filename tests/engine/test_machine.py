import pytest
from dask.system import CPU_COUNT

from tensorthaw.engine.machine import cgroup_quotas, machine_cores


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        ("0::/a/b", {"cpu.max": "max 100000", "a/cpu.max": "250000 100000", "a/b/cpu.max": "8 1"}, [8, 3]),
        ("0::/outside/the/container", {"cpu.max": "50000 100000"}, [1]),
        ("4:cpuacct,cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, [2]),
        ("4:cpu,cpuacct:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, []),
    ],
)
def test_a_quota_of_either_version_of_cgroups_is_rounded_up_to_cores(tmp_path, groups, files, cores):
    placed = {f"sys/fs/cgroup/{name}": quota for name, quota in files.items()} | {"proc/self/cgroup": groups}
    for name, content in placed.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert list(cgroup_quotas(tmp_path)) == cores


def test_there_are_no_more_cores_than_dask_counts():
    assert 1 <= machine_cores() <= CPU_COUNT
