"""The C header, for compilers and for cffi, and a library's table."""

import os
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from nnhal.errors import DeviceUnavailableError, DriverError
from nnhal.program.declarations import ffi

ABI_VERSION: int = ffi.integer_const("NNHAL_ABI_VERSION")
_REQUIRED = (
    "name",
    "version",
    "get_devices",
    "get_traits",
    "get_support",
    "create_context",
    "release_context",
    "prepare",
    "release_partition",
    "execute",
)
_FENCES, _MEMORY = ("wait_fence", "release_fence"), ("allocate", "release_memory", "copy")
_MAPPING = ("map_memory", "unmap_memory")
# What each optional function cannot do without.
_COMPANIONS = {
    **dict.fromkeys(("enqueue", *_FENCES), _FENCES),
    **dict.fromkeys((*_MEMORY, "import_memory", "export_memory"), _MEMORY + _FENCES),
    **dict.fromkeys(_MAPPING, _MAPPING + _MEMORY + _FENCES),
}


def get_include() -> str:
    """The folder to put on the include path for `#include <nnhal/driver.h>`."""
    return str(Path(__file__).parent.parent / "include")


def get_prefix() -> str:
    """The folder with the C API's `include`, `lib` and `cmake`, for `CMAKE_PREFIX_PATH`."""
    return str(distribution("nnhal").locate_file("nnhal"))


def new_struct(name: str, /, **fields: Any) -> Any:
    """A zeroed struct of the header with its size and `fields` set. It does not keep them alive."""
    return ffi.new(f"{name} *", {"struct_size": ffi.sizeof(name), **fields})


def holds(struct: Any, pointer: str) -> bool:
    """Whether a driver's struct, which may be older than the header, has room for this field."""
    end = ffi.offsetof(ffi.typeof(struct).item, pointer) + ffi.sizeof("void *")
    return bool(struct.struct_size >= end)


def load_table(library: Path) -> tuple[Any, Any]:
    """The library, and its `nnhal_driver *`, which has all that the host cannot do without."""
    try:
        # Never unloaded: a driver's threads may outlive the host's handle.
        handle = ffi.dlopen(str(library), os.RTLD_NOW | os.RTLD_NODELETE)
        table = handle.nnhal_get_driver()
    except OSError as error:
        reason = str(error).rpartition(f"{library}: ")[2]
        raise DeviceUnavailableError(f"cannot load {library}: {reason}") from None
    except ffi.error:
        raise DriverError(
            f"{library} does not export the symbol nnhal_get_driver. "
            "Define it as <nnhal/driver.h> declares it."
        ) from None
    if not table:
        raise DriverError(f"nnhal_get_driver of {library} gave NULL")
    if table.abi_version != ABI_VERSION:
        raise DriverError(
            f"{library} has ABI version {table.abi_version}, which is incompatible with this "
            f"nnhal's version {ABI_VERSION}. Rebuild it against this nnhal's header."
        )
    if missing := [name for name in _REQUIRED if not holds(table, name)]:
        raise DriverError(
            f"the table of {library} has a struct_size of {table.struct_size}, "
            f"which is too short to hold {', '.join(missing)}"
        )
    if missing := [name for name in _REQUIRED if not getattr(table, name)]:
        raise DriverError(
            f"the table of {library} has NULL for {', '.join(missing)}, which every driver must set"
        )
    present = [name for name in _COMPANIONS if holds(table, name) and getattr(table, name)]
    for name in present:
        if missing := [other for other in _COMPANIONS[name] if other not in present]:
            raise DriverError(f"the table of {library} has {name}, but not {', '.join(missing)}")
    return handle, table


def listed_devices(devices: Any, count: int) -> list[Any]:
    """The `nnhal_device *` entries of what `get_devices` gave."""
    found = [devices[i] if devices else None for i in range(count)]
    if not all(device and holds(device, "description") for device in found):
        raise DriverError("get_devices gave NULL for a device, or one with too small a struct_size")
    return found
