"""Chooses the pieces of a host's graph that nnhal runs, and says why not the rest."""

import sys
import warnings
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from nnhal.adapter.refusals import Refusal, by_cause, refusals_in
from nnhal.compiler.compiled_model import CompiledModel, compile
from nnhal.compiler.options import Options
from nnhal.compiler.workload import operations
from nnhal.driver.registry import find
from nnhal.errors import DeviceUnavailableError, Error, InvalidArgumentError, printable
from nnhal.model.model import Model, network_of
from nnhal.plugin.host_graph import Group, HostGraph
from nnhal.plugin.request import Request, message_of

# Why each of some nodes stays with the host.
_Reasons = dict[int, str]


class _NeedsPython(Error):
    def __init__(self, reasons: dict[str, str]) -> None:
        super().__init__("; ".join(dict.fromkeys(reasons.values())))
        self.by_source = reasons


def _compile_for_c(model: Model, options: Options) -> CompiledModel:
    """An accelerator whose driver is in Python may have won the default's trial."""
    compiled = compile(model, options=options)
    used = {part.device: find(part.device)[2].library for part in compiled.report.partitions}
    if options.devices or all(library or name == "reference" for name, library in used.items()):
        return compiled
    compiled.close()
    devices = [*(name for name, library in used.items() if library), "cpu"]
    return compile(model, options=options.model_copy(update={"devices": devices}))


def compile_and_offer(
    request: Request, model: Model, nodes: Sequence[int], source: Path | None = None
) -> set[str]:
    """Gives the names of the devices that the piece runs on."""
    with _compile_for_c(model, request.options) as compiled, TemporaryDirectory() as folder:
        report, sources = compiled.report, {op.name: op.source for op in model.ops}
        libraries = {part.device: find(part.device)[2].library for part in report.partitions}
        refused = {refusal.op: f"{refusal.device}: {refusal.reason}" for refusal in report.refusals}
        if reasons := {
            sources[op]: refused.get(op, f"device '{part.device}' needs Python")
            for part in report.partitions
            if not libraries[part.device]
            for op in part.ops
        }:
            raise _NeedsPython(reasons)
        for device, library in libraries.items():
            if library and device != "cpu":
                request.load_driver(library)
        with warnings.catch_warnings(action="ignore"):
            compiled.save(path := Path(folder, "piece.nnhal"), prepared=False)
        compiled.close()
        if refusal := request.offer(nodes, path, source):
            raise Error(refusal)
    return set(libraries)


def claim(request: Request, graph: HostGraph[Any]) -> None:
    """Offers the plugin each piece."""
    for name in request.options.devices or ():
        try:
            in_python = not find(name)[2].library
        except DeviceUnavailableError:
            if not request.options.fallback:
                raise
        else:
            if in_python:
                raise InvalidArgumentError(f"a plugin cannot use '{name}', a driver in Python")
    claims = _Claims(request, graph)
    while not claims.offer_all():
        request.offer((), None)
    if target := request.own_options.report:
        text = printable("\n".join(claims.report())) + "\n"
        if target == "-":
            sys.stderr.write(text)
        else:
            with open(target, "a", encoding="utf-8") as file:
                file.write(text)


