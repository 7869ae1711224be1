"""The checks of a driver's optional functions, and the cases that they are made on."""

from collections.abc import Iterator

from nnhal_conformance.cases.blocks import BLOCKS
from nnhal_conformance.cases.graphs import driver_operators

# Each with the function that it needs. These need no claim, and have one case each.
MEMORY_CHECKS = {
    "memory_copy": "allocate",
    "memory_map": "map_memory",
    "memory_import": "import_memory",
    "memory_export": "export_memory",
}
_RUN_CHECKS = {"buffers": "allocate", "fences": "enqueue", "in_place": "describe_partition"}
DEVICE_CHECKS = MEMORY_CHECKS | _RUN_CHECKS

_TYPES = ("float32", "float16", "qint8")
# Cases in a quick and in a full run. Other subjects have one, in a full run.
_COUNTS = {"Add": (2, 8), "CacheWrite": (4, 16), "Conv": (1, 2), "Gather": (1, 2), "graph": (2, 12)}


def device_cases(quick: bool) -> Iterator[tuple[str, str, int, str]]:
    """The fields of each `Spec`."""
    yield from (("Add", "float32", 0, check) for check in MEMORY_CHECKS)
    subjects = {op.name: op.case_types() for op in driver_operators()}
    subjects |= {name: types for name, (_, types, _) in BLOCKS.items()} | {"graph": _TYPES}
    for subject, types in subjects.items():
        indices = range(_COUNTS.get(subject, (0, 1))[not quick])
        for type in [type for type in _TYPES if type in types] or types[-1:]:
            yield from ((subject, type, i, check) for check in _RUN_CHECKS for i in indices)
