"""What a device offers under given settings."""

from dataclasses import dataclass
from typing import Any, Self

from nnhal.driver import Deviation, DeviceInfo, Settings, Traits
from nnhal_opencl import sources
from nnhal_opencl.library import opencl
from nnhal_opencl.options import OpenCLOptions

# Kernels count elements in 32 bits, and grids are rounded up.
_MOST_ELEMENTS = 2**31 - 2**20


@dataclass(frozen=True)
class Capabilities:
    """`half_math` says whether products are to be computed in 16 bits."""

    is_cpu: bool
    work_group_size: int
    local_bytes: int
    buffer_bytes: int
    doubles: bool
    half_math: bool
    elements: int = _MOST_ELEMENTS

    @classmethod
    def of(cls, device: Any, settings: Settings) -> Self:
        options = OpenCLOptions.model_validate(dict(settings.options))
        extensions = device.extensions.split()
        items = min(device.max_work_group_size, device.max_work_item_sizes[0])
        relaxed = settings.precision == "relaxed" and options.half_math
        return cls(
            is_cpu=bool(device.type & opencl().device_type.CPU),
            work_group_size=min(items, options.max_work_group_size or items),
            local_bytes=min(device.local_mem_size, options.max_local_bytes or 2**62),
            buffer_bytes=device.max_mem_alloc_size,
            doubles="cl_khr_fp64" in extensions,
            half_math=relaxed and "cl_khr_fp16" in extensions,
        )


def describe(index: int, device: Any) -> DeviceInfo:
    types, title = opencl().device_type, f"{device.name.strip()}, on {device.platform.name}"
    if device.type & types.CPU:
        return DeviceInfo(str(index), "cpu", title)
    return DeviceInfo(str(index), "gpu" if device.type & types.GPU else "accelerator", title)


def traits(device: Any, settings: Settings) -> Traits:
    deviations = Deviation.NONE
    if not device.single_fp_config & opencl().device_fp_config.DENORM:
        deviations |= Deviation.DENORMALS_FLUSHED
    if Capabilities.of(device, settings).half_math:
        deviations |= Deviation.HALF_FLOATS
    ignored = ("threads",) + ("precision",) * ("cl_khr_fp16" not in device.extensions)
    # A device has one queue, and how its runtime waits is beyond the API.
    ignored += ("preference",) * (settings.preference != "latency")
    parts = device.platform.version, device.name, device.version, device.driver_version
    return Traits(" ".join([*parts, f"kernels {sources.digest()}"]), deviations, ignored)
