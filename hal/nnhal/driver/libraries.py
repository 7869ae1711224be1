"""Finds the bare shared libraries that `NNHAL_DRIVER_PATH` names."""

import os
import re
import signal
import subprocess
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import _cffi_backend

from nnhal.driver import probe
from nnhal.driver.contract import Driver
from nnhal.driver.native import NativeDriver
from nnhal.errors import DriverError, Error
from nnhal.program import declarations

VARIABLE = "NNHAL_DRIVER_PATH"
_LIBRARY = re.compile(r"[^.].*\.so(\.\d+)*")
# The characters left out part a driver from its device, from its option, and from the next one.
_NAME = re.compile(r"[^\s:.,]+")
_PATIENCE_SECONDS = 60


def on_path() -> tuple[dict[str, Driver], dict[str, str]]:
    """The drivers by name, and for each file or folder that gave none, the reason."""
    drivers: dict[str, Driver] = {}
    problems: dict[str, str] = {}
    for path, changed in dict(_files(problems)).items():
        found = _open(path, changed)
        if isinstance(found, str):
            problems[str(path)] = found
        elif (first := drivers.setdefault(found.name, found)) is not found:
            problems[str(path)] = f"{path} is not used: {first.library} is '{found.name}' too"
    return drivers, {path: f"{VARIABLE}: {reason}" for path, reason in problems.items()}


def _files(problems: dict[str, str]) -> Iterator[tuple[Path, int]]:
    """Each library, with the time of its last change."""
    for entry in map(Path, filter(None, os.environ.get(VARIABLE, "").split(os.pathsep))):
        try:
            listed = sorted(entry.iterdir()) if entry.is_dir() else None
        except OSError as error:
            problems[str(entry)] = f"cannot read {entry}: {error.strerror}"
            continue
        paths = [entry] if listed is None else [p for p in listed if _LIBRARY.fullmatch(p.name)]
        if not paths:
            problems[str(entry)] = f"{entry} holds no .so file"
        for path in paths:
            try:
                yield Path(os.path.realpath(path)), path.stat().st_mtime_ns
            except OSError as error:
                problems[str(path)] = f"cannot read {path}: {error.strerror}"


@cache
def _open(path: Path, changed: int) -> Driver | str:
    """The driver, or why there is none. A file that has changed gets another try."""
    try:
        _probe(path)
        driver = NativeDriver(path)
    except Error as error:
        return str(error)
    if not _NAME.fullmatch(driver.name):
        return f"{path} calls its driver {driver.name!r}; use a name with no space, ':', '.' or ','"
    return driver


def _probe(path: Path) -> None:
    """The loader itself crashes on a truncated file, and would take every other driver along."""
    script = (probe.__file__, str(path), _cffi_backend.__file__, declarations.__file__)
    try:
        result = subprocess.run(
            [sys.executable or "", "-I", "-S", *script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PATIENCE_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise DriverError(f"{path} did not list its devices in {_PATIENCE_SECONDS} s") from None
    except OSError:
        # An embedded Python may have no executable.
        return
    if probe.SURVIVED.encode() not in result.stdout:
        code = result.returncode
        how = signal.strsignal(-code) if code < 0 else f"exit status {code}"
        raise DriverError(
            f"{path} ended a trial process ({how}) while it loaded or listed its devices. "
            "The file is truncated, or the driver is faulty."
        )
