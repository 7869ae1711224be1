"""How many cores this process may use."""

import math
import os
from collections.abc import Iterator
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The size of the affinity mask, capped by the CPU quotas of the process's cgroups."""
    mask = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([mask or 1, *_quotas(root)])


def _quotas(root: Path) -> Iterator[int]:
    for line in _words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if controllers and "cpu" not in controllers.split(","):
            continue
        group = Path(path.lstrip("/"))
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            files = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
            words = [word for name in files for word in _words(folder / name)]
            # No limit is written "max", or -1 in the first version of cgroups.
            if len(words) == 2 and all(word.isdigit() and int(word) for word in words):
                yield math.ceil(int(words[0]) / int(words[1]))


def _words(path: Path) -> list[str]:
    try:
        return path.read_text().split()
    except OSError:
        return []
