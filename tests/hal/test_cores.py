import os

import pytest

from _nnhal import core_quota, usable_cores

V2 = "30 24 0:26 {} /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"
V1 = "37 36 0:33 {} {} rw,relatime master:11 - cgroup cgroup rw,{}"
BOTH = V1.format("/", "/sys/fs/cgroup/cpu,cpuacct", "cpu,cpuacct")


@pytest.mark.parametrize(
    ("groups", "mounts", "quotas", "cores"),
    [
        ("0::/a/b", V2.format("/"), {"a": 50, "a/b": "max"}, 1),
        ("0::/", V2.format("/"), {"": 250}, 3),
        ("0::/pod/a b", V2.format(r"/pod/a\040b"), {"": 200}, 2),
        ("0::/../other", V2.format("/"), {"": 200}, 8),
        ("4:memory:/m\n3:cpuacct,cpu:/a", BOTH, {"cpu,cpuacct/a": 200, "cpu,cpuacct/m": 100}, 2),
        ("3:cpu,cpuacct:/", BOTH, {"cpu,cpuacct": -1}, 8),
        (
            "3:cpu:/docker/1f/job\n2:cpuset:/docker/1f",
            V1.format("/docker/1f", "/sys/fs/cgroup/set", "cpuset")
            + "\n"
            + V1.format("/docker/1f", r"/sys/fs/cgroup/my\040cpu", "cpu"),
            {"my cpu": 400, "my cpu/job": 300, "set": 100},
            3,
        ),
        ("0::/ab", V2.format("/a"), {"": 100, "b": 100}, 8),
        ("0::/", f"1 0 0:1 / / rw - overlay o {'x' * 9000}\n{V2.format('/')}", {"": 200}, 2),
    ],
    ids=[
        "parent",
        "namespace",
        "subtree",
        "outside",
        "order",
        "unlimited",
        "container",
        "prefix",
        "long",
    ],
)
def test_a_cgroup_quota_caps_the_threads(tmp_path, groups, mounts, quotas, cores):
    assert core_quota(str(tmp_path)) > 8
    files = {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts}
    for group, quota in quotas.items():
        v1 = {"cpu.cfs_quota_us": quota, "cpu.cfs_period_us": 100}
        for name, text in ({"cpu.max": f"{quota} 100"} if "cgroup2" in mounts else v1).items():
            files[f"sys/fs/cgroup/{group}/{name}"] = text
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert min(8, core_quota(str(tmp_path))) == cores


def test_the_affinity_mask_caps_the_threads():
    mask = os.sched_getaffinity(0)
    assert usable_cores() == min(len(mask), core_quota(""))
    os.sched_setaffinity(0, [min(mask)])
    try:
        assert usable_cores() == 1
    finally:
        os.sched_setaffinity(0, mask)
