"""Loads a library and lists its devices, as a script, to show whether a process survives that.

It imports nothing of nnhal, so that it starts in milliseconds. What is wrong with a library that
does not crash is for the host to say.
"""

import ctypes
import sys

# An exit status would not do: a driver may call exit(0).
SURVIVED = "nnhal: survived"
_GetDevices = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 3)


class _Table(ctypes.Structure):
    """The start of `nnhal_driver`."""

    _fields_ = (
        ("struct_size", ctypes.c_uint32),
        ("abi_version", ctypes.c_uint32),
        ("feature_level", ctypes.c_uint32),
        ("name", ctypes.c_char_p),
        ("version", ctypes.c_char_p),
        ("get_devices", _GetDevices),
    )


def main(path: str, abi_version: str, error_size: str) -> None:
    try:
        entry = ctypes.CDLL(path).nnhal_get_driver
    except (OSError, AttributeError):
        return
    entry.restype = ctypes.POINTER(_Table)
    if not (found := entry()):
        return
    table = found.contents
    usable = table.abi_version == int(abi_version) and table.struct_size >= ctypes.sizeof(_Table)
    if usable and table.name and table.version and table.get_devices:
        devices, count = ctypes.c_void_p(), ctypes.c_uint32()
        error = (ctypes.c_uint32 * (int(error_size) // 4))(int(error_size))
        table.get_devices(ctypes.byref(devices), ctypes.byref(count), error)


if __name__ == "__main__":
    main(*sys.argv[1:])
    print(SURVIVED)
