"""All that a cached result depends on, beside the model."""

import itertools
from collections.abc import Iterable, Sequence

from nnhal.compiler.cache.folder import Key, Stale
from nnhal.compiler.selection import Selection
from nnhal.driver.access import OpenDevice
from nnhal.driver.identity import code_digest, operator_digest, package_digest
from nnhal.graph import custom
from nnhal.graph.nodes import Graph
from nnhal.model.decomposition import decomposition_of


def device_key(selection: Selection, devices: Iterable[OpenDevice]) -> dict[str, object]:
    named = [(device.info.name, device) for device in devices]
    return {
        "devices": [name for name, _ in named],
        "driver build": [(d.driver.version, code_digest(d.driver)) for _, d in named],
        "hardware or libraries": [selection.traits[name].fingerprint for name, _ in named],
        "driver options": [device.settings.options for _, device in named],
        "targets": [device.settings.target for _, device in named],
        "precision": selection.options.precision,
        "threads": selection.threads,
    }


def _build_of(name: str, version: int) -> str:
    """The digest of a custom operator's code, or nothing if its package is absent."""
    definition: type | None = custom.versions(name).get(version)
    return operator_digest(definition) if definition else ""


def custom_builds(graph: Graph) -> list[tuple[str, int, str]]:
    """Of the graph's custom operators, and of those in their decompositions."""
    found = set()
    for node in (node for node in graph.walk() if node.op.namespace):
        found.add((node.op.name, node.op.version, _build_of(node.op.name, node.op.version)))
        if parts := decomposition_of(node, (f"#{number}" for number in itertools.count())):
            found.update(custom_builds(parts))
    return sorted(found)


def check_builds(stored: Iterable[tuple[str, int, str]]) -> None:
    """An entry lists its `custom_builds`, since finding them for a key would read the model."""
    if any(_build_of(name, version) != build for name, version, build in stored):
        raise Stale("the closest entry differs in its custom operators")


def placement_key(selection: Selection, order: Sequence[OpenDevice]) -> Key:
    certificates = [path.read_bytes().hex() for path in selection.options.certificates]
    pinned = [device for device in selection.devices.values() if device not in order]
    return device_key(selection, [*order, *pinned]) | {
        "devices": [device.info.name for device in order],
        "nnhal build": package_digest("nnhal"),
        "pins": selection.pins,
        "devices by default": selection.unnamed,
        "deviations": [traits.deviations.value for traits in selection.traits.values()],
        "certificates": certificates,
    }
