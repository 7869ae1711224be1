"""Evens out the channels of activations, and moves the difference into the weights beside them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from nnhal import ops
from nnhal.graph.nodes import Graph, Node, Value, constant
from nnhal.graph.types import FLOAT32, Array
from nnhal.quantization.editing import Expansion, expanded
from nnhal.quantization.products import bias_of, data_of, gains, grouped, is_product, response
from nnhal.quantization.regions import Regions, activations_of
from nnhal.quantization.schemes import Level, Scheme
from nnhal.quantization.statistics import Statistics

# A channel's scale is its range to the first power, over its greatest weight to the second.
_POWERS = ((0, 0), (0.25, 0), (0.5, 0), (0.75, 0), (1, 0), (0.5, 0.25), (0.5, 0.5), (0.75, 0.25))
# Each channel is granted so much of the median one's range beyond what it has shown. Where peaks
# stand out by more standard deviations than normal ones, new inputs will bring higher peaks.
_MARGIN, _NORMAL_PEAK, _MOST_MARGIN = 0.75, 4, 8
# The share of the error that a change must save, and again for a shift by an operator of its own.
_LEAST_SAVING = 0.25
_SAMPLED_ROWS = 32
_TINY = 1e-30


@dataclass(frozen=True)
class _Change:
    """To `(x - shift) / scale`."""

    shift: Array
    scale: Array


def equalized(
    regions: Regions, statistics: dict[Value, Statistics], level: Level, may_add: bool
) -> Graph:
    """A graph with the same results. `statistics` become those of its tensors.

    Where the layers before cannot take a change, it takes operators of its own, if it `may_add`.
    """
    scheme = regions.claims.schemes[level]
    products = {node for node in regions.layers if is_product(node)}
    before: dict[Node, _Change] = {}
    after: dict[Node, _Change] = {}
    added: dict[Value, list[Node]] = {}
    seen: set[Value] = set()
    for x in dict.fromkeys(node.inputs[0] for node in regions.layers if node in products):
        if x in seen or statistics[x].channels != x.shape[-1]:
            continue
        group, sources = _group(regions, products, x)
        if sources:
            seen.update(group)
        elif may_add and not regions.is_stored(x, regions.first):
            group = [x]
        else:
            continue
        readers = {
            tensor: [node for node in regions.readers[tensor] if node in products]
            for tensor in group
            if tensor in statistics
        }
        layers = [node for own in readers.values() for node in own]
        shifts = len(group) == 1 and all(map(_takes_shift, layers))
        shifts &= not any(isinstance(node.op, ops.RmsNorm) for node in sources)
        change = _best_change(readers, statistics, scheme, shifts, free=bool(sources))
        if change is None:
            continue
        before.update(dict.fromkeys(layers, change))
        after.update(dict.fromkeys(sources, change))
        if not sources:
            added[x] = _operators(x, change, layers[0].origins)
        for tensor in readers:
            changed = tensor if sources else added[x][-1].output
            statistics[changed] = statistics[tensor].rescaled(change.shift, change.scale)

    def start() -> Expansion:
        # Subgraphs may share an input.
        pending = dict(added)

        def expansion(node: Node) -> Iterator[Node]:
            if node not in before and node not in after:
                yield node
                return
            x = node.inputs[0]
            if node in before and x in added:
                yield from pending.pop(x, ())
                x = added[x][-1].output
            yield replace(node, inputs=(x, *_parameters(node, before.get(node), after.get(node))))

        return expansion

    return expanded(regions.graph, start)


def _takes_shift(node: Node) -> bool:
    """Padding would have to shift too."""
    op = node.op
    return isinstance(op, ops.Linear) or (
        isinstance(op, ops.Conv) and {*op.before, *op.after} == {0}
    )


def _commutes(regions: Regions, node: Node) -> bool:
    """Whether a positive factor for each channel of its inputs is one for those of its result."""
    op, inputs = node.op, activations_of(node)
    if node.quantized or len(node.outputs) != 1 or inputs[:1] != [*node.inputs[:1]] or not inputs:
        return False
    if any(x.shape[-1:] != node.output.shape[-1:] for x in inputs):
        return False
    last = inputs[0].rank - 1
    match op:
        case ops.Clamp():
            # An upper bound then lies beyond the range at which quantizing saturates.
            return op.low == 0 and (op.high == np.inf or (op.high > 0 and node in regions.first))
        case ops.Add():
            return len(inputs) == 2
        case ops.Transpose():
            return op.perm[-1] == last
        case ops.ReduceMean():
            return last not in op.axes
        case ops.Pad():
            return not (op.value or op.before[-1] or op.after[-1])
    unary = (ops.LeakyRelu, ops.Prelu, ops.MaxPool, ops.AveragePool, ops.Resize, ops.Reshape)
    return isinstance(op, unary) and len(inputs) == 1


def _group(regions: Regions, products: set[Node], x: Value) -> tuple[list[Value], list[Node]]:
    """The tensors that must be scaled with `x`, and the layers that compute them, if all can."""
    group, sources = [x], []
    members = {x}
    for tensor in group:
        producer = regions.producers.get(tensor)
        links = [node for node in regions.readers[tensor] if node not in products]
        if producer and (producer in products or _is_scaling_norm(producer)):
            sources.append(producer)
        elif producer:
            links.append(producer)
        if not producer or tensor in regions.results:
            return [], []
        for node in links:
            if not _commutes(regions, node):
                return [], []
            new = [
                v for v in dict.fromkeys([*activations_of(node), node.output]) if v not in members
            ]
            members.update(new)
            group += new
    return group, sources


def _is_scaling_norm(node: Node) -> bool:
    norm = isinstance(node.op, ops.LayerNorm | ops.RmsNorm | ops.GroupNorm) and not node.quantized
    own = node.inputs[1:]
    return (
        norm
        and bool(own)
        and all(p.data is not None and p.shape == node.output.shape[-1:] for p in own)
    )


class _Reader:
    """Estimates the errors of one product, as shares of its result's energy."""

    def __init__(self, node: Node, statistics: Statistics, per_channel: bool) -> None:
        weights = grouped(node)
        self._variance, self._per_channel = statistics.variance, per_channel
        self.gains = gains(weights)
        energy = self.gains @ self._variance + _TINY
        self.gains /= energy
        self._sampled = np.abs(weights[:, :: -(-weights.shape[1] // _SAMPLED_ROWS)]).max(2)
        self._factor = weights.shape[1] * weights.shape[2] / energy / 127**2 / 12
        self.greatest = self._sampled.max(1).ravel()

    def weight_error(self, scale: Array) -> float:
        groups = len(self._sampled)
        rows = (self._sampled * scale.reshape(groups, 1, -1)).max(2)
        squares = (rows**2).mean(1) if self._per_channel else np.full(groups, rows.max() ** 2)
        return float(
            self._factor * squares @ (self._variance / scale**2).reshape(groups, -1).sum(1)
        )


def _best_change(
    readers: dict[Value, list[Node]],
    statistics: dict[Value, Statistics],
    scheme: Scheme,
    shifts: bool,
    free: bool,
) -> _Change | None:
    tensors = [statistics[tensor] for tensor in readers]
    by_tensor = [
        [_Reader(node, own, scheme.per_channel) for node in nodes]
        for own, nodes in zip(tensors, readers.values(), strict=True)
    ]
    layers = [reader for own in by_tensor for reader in own]
    # A term of a residual sum reaches the layers that read the sum.
    usual = np.mean([reader.gains for reader in layers], 0)
    weights = [sum(reader.gains for reader in own) if own else usual for own in by_tensor]
    greatest = np.max([reader.greatest for reader in layers], 0).astype(float)
    greatest += 0.1 * greatest.mean() + _TINY
    steps, first = 2 ** (8 * scheme.dtype.itemsize) - 1, tensors[0]
    errors, changes = list[float](), list[_Change]()
    for shift in [np.zeros(first.channels), *[(first.low + first.high) / 2] * shifts]:
        ends = [_ends(own, shift) for own in tensors]
        reach = np.max([np.maximum(-low, high) for low, high in ends], 0) + _TINY
        for own_power, weight_power in _POWERS:
            scale = reach**own_power / greatest**weight_power
            # No channel shrinks, and none outgrows the widest, so that clamps keep their meaning.
            scale *= (reach / scale).max() / reach.max()
            scale = np.minimum(scale, 1)
            error = sum(reader.weight_error(scale) for reader in layers)
            for (low, high), weight in zip(ends, weights, strict=True):
                least, most = (low / scale).min(), (high / scale).max()
                width = 2 * max(-least, most) if scheme.symmetric else most - least
                error += (width / steps) ** 2 / 12 * float(np.sum(weight * scale**2))
            hurdles = bool(errors) + (not free and bool(shift.any()))
            errors.append(error / (1 - _LEAST_SAVING) ** hurdles)
            changes.append(_Change(shift, scale))
    return changes[best] if (best := int(np.argmin(errors))) else None


def _ends(statistics: Statistics, shift: Array) -> tuple[Array, Array]:
    """How far down and up each channel may go."""
    low, high = np.minimum(statistics.low - shift, 0), np.maximum(statistics.high - shift, 0)
    spread = np.sqrt(statistics.variance) + _TINY
    peaks = np.maximum(statistics.high - statistics.mean, statistics.mean - statistics.low) / spread
    margin = min(_MARGIN * (np.median(peaks) / _NORMAL_PEAK) ** 2, _MOST_MARGIN)

    def granted(end: Array) -> Array:
        typical = np.median(end[end > 0]) if end.any() else 0
        return np.asarray(np.minimum(end + margin * typical, end.max()))

    return -granted(-low), granted(high)


def _operators(x: Value, change: _Change, origins: tuple[str, ...]) -> list[Node]:
    nodes = []
    steps = [(ops.Sub(), change.shift)] * bool(change.shift.any()) + [(ops.Mul(), 1 / change.scale)]
    for op, vector in steps:
        nodes.append(Node(op, (x, constant(vector.astype(FLOAT32))), (Value(x.type),), origins))
        x = nodes[-1].output
    return nodes


def _parameters(node: Node, before: _Change | None, after: _Change | None) -> Sequence[Value]:
    """Those of a layer whose input has had one change, and whose result gets another."""
    shape, bias = data_of(node.inputs[1]).shape, bias_of(node)
    weights = grouped(node) if is_product(node) else data_of(node.inputs[1]).reshape(1, -1, 1, 1)
    if before:
        bias += response(weights, before.shift) if before.shift.any() else 0
        weights = weights * before.scale.astype(FLOAT32).reshape(len(weights), 1, 1, -1)
    if after:
        bias = (bias - after.shift) / after.scale
        weights = weights / after.scale.astype(FLOAT32).reshape(len(weights), -1, 1, 1)
    biases = [] if isinstance(node.op, ops.RmsNorm) else [constant(bias.astype(FLOAT32))]
    return [constant(weights.reshape(shape)), *biases]
