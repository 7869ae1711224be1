"""A right driver with hooks, of which a mutant overrides one."""

import pickle
import zlib

import numpy as np

import nnhal
from nnhal.driver import (
    Deviation,
    DeviceInfo,
    Driver,
    Traits,
    element_type,
    evaluate,
    evaluate_unrounded,
    validate,
)


class Sound(Driver):
    """Runs every node through the reference. Its contexts are dicts, its partitions `Prepared`."""

    name = "mutant"
    version = "1"
    deviations = Deviation.NONE

    def devices(self):
        return [DeviceInfo("", "tool")]

    def traits(self, device, settings):
        return Traits("numpy", self.deviations)

    def support(self, device, settings, graph):
        validate(graph)
        return [None] * len(graph.nodes)

    def create_context(self, device, settings):
        return {"settings": settings}

    def prepare(self, context, graph):
        validate(graph)
        return Prepared(context, graph)

    def export_partition(self, partition):
        content = pickle.dumps([node.op for node in partition.graph.nodes])
        return content + zlib.crc32(content).to_bytes(4, "little")

    def import_partition(self, context, graph, data):
        data = data.tobytes()
        intact = len(data) > 4 and zlib.crc32(data[:-4]).to_bytes(4, "little") == data[-4:]
        return self.prepare(context, graph) if intact else None

    def execute(self, partition, inputs, outputs, execution):
        graph = partition.graph
        arrays = dict(zip(graph.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):
            for node in graph.nodes:
                operands = [arrays[x] if x.data is None else x.data for x in node.inputs]
                results = self.run_node(node, operands, partition, arrays)
                arrays.update(zip(node.outputs, results, strict=True))
        for value, output in zip(graph.outputs, outputs, strict=True):
            self.store(output, arrays[value])

    def run_node(self, node, inputs, partition, arrays):
        """A list with the node's outputs. `arrays` has the data of all earlier values."""
        return evaluate(node, inputs)

    def store(self, output, result):
        output[...] = result


class Prepared:
    def __init__(self, context, graph):
        self.context, self.graph = context, graph

    def producer(self, value):
        return next((node for node in self.graph.nodes if value in node.outputs), None)

    def readers(self, value):
        return [node for node in self.graph.nodes if value in node.inputs]


class Mutant(Sound):
    """Each subclass whose name has no leading underscore is tried.

    `operators` and `types` say where `compute` replaces the reference; empty means everywhere.
    The cases for them are tried first, but all are tried before a mutant counts as missed.
    """

    operators = ()
    types = ()

    def applies(self, node):
        named = not self.operators or node.op.name in self.operators
        return named and (not self.types or element_type(node) in self.types)

    def run_node(self, node, inputs, partition, arrays):
        results = evaluate(node, inputs)
        if not self.applies(node):
            return results
        y = self.compute(node, np.array(results[0]), *inputs)
        ys = y if isinstance(y, tuple) else (y, *results[1:])
        return [np.asarray(y).astype(x.dtype) for y, x in zip(ys, node.outputs, strict=True)]

    def compute(self, node, y, *inputs):
        """The node's first output, or a tuple of all. `y` is a copy of the right first one."""
        return y


def with_attributes(node, inputs, **attributes):
    """The node's first output under other attributes, unless they change its shape."""
    try:
        y = evaluate(node, inputs, node.op.replace(**attributes))[0]
        if y.shape == node.output.shape:
            return y
    except (nnhal.Error, ValueError, IndexError):
        pass
    return evaluate(node, inputs)[0]


def steps(node, inputs):
    """A quantized node's first output in steps from its zero point, before any rounding."""
    real = evaluate_unrounded(node, inputs)[0]
    return np.nan_to_num(real / node.output.quantization.scales[0])


def stored(node, steps):
    """Whole steps as the node's output holds them."""
    limits = np.iinfo(node.output.dtype)
    return np.clip(steps + node.output.quantization.zero_points[0], limits.min, limits.max)
