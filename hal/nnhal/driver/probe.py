"""Loads a library and lists its devices, as a script, to show whether a process survives that.

It does not import nnhal, so that it starts in milliseconds. What is wrong with a library that
does not crash is for the host to say.
"""

import importlib
import os
import sys

# An exit status would not do: a driver may call exit(0).
SURVIVED = "nnhal: survived"


def main(path: str, *modules: str) -> None:
    """`modules` are the files of cffi's backend and of the header's declarations."""
    sys.path += map(os.path.dirname, modules)
    ffi = importlib.import_module("declarations").ffi
    try:
        table = ffi.dlopen(path, os.RTLD_NOW | os.RTLD_NODELETE).nnhal_get_driver()
    except (OSError, ffi.error):
        return
    if not table or table.abi_version != ffi.integer_const("NNHAL_ABI_VERSION"):
        return
    long_enough = table.struct_size >= ffi.offsetof("nnhal_driver", "get_traits")
    if long_enough and table.name and table.version and table.get_devices:
        error = ffi.new("nnhal_error *", {"struct_size": ffi.sizeof("nnhal_error")})
        table.get_devices(ffi.new("nnhal_device ***"), ffi.new("uint32_t *"), error)


if __name__ == "__main__":
    main(*sys.argv[1:])
    print(SURVIVED)
