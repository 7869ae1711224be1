"""`compiled.save`: the model, its programs, and what its drivers have prepared."""

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

import _nnhal
from nnhal.compiler.cache.keys import custom_builds
from nnhal.compiler.compilation import Compilation
from nnhal.compiler.lowering import lower
from nnhal.compiler.placement import place
from nnhal.compiler.selection import DeviceFailure
from nnhal.errors import InvalidArgumentError, UnsupportedError
from nnhal.graph.nodes import Graph, Node
from nnhal.model import file
from nnhal.model.model import Model, digest_of, network_of
from nnhal.model.network import Network
from nnhal.program import directory
from nnhal.program.program import Export, Program
from nnhal.runtime.host import Loaded

_MOST_LISTED = 12


def save(model: Model, instance: _nnhal.Instance, path: Path, prepared: bool) -> None:
    compilation: Compilation = instance.model.host
    network = network_of(model)
    found = _exports(instance) if prepared else []
    current: Loaded = instance.model.current()
    exports = [export for loaded, export in found if loaded is current]
    others = list(_alternatives(compilation, network, current.program))
    if needs := current.program.needs_python():
        warnings.warn(_explain(path, network, needs, bool(others)), stacklevel=3)
    if not prepared:
        model = Model(network := _as_compiled(network, compilation.simplified))
    programs = [current.program.attachments(exports), *(other.attachments() for other in others)]
    key = compilation.shipping_key(digest_of(model), compilation.selection.order)
    aligned = [export.attachment.data for export in exports]
    directory.write(network, file.Compiled(key, programs), aligned, path, compressed=not prepared)


def _exports(instance: _nnhal.Instance) -> list[tuple[Loaded, Export]]:
    """Each with its program, since a device may fail meanwhile."""
    exports = []

    def collect(
        preparation: object, loaded: Loaded, partition: int, sizes: tuple[int, ...]
    ) -> None:
        exporting = loaded.device_of(partition).exports
        if exporting and (data := _nnhal.export_partition(preparation)) is not None:
            attachment = file.Attachment.of(np.frombuffer(data, np.uint8))
            exports.append((loaded, Export(partition, sizes, attachment)))

    # The sizes that whoever loads the file prepares first.
    with suppress(InvalidArgumentError):
        instance.prepare(instance.model.current().program.sample_shapes)
    instance.export(collect)
    return exports


def _alternatives(compilation: Compilation, network: Network, first: Program) -> Iterator[Program]:
    """For an application in C, which cannot compile: each device first in line, and `cpu` alone."""
    selection = compilation.selection
    in_c = [device for device in selection.order if device.driver.library]
    last = [device for device in in_c if device.info.name == "cpu" and selection.options.fallback]
    seen = [_outline(first)]
    for device in in_c:
        if {name for name, _ in seen[0]} <= {device.info.name}:
            continue
        with suppress(UnsupportedError, DeviceFailure):
            order = [device, *(other for other in last if other is not device)]
            placement = place(network, compilation.simplified, selection, order, {})
            if any(used and not used.driver.library for used in placement.places.values()):
                continue
            program = lower(placement, custom_builds(network.graph)).program
            if not (program.needs_python() or _outline(program) in seen):
                seen.append(_outline(program))
                yield program


def _outline(program: Program) -> list[tuple[str, list[str]]]:
    """Each partition's device and operators, but for the host's own."""
    return [
        (program.string(program.device_of(index).name), names)
        for index, names in enumerate(program.notes.partitions)
        if not program.is_for_host(index)
    ]


def _explain(path: Path, network: Network, needs: dict[str, list[str]], has_others: bool) -> str:
    lines = [f"{path} needs Python, for what runs on {' and '.join(map(repr, needs))}:"]
    names = [name for listed in needs.values() for name in listed]
    lines += [f"  {network.describe((name,))}" for name in names[:_MOST_LISTED]]
    lines += [f"  and {len(names) - _MOST_LISTED} more"] * (len(names) > _MOST_LISTED)
    outcome = "runs it on its other devices" if has_others else "cannot run it"
    return "\n".join([*lines, f"An application in C {outcome}."])


def _as_compiled(network: Network, simplified: Graph) -> Network:
    """The model after the passes, whose weights are the program's too."""
    counts, sources = Counter[str](), {}

    def named(node: Node) -> Node:
        origin = node.origins[0] if node.origins else node.op.method
        counts[origin] += 1
        name = origin if counts[origin] == 1 else f"{origin}#{counts[origin]}"
        sources[name] = network.sources.get(origin, "")
        return replace(node, origins=(name,))

    return replace(network, graph=simplified.mapped(named), sources=sources)