class _Claims:
    def __init__(self, request: Request, graph: HostGraph[Any]) -> None:
        self._request, self._graph = request, graph
        self._left: _Reasons = {}
        self._leave({i: node.obstacle for i, node in enumerate(graph.nodes) if node.obstacle})
        self._models: dict[Group, Model] = {}
        self._devices: dict[Group, set[str]] = {}

    def _leave(self, reasons: _Reasons) -> None:
        """A piece would get the results of a constant node as inputs, and pack them in each run."""
        graph, pending = self._graph, list(reasons.items())
        while pending:
            index, reason = pending.pop()
            if index not in self._left:
                self._left[index], node = reason, graph.nodes[index]
                readers = [r for t in node.writes for r in graph.readers[t]]
                derived = f"it reads a constant that the host makes with {node.kind}"
                pending += [(reader, derived) for reader in readers if index in graph.constant]

    def _groups(self) -> list[Group]:
        """Leaves nodes to the host until every group converts."""
        graph = self._graph
        while True:
            wanted = sorted({*range(len(graph.nodes))} - graph.constant - self._left.keys())
            groups, reasons = graph.groups(wanted) if wanted else [], _Reasons()
            self._models = {group: self._models[group] for group in groups if group in self._models}
            for group in groups:
                reasons |= {} if group in self._models else self._convert(group)
            # Only now, since a group never grows again.
            reasons = reasons or {
                index: "its piece is too small to gain"
                for group in groups
                if (self._left or len(groups) > 1) and self._is_small(group)
                for index in group
            }
            if not reasons:
                return groups
            if reasons.keys() <= self._left.keys():
                reasons = dict.fromkeys(wanted, "the host groups its nodes in a way of its own")
            self._leave(reasons)

    def _is_small(self, group: Group) -> bool:
        least = self._request.own_options.min_operations
        return operations(network_of(self._models[group]).graph) < least

    def _convert(self, group: Group) -> _Reasons:
        graph = self._graph
        members, inputs, outputs = graph.parts(group)
        reasons = _Reasons()
        for tensor in inputs:
            if obstacle := graph.border_obstacle(tensor, True):
                reasons |= {r: obstacle for r in graph.readers[tensor] if r in members}
        for tensor in outputs:
            if obstacle := graph.border_obstacle(tensor, False):
                reasons[graph.makers[tensor]] = obstacle
        if reasons or not outputs:
            return reasons or dict.fromkeys(group, "nothing reads its results")
        try:
            self._models[group] = graph.convert(members, inputs, outputs)
        except Exception as error:
            named = {refusal.place: refusal.reason for refusal in refusals_in(error)}
            return self._owners(members, named) or self._first_failure(group)
        return {}

    def _owners(self, members: Group, by_source: dict[str, str]) -> _Reasons:
        owners = {source: i for i in members for source in self._graph.nodes[i].sources}
        reasons = _Reasons()
        for source, reason in by_source.items():
            # A node of a function is named after its caller.
            while source and source not in owners:
                source = source.rpartition("/")[0]
            if source:
                reasons.setdefault(owners[source], reason)
        return reasons

    def _first_failure(self, group: Group) -> _Reasons:
        """For an error that names no node."""
        messages = {}

        def fails(last: int) -> bool:
            try:
                self._graph.convert(*self._graph.parts(group[: last + 1]))
            except Exception as error:
                messages[last] = message_of(error)
            return last in messages

        last = min(bisect_left(range(len(group)), True, key=fails), len(group) - 1)
        return {group[last]: messages.get(last, "it cannot be converted")}

    def offer_all(self) -> bool:
        """False if more nodes have been left to the host."""
        graph, self._devices = self._graph, {}
        for group in self._groups():
            numbers = [graph.nodes[index].number for index in group]
            try:
                with TemporaryDirectory() as folder:
                    source = Path(folder, "source")
                    kept = source if graph.write_source(group, source) else None
                    model = self._models[group]
                    self._devices[group] = compile_and_offer(self._request, model, numbers, kept)
            except (InvalidArgumentError, DeviceUnavailableError):
                raise
            except Exception as error:
                named = error.by_source if isinstance(error, _NeedsPython) else {}
                reasons = self._owners(graph.parts(group)[0], named)
                self._leave(reasons or dict.fromkeys(group, message_of(error)))
                return False
        return True

    def report(self) -> Iterator[str]:
        nodes, pieces = self._graph.nodes, self._devices
        count = sum(map(len, pieces))
        yield f"nnhal runs {count} of {len(nodes)} nodes in {len(pieces)} piece" + "s" * (
            len(pieces) != 1
        )
        for number, (group, devices) in enumerate(pieces.items()):
            kinds = Counter(nodes[index].kind for index in group).most_common()
            listed = ", ".join(f"{times} {kind}" for kind, times in kinds)
            yield f"  piece {number} on {', '.join(sorted(devices)) or 'no device'}: {listed}"
        claimed = {index for group in pieces for index in group}
        others = [(index, node) for index, node in enumerate(nodes) if index not in claimed]
        yield from ["left to the host:"] * bool(others)
        yield from by_cause(
            Refusal(
                node.kind,
                node.sources[0],
                self._left.get(index, "it makes a constant"),
                f"{node.kind} ({node.sources[0]})",
            )
            for index, node in others
        )
