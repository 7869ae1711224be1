"""How many cores this process may use."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path

_MOUNT = re.compile(r"(?m)^\d+ \d+ \S+ /(\S*) /(\S*) .* - cgroup(2?) \S* (\S+)$")
_V1_FILES, _V2_FILES = ("cpu.cfs_quota_us", "cpu.cfs_period_us"), ("cpu.max",)


def usable_cores(root: Path = Path("/")) -> int:
    """The size of the affinity mask, capped by the CPU quotas of the process's cgroups."""
    mask = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([mask or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    for top, group, files in _cgroups(root):
        for level in (group, *group.parents):
            words = " ".join(_text(top / level / name) for name in files).split()
            # No limit is written "max", or -1 in the first version of cgroups.
            if len(words) == 2 and all(word.isdecimal() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def _cgroups(root: Path) -> Iterator[tuple[Path, Path, tuple[str, ...]]]:
    """Each mount that has CPU quotas, the process's group under it, and the quota's files."""
    listed = re.findall(r"(?m)^\d+:([^:]*):/(.*)", _text(root / "proc/self/cgroup"))
    groups = {name: Path(path) for controllers, path in listed for name in controllers.split(",")}
    for *paths, unified, options in _MOUNT.findall(_text(root / "proc/self/mountinfo")):
        group = groups.get("" if unified else "cpu")
        if group is None or not (unified or "cpu" in options.split(",")):
            continue
        # A container mounts only its own part of the hierarchy.
        part, top = (Path(re.sub(r"\\([0-7]{3})", lambda c: chr(int(c[1], 8)), p)) for p in paths)
        if group.is_relative_to(part) and ".." not in group.parts:
            yield root / top, group.relative_to(part), _V2_FILES if unified else _V1_FILES


def _text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
