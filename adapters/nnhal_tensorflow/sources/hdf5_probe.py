"""Reads all of an HDF5 file in a process of its own, before this one opens it.

The HDF5 library loops for ever, or crashes, on some damaged files, and nothing can stop it from
within. As a script, this file is that process. It imports neither TensorFlow nor Keras.
"""

import math
import os
import resource
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import h5py

# Processor time, which a busy machine does not stretch.
_LEAST_SECONDS = 3
_BYTES_PER_SECOND = 5 << 20
_OBJECTS_PER_SECOND = 500


def problem_with(path: Path, most_elements: int) -> str | None:
    """Why the file is not safe to open, if it is not."""
    search = os.pathsep.join(entry for entry in sys.path if entry)
    probe = subprocess.run(
        [sys.executable, "-P", __file__, path, str(most_elements)],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "PYTHONPATH": search, "OPENBLAS_NUM_THREADS": "1"},
    )
    if probe.returncode < 0:
        hung = -probe.returncode == signal.SIGPROF
        return f"the HDF5 library {'never finishes reading' if hung else 'crashes on'} it"
    lines = probe.stderr.decode(errors="replace").strip().splitlines()
    return (lines or ["the HDF5 library cannot read it"])[-1] if probe.returncode else None


def _allow(seconds: float) -> None:
    """Adds to the time after which the kernel ends this process."""
    signal.setitimer(signal.ITIMER_PROF, signal.getitimer(signal.ITIMER_PROF)[0] + seconds)


def _read_all(file: Any, elements_left: int) -> None:
    pending, seen = [file], set()
    while pending:
        item = pending.pop()
        if item.id in seen:
            continue
        seen.add(item.id)
        _allow(1 / _OBJECTS_PER_SECOND)
        dict(item.attrs)
        if isinstance(item, h5py.Group):
            for name in item:
                if not isinstance(item.get(name, getlink=True), h5py.HardLink):
                    sys.exit(f"the weights '{name}' are missing, or in another file")
                pending.append(item[name])
        elif isinstance(item, h5py.Dataset):
            if item.external or item.is_virtual:
                sys.exit(f"the weights '{item.name}' are in another file")
            elements_left -= math.prod(item.shape or ())
            if elements_left < 0:
                sys.exit(f"the weights '{item.name}' are far larger than the file")
            item[()]


if __name__ == "__main__":
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    _allow(_LEAST_SECONDS + os.path.getsize(sys.argv[1]) / _BYTES_PER_SECOND)
    with h5py.File(sys.argv[1], "r") as opened:
        _read_all(opened, int(sys.argv[2]))
