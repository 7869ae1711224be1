"""Keeps a simplified and placed graph, so that the next compilation skips passes and queries."""

import json
from dataclasses import replace

from nnhal.caching.folder import Folder, Key
from nnhal.compilation.placement import Host, Place, Placement
from nnhal.compilation.selection import Selection
from nnhal.graph.nodes import Node
from nnhal.graph.types import Array
from nnhal.model import file

_KIND = "placement"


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
    program = placement.program
    # What else a run needs goes in as the structure, where the entry's digest covers it.
    extras = (program.structure, dict(program.sources), refusals)
    entry = replace(program, graph=graph, sources=sources, structure=extras)
    folder.put(_KIND, digest, key, *file.serialize(entry))


def fetch(folder: Folder, digest: str, key: Key, selection: Selection) -> Placement | None:
    def parse(metadata: dict[str, str], tensors: dict[str, Array]) -> Placement:
        entry = file.deserialize(metadata, tensors).program()
        places: dict[Node, Place] = {}

        def restored(node: Node, original: Node) -> Node:
            where, origins = json.loads(entry.sources[node.origins[0]])
            node = replace(node, origins=tuple(origins))
            places[node] = Host[where] if isinstance(where, str) else selection.devices[where[1]]
            return node

        structure, sources, refusals = entry.structure
        graph = entry.graph.mapped(restored)
        program = replace(entry, graph=graph, sources=sources, structure=structure)
        return Placement(program, places, {(op, device): why for op, device, why in refusals})

    return folder.get(_KIND, digest, key, parse)
