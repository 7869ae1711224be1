"""Options as nnhal-run and the plugins take them."""

from collections.abc import Iterator

_SETTINGS = {
    "devices": ["cpu", "opencl:0,cpu", "a,,b"],
    "driver_options.cpu.tile": ["4", "-0.5", "[1, 2]", "[1.5,2]", "[]", "true", '"4"', "text"],
    "fallback": ["True"],
    "isolation": ["none", "process"],
    "priority": ["LOW", "highest"],
    "tuning_budget": ["0.5", "inf"],
    "threads": ["2", "0", "99999999999"],
    "prepared_bytes": ["1000"],
    "seed": ["7"],
    "cache_dir": ["folder", ""],
}


def seeds(most: int) -> Iterator[bytes]:
    pairs = [f"{name}\0{value}" for name, values in _SETTINGS.items() for value in values]
    return map(str.encode, pairs[:most])
