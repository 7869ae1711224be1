"""The archive of what MindSpore exports and computes for each case."""

import hashlib
import io
import tarfile
from functools import cache
from pathlib import Path

import numpy as np

ARCHIVE = Path(__file__).with_name("recorded.tar.xz")


def stem(case, dynamic=False):
    name = case if case.isidentifier() else hashlib.sha256(case.encode()).hexdigest()[:10]
    return name + "-dynamic" * dynamic


@cache
def files():
    with tarfile.open(ARCHIVE) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def exported(case, dynamic=False):
    return files()[f"{stem(case, dynamic)}.mindir"]


def results(case, dynamic=False):
    """Of each call in turn. There are none if MindSpore cannot run the case on a CPU."""
    calls = {}
    for key, array in np.load(io.BytesIO(files()[f"{stem(case, dynamic)}.npz"])).items():
        calls.setdefault(key.partition(".")[0], []).append(array)
    return list(calls.values())


def flattened(result):
    if isinstance(result, tuple | list | dict):
        items = result.values() if isinstance(result, dict) else result
        return [leaf for item in items for leaf in flattened(item)]
    return [result]
