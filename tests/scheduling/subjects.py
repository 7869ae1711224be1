"""Models and a driver whose timing a test controls."""

import queue
import threading
import time
from functools import cache

import numpy as np

import nnhal
from nnhal.driver import DeviceInfo
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import model_of, normal, on

# Only a hang takes this long, however loaded the machine is.
PATIENCE = 60


class Gate(ReferenceDriver):
    """Holds each execution until the test lets it through, and heeds no deadline or signal."""

    name = "gate"

    def __init__(self):
        self.arrivals, self.order = queue.SimpleQueue(), []
        self._permits = threading.Semaphore(0)

    def devices(self):
        return [DeviceInfo("", "accelerator")]

    def execute(self, partition, inputs, outputs, execution):
        self.order.append(int(inputs[0].flat[0]))
        self.arrivals.put((execution, inputs, outputs))
        assert self._permits.acquire(timeout=PATIENCE)
        super().execute(partition, inputs, outputs, type(execution)())

    def compile(self, model=None, **options):
        model = model or model_of(lambda b, x: b.neg(x), x=[2])
        return nnhal.compile(model, options=on(self.name, **options))

    def arrival(self):
        return self.arrivals.get(timeout=PATIENCE)

    def let(self, count=100_000):
        self._permits.release(count)


def numbered(number):
    return {"x": np.full(2, number, np.float32)}


def answer(future):
    return future.result(PATIENCE)["y0"][0]


def eventually(condition):
    end = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


def total_model():
    """Its state is the digits of its inputs so far, so it tells their order."""
    b = nnhal.Builder()
    x, digits = b.input("x", "float32", [2]), b.state("digits", b.constant(np.zeros(2, np.float32)))
    following = b.add(x, b.mul(digits, 10))
    b.update(digits, following)
    b.output("y0", following)
    return b.build()


def counting_model():
    """Counts up to its input, one step in each round of a loop."""

    def network(b, x):
        return b.while_loop(lambda i: b.less(i, x), lambda i: [b.add(i, 1)], [b.constant(0)])

    return model_of(network, x=("int64", []))


@cache
def tower_model(layers, width=256):
    """`layers` products with one rotation, in one partition: as long a run as a test needs."""
    rotation = np.linalg.qr(normal(width, width))[0].astype(np.float32)

    def network(b, x):
        weights = b.constant(rotation)
        for _ in range(layers):
            x = b.linear(x, weights)
        return x

    return model_of(network, x=["n", width]), np.linalg.matrix_power(rotation.T, layers)
