"""Keeps a simplified and placed graph, so that the next compilation skips passes and queries."""

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pydantic import ConfigDict, TypeAdapter

from nnhal.compiler.cache.folder import Folder, Key
from nnhal.compiler.placement import Host, Place, Placement
from nnhal.compiler.selection import Selection
from nnhal.errors import InvalidModelError
from nnhal.graph.nodes import Node, Value
from nnhal.graph.operator import HostOperator
from nnhal.graph.types import Array
from nnhal.model import file

_KIND = "placement"
_EXTRAS = TypeAdapter(
    tuple[Any, dict[str, str], list[tuple[str, str, str]]], config=ConfigDict(defer_build=True)
)


def store(folder: Folder, digest: str, key: Key, placement: Placement) -> None:
    """The entry is a model file, in which each node's source holds its place and its origins."""
    sources: dict[str, str] = {}

    def numbered(node: Node, original: Node) -> Node:
        place = placement.places[original]
        where = place.name if isinstance(place, Host) else ["device", place.info.name]
        sources[name := str(len(sources))] = json.dumps([where, node.origins])
        return replace(node, origins=(name,))

    graph = placement.graph.mapped(numbered)
    refusals = [[*pair, reason] for pair, reason in placement.refusals.items()]
    network = placement.network
    # What else a run needs goes in as the structure, where the entry's digest covers it.
    extras = (network.structure, dict(network.sources), refusals)
    entry = replace(network, graph=graph, sources=sources, structure=extras)
    folder.put(_KIND, digest, key, *file.serialize(entry))


def fetch(folder: Folder, digest: str, key: Key, selection: Selection) -> Placement | None:
    def parse(metadata: dict[str, str], tensors: Mapping[str, Array]) -> Placement:
        entry = file.deserialize(metadata, tensors).network()
        entry.validate()
        structure, sources, refusals = _EXTRAS.validate_python(entry.structure)
        places: dict[Node, Place] = {}
        from_shapes: set[Value] = set()

        def restored(node: Node, original: Node) -> Node:
            where, origins = json.loads(entry.sources[node.origins[0]])
            node = replace(node, origins=tuple(origins))
            place = Host[where] if isinstance(where, str) else selection.devices[where[1]]
            if not (sources.keys() >= set(origins) and _can_run(place, node, from_shapes)):
                raise InvalidModelError("a node has a wrong place or origin")
            places[node] = place
            from_shapes.update(node.outputs if place is Host.SHAPES else ())
            return node

        graph = entry.graph.mapped(restored)
        network = replace(entry, graph=graph, sources=sources, structure=structure)
        return Placement(network, places, {(op, device): why for op, device, why in refusals})

    return folder.get(_KIND, digest, key, parse)


def _can_run(place: Place, node: Node, from_shapes: set[Value]) -> bool:
    if place is not Host.SHAPES:
        return place is Host.DATA or not isinstance(node.op, HostOperator)
    given = all(value.data is not None or value in from_shapes for value in node.inputs)
    return given and not (node.op.binds or node.op.subgraphs)
