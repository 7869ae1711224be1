import os
from pathlib import Path

import numpy as np
import pytest

import nnhal
from nnhal.driver import NativeDriver, OpenDevice, Settings, evaluate, graph_of, register

ISAS = ["avx512", "avx2", "scalar"]
GUARD = 0xA5

# Another build of the driver to test, in place of the installed one.
if library := os.environ.get("NNHAL_TEST_CPU_LIBRARY"):
    register(NativeDriver(Path(library).resolve()))


class Bench:
    """Builds small graphs, runs them straight on the driver, and compares with float64."""

    def __init__(self, precision="exact"):
        self.precision = precision
        self.random = np.random.default_rng(0)

    def normal(self, *shape):
        return self.random.standard_normal(shape).astype(np.float32)

    def graph(self, build, *arrays):
        b = nnhal.Builder()
        results = build(b, *(b.input(f"x{i}", a.dtype, a.shape) for i, a in enumerate(arrays)))
        for i, value in enumerate(results if isinstance(results, list | tuple) else [results]):
            b.output(f"y{i}", value)
        return graph_of(b.build())

    def prepare(self, graph, threads=2):
        return OpenDevice("cpu", Settings(self.precision, threads)).context().prepare(graph)

    def run(self, graph, arrays, threads=2):
        """The outputs, once it is sure that nothing around them or in the inputs has changed."""
        partition = self.prepare(graph, threads)
        inputs = [np.array(array, order="C") for array in arrays]
        memories, outputs = [], []
        for tensor in partition.output_types:
            size = int(np.prod(tensor.shape)) * tensor.dtype.itemsize
            memories.append(np.full(size + 256, GUARD, np.uint8))
            outputs.append(memories[-1][128:-128].view(tensor.dtype).reshape(tensor.shape))
        partition.execute(inputs, outputs)
        assert all((m[:128] == GUARD).all() and (m[-128:] == GUARD).all() for m in memories)
        assert [a.tobytes() for a in inputs] == [a.tobytes() for a in arrays]
        return outputs

    def expected(self, graph, arrays):
        values = dict(zip(graph.inputs, arrays, strict=True))
        for node in graph.nodes:
            operands = [values[v] if v.data is None else v.data for v in node.inputs]
            values.update(zip(node.outputs, evaluate(node, operands), strict=True))
        return [values[value] for value in graph.outputs]

    def agrees(self, build, *arrays, tolerance=0.0):
        """`tolerance` is relative to the largest finite magnitude of each output."""
        graph = self.graph(build, *arrays)
        for got, want in zip(self.run(graph, arrays), self.expected(graph, arrays), strict=True):
            if tolerance:
                scale = np.abs(want[np.isfinite(want)]).max(initial=0)
                np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)
            else:
                np.testing.assert_array_equal(got, want, strict=True)


@pytest.fixture(scope="module")
def bench():
    return Bench()


@pytest.fixture(scope="module", params=ISAS)
def isa(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NNHAL_CPU_ISA", request.param)
        if request.param not in OpenDevice("cpu").traits().fingerprint:
            pytest.skip(f"this processor has no {request.param}")
        yield request.param
