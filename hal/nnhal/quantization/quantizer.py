"""Calibrates a model, and builds it with any level for each layer."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from nnhal import ops
from nnhal.driver.access import OpenDevice
from nnhal.errors import UnsupportedError
from nnhal.graph.nodes import Node, Value
from nnhal.graph.types import Array
from nnhal.model.model import Model, network_of
from nnhal.model.network import Network
from nnhal.quantization.activations import Converter, Integers
from nnhal.quantization.claims import claims_of, default_claims
from nnhal.quantization.editing import Edit, Expansion, edited, expanded, named
from nnhal.quantization.equalization import equalized
from nnhal.quantization.layers import find_layers
from nnhal.quantization.measurement import on_cpu
from nnhal.quantization.preparation import decomposed_for, prepared
from nnhal.quantization.probes import Probe, listening, with_probes
from nnhal.quantization.products import is_product
from nnhal.quantization.regions import INTEGER_LEVELS, Levels, Regions
from nnhal.quantization.samples import Sample, calibrate
from nnhal.quantization.schemes import Level
from nnhal.quantization.statistics import Statistics, channels_of
from nnhal.quantization.weights import packing

_BITS = {Level.INT4_WEIGHTS: 4, Level.INT8_WEIGHTS: 8}


class Quantizer:
    """`ladders` has the levels that each layer can take, from the one that was asked for upward."""

    def __init__(
        self,
        model: Model,
        weights: Level,
        activations: Level | None,
        calibration: Iterable[Any] | None,
        hold_apart: bool,
        device: OpenDevice | None,
    ) -> None:
        self.source = network_of(model)
        self._graph = self.source.graph
        self._integers: Integers | None = None
        self._packings: dict[Level, Edit] = {}
        self.ladders: dict[Node, Sequence[Level]] = {}
        self.scheme, self.notes = "weights in blocks", list[str]()
        self.count, self.samples = 0, list[Sample]()
        if calibration is not None and activations is not None:
            self._calibrate(model, weights, activations, calibration, hold_apart, device)
        elif calibration is not None:
            with on_cpu(self.source) as compiled:
                self.count, self.samples = calibrate(model, compiled, calibration, hold_apart)
        integer: Levels = self._integers.regions.first if self._integers else {}
        self._blocks = {
            n: layer for n, layer in find_layers(self._graph).items() if n not in integer
        }
        self.ladders |= dict.fromkeys(
            self._blocks, (*(each for each in _BITS if each >= weights), Level.FLOAT)
        )
        self.ladders = {
            node: self.ladders[node] for node in self._graph.walk() if node in self.ladders
        }

    def _calibrate(
        self,
        model: Model,
        weights: Level,
        level: Level,
        calibration: Iterable[Any],
        hold_apart: bool,
        device: OpenDevice | None,
    ) -> None:
        graph = prepared(self._graph)
        graph = decomposed_for(device, graph, level) if device else graph
        claims = claims_of(device, graph) if device else default_claims(graph)
        products = [node for node in graph.walk() if is_product(node)]
        if device and products and not any(claims.form(node, level) for node in products):
            other = [
                each for each in INTEGER_LEVELS if any(claims.form(node, each) for node in products)
            ]
            raise UnsupportedError(
                f"device '{device.info.name}' takes none of the {len(products)} layers with "
                f"{level} activations. "
                + (f"Give activations='{other[0]}'." if other else "Leave out `device`.")
            )
        # Only blocks hold weights of 4 bits.
        excluded = {n.output for n in find_layers(graph) if weights is Level.INT4_WEIGHTS}
        excluded -= claims.needs_integers
        regions = Regions(graph, claims, level, excluded)
        needs = {node: [*regions.needs(node)] for node in regions.first}
        statistics = {x: Statistics(channels_of(x)) for own in needs.values() for x in own}
        listed = list(statistics.values())

        def observe(index: int, inputs: Sequence[Array]) -> Array:
            listed[index].add(inputs[0])
            return inputs[0]

        with (
            listening(observe) as listener,
            on_cpu(named(self.source, with_probes(graph, statistics, listener))) as compiled,
        ):
            self.count, self.samples = calibrate(model, compiled, calibration, hold_apart)
        statistics = {x: own for x, own in statistics.items() if own.usable}
        self._note_unseen(
            [n for n, own in needs.items() if not statistics.keys() >= {*own}], regions
        )
        # Leaving out a node may untie a tensor that was not observed.
        while lost := {
            n.output for n in regions.first if not statistics.keys() >= {*regions.needs(n)}
        }:
            regions = Regions(graph, claims, level, excluded := excluded | lost)
        may_add = not any(node.output in claims.needs_integers for node in products)
        self._graph = equalized(regions, statistics, level, may_add)
        excluded |= {node.output for node in regions.followers if node not in regions.first}
        regions = Regions(self._graph, claims, level, excluded)
        self._integers = Integers(regions, statistics, not device or device.info.kind == "cpu")
        self.scheme = str(claims.schemes[level])
        if not products:
            self.notes.append("the model has no convolution or linear layer with float weights")
        for node in regions.layers:
            higher = (each for each in INTEGER_LEVELS if each >= level and claims.form(node, each))
            self.ladders[node] = (*higher, Level.FLOAT)

    def _note_unseen(self, nodes: Sequence[Node], regions: Regions) -> None:
        if names := tuple(node.origins[0] for node in nodes if node in regions.layers):
            self.notes.append(
                f"{len(names)} layers keep float activations, since no sample reached them or "
                f"their tensors were not finite: {self.source.describe(names[:3])}"
                + ", ..."
                * (len(names) > 3)
            )

    def _packed(self, node: Node, level: Level) -> Sequence[Node]:
        if level not in self._packings:
            self._packings[level] = packing(self._blocks, _BITS[level])
        return edited(node, self._packings[level])

    def network(self, chosen: Levels) -> Network:
        integers = self._integers
        own = {node: level for node, level in chosen.items() if node not in self._blocks}
        levels = integers.regions.spread(own) if integers else {}

        def start() -> Expansion:
            converter = Converter(integers, levels) if integers else None

            def expansion(node: Node) -> Iterable[Node]:
                if converter and node in levels:
                    return converter(node)
                return self._packed(node, chosen[node]) if chosen.get(node) in _BITS else [node]

            return expansion

        return named(self.source, expanded(self._graph, start))

    def with_twins(self, chosen: Levels, listener: int) -> Network:
        """The float model, in which a probe gets each layer's result and what it is at its level.

        A probe's index is its layer's position in `ladders`.
        """
        integers, indices = self._integers, {node: i for i, node in enumerate(self.ladders)}

        def twin(node: Node, converter: Converter | None) -> Iterator[Node]:
            if chosen[node] in _BITS:
                *nodes, last = self._packed(node, chosen[node])
                yield from (*nodes, replace(last, outputs=(Value(node.output.type),)))
                return
            assert converter and integers
            # The layer that reads a result answers for its rounding.
            regions, y = integers.regions, node.output
            rounds = regions.is_stored(y, regions.first) and regions.owner(y) is y
            rounds &= not any(reader in self.ladders for reader in regions.readers[y])
            yield from (nodes := converter.converted(node, rounds))
            if rounds:
                yield Node(ops.Dequantize(), nodes[-1].outputs, (Value(y.type),), node.origins)

        def start() -> Expansion:
            converter = Converter(integers, chosen) if integers else None

            def expansion(node: Node) -> Iterable[Node]:
                if chosen.get(node, Level.FLOAT) is Level.FLOAT:
                    return [node]
                exact, nodes = (
                    replace(node, outputs=(Value(node.output.type),)),
                    [*twin(node, converter)],
                )
                probe = Probe(listener=listener, index=indices[node])
                return [
                    exact,
                    *nodes,
                    Node(probe, (exact.output, nodes[-1].output), node.outputs, node.origins),
                ]

            return expansion

        return named(self.source, expanded(self._graph, start))
