"""Models to record, and drivers to record them on."""

import os

import numpy as np
from pydantic import BaseModel

import nnhal
from nnhal.driver import Traits
from tests.mutants.base import Mutant, Sound


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype("float32")


def network(batch=2):
    b = nnhal.Builder()
    x = b.input("x", "float32", [batch, 9, 9, 5])
    x = b.tanh(b.conv(x, normal(12, 3, 3, 5) / 6, normal(12)))
    x = b.clamp(b.conv(x, normal(7, 1, 1, 12), normal(7)), low=0)
    x = b.linear(b.reduce_mean(x, axes=[1, 2], keep_dims=False), normal(10, 7))
    b.output("y", b.softmax(x, axis=-1))
    return b.build()


IMAGES = normal(2, 9, 9, 5)


def quantized():
    b = nnhal.Builder()
    x = b.input("x", "int8", [3, 8], nnhal.Quantization([0.1], [-3]))
    scales = nnhal.Quantization(np.linspace(0.01, 0.02, 6), [0] * 6, 0)
    weights = b.constant((normal(6, 8) * 30).astype("int8"), quantization=scales)
    y = b.linear(b.dequantize(x), b.dequantize(weights))
    b.output("y", b.quantize(y, "int8", nnhal.Quantization([0.15], [5])))
    return b.build()


LEVELS = (normal(3, 8) * 30).astype("int8")


class WrongTanh(Mutant):
    """Wrong in one channel, by too little for the model's outputs to show it."""

    operators = ("Tanh",)

    def compute(self, node, y, x):
        if y.ndim and y.shape[-1] > 2:
            y[..., 2] *= 1 + 2e-5
        return y


class WrongHalves(Mutant):
    """It has only float16, and its convolution is wrong."""

    operators = ("Conv",)

    def support(self, device, settings, graph):
        return [None if n.output.dtype == np.float16 else "only float16" for n in graph.nodes]

    def compute(self, node, y, *inputs):
        return y * 1.5


class WrongFusion(Sound):
    """Forgets a clamp that follows a convolution."""

    def run_node(self, node, inputs, partition, arrays):
        before = partition.producer(node.inputs[0])
        if node.op.name == "Clamp" and before and before.op.name == "Conv":
            return inputs
        return super().run_node(node, inputs, partition, arrays)


class StaleTanh(Sound):
    """Its Tanh is wrong in each partition of a context but the first."""

    def create_context(self, device, settings):
        return {}

    def run_node(self, node, inputs, partition, arrays):
        results = super().run_node(node, inputs, partition, arrays)
        key = node.output.shape[1:]
        if node.op.name == "Tanh" and partition.context.setdefault(key, partition) is not partition:
            return [results[0] / 2]
        return results


class Lethal(Mutant):
    """Kills the process, with no time to flush anything."""

    name, operators = "lethal", ("Conv",)

    def compute(self, node, y, x, weights, *rest):
        if weights.shape[1] == 1:
            os.kill(os.getpid(), 9)
        return y


class Wary(Sound):
    """Its fingerprint shows the options that it got. It takes only exports of its own."""

    class Options(BaseModel):
        speed: int = 1
        plugin: str = ""

    name, options_type = "wary", Options

    def traits(self, device, settings):
        return Traits(repr(settings.options))

    def create_context(self, device, settings):
        self.options = settings.options

    def prepare(self, context, graph):
        if self.options != {"speed": 7, "plugin": ""}:
            raise nnhal.DriverError(f"got {self.options}")
        return super().prepare(context, graph)

    def export_partition(self, partition):
        return str(os.getpid()).encode()

    def import_partition(self, context, graph, data):
        assert data.tobytes() == str(os.getpid()).encode()
        return self.prepare(context, graph)
