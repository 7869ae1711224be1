"""Imports pyopencl on first use, and finds the devices."""

import os
from functools import cache
from typing import Any

import nnhal
from nnhal.driver import importing

OLDEST = "2024.2.7"
FORKED = (
    "OpenCL does not work in the child of a process that has started it; "
    "start workers with the 'spawn' method, or fork before the first call of nnhal"
)
_NO_CACHE = "PYOPENCL_NO_CACHE"


@cache
def opencl() -> Any:
    """The `pyopencl` module."""
    # It reads this once, and would otherwise keep caches of its own in the user's home.
    unset = _NO_CACHE not in os.environ
    os.environ.setdefault(_NO_CACHE, "1")
    try:
        with importing("pyopencl", OLDEST, "nnhal[opencl]"):
            import pyopencl
    finally:
        if unset:
            os.environ.pop(_NO_CACHE, None)
    return pyopencl


def devices() -> list[Any]:
    """The devices that can build our kernels, GPUs first."""
    process, found = _discover()
    if process != os.getpid():
        raise nnhal.DeviceUnavailableError(FORKED)
    if not found:
        raise nnhal.DeviceUnavailableError(
            "there is no OpenCL 1.2 device with the full profile; install your GPU's OpenCL "
            "runtime, or PoCL (Debian's pocl-opencl-icd) to run on the CPU"
        )
    return found


@cache
def _discover() -> tuple[int, list[Any]]:
    cl = opencl()
    found = [
        device
        for platform in _listed(cl.get_platforms)
        for device in _listed(platform.get_devices)
        if _is_usable(device)
    ]
    # With PoCL and some others, a device may claim to be of several types.
    found.sort(key=lambda d: (bool(d.type & cl.device_type.CPU), not d.type & cl.device_type.GPU))
    return os.getpid(), found


def _listed(query: Any) -> list[Any]:
    """OpenCL reports an empty list as an error."""
    try:
        return list(query())
    except opencl().Error:
        return []


def _is_usable(device: Any) -> bool:
    version = tuple(map(int, device.version.split()[1].split(".")[:2]))
    able = device.available and device.compiler_available and device.endian_little
    return bool(able and version >= (1, 2) and device.profile == "FULL_PROFILE")
