"""Keeps a simplified and placed graph, so that the next compilation skips passes and queries."""

import json
from dataclasses import replace

from nnhal.caching.folder import Folder, Key
from nnhal.compilation.placement import Host, Place, Placement
from nnhal.compilation.selection import Selection
from nnhal.graph.nodes import Graph, Node
from nnhal.graph.types import Array
from nnhal.model import file
from nnhal.model.program import Program

_KIND = "placement"


def store(folder: Folder, digest: str, key: Key, program: Program, placement: Placement) -> None:
    """The entry is a model file, in which each node's source holds its place and its origins."""
    sources: dict[str, str] = {}

    def numbered(node: Node, original: Node) -> Node:
        place = placement.places[original]
        where = place.name if isinstance(place, Host) else ["device", place.info.name]
        sources[name := str(len(sources))] = json.dumps([where, node.origins])
        return replace(node, origins=(name,))

    graph = placement.graph.mapped(numbered)
    refusals = [[*pair, reason] for pair, reason in placement.refusals.items()]
    # The model's own structure is not needed here, and its place is covered by the digest.
    entry = replace(program, graph=graph, sources=sources, structure=refusals)
    folder.put(_KIND, digest, key, *file.serialize(entry))


def fetch(folder: Folder, digest: str, key: Key, selection: Selection) -> Placement | None:
    def parse(metadata: dict[str, str], tensors: dict[str, Array]) -> Placement:
        entry = file.deserialize(metadata, tensors).program
        places: dict[Node, Place] = {}

        def restored(node: Node, original: Node) -> Node:
            where, origins = json.loads(entry.sources[node.origins[0]])
            node = replace(node, origins=tuple(origins))
            places[node] = Host[where] if isinstance(where, str) else selection.devices[where[1]]
            return node

        graph: Graph = entry.graph.mapped(restored)
        return Placement(graph, places, {(op, device): why for op, device, why in entry.structure})

    return folder.get(_KIND, digest, key, parse)
