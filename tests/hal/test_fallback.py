"""A device that fails after a model has been compiled for it."""

import numpy as np
import pytest

import nnhal
from nnhal_reference import ReferenceDriver
from tests.hal.graphs import normal, on


def summing():
    b = nnhal.Builder()
    x, total = b.input("x", "float32", ["n"]), b.state("total", b.constant(np.float32(0)))
    b.update(total, new := b.add(total, b.reduce_sum(x, axes=[0])))
    b.output("y", b.mul(x, new))
    return b.build()


def limited(device, function, error):
    """It raises `error` in `function` for more than 100 elements, and lists the sizes it ran."""
    ran = []

    def prepare(self, context, graph):
        if function == "prepare" and max(x.type.size for x in graph.inputs) > 100:
            raise error
        return graph

    def execute(self, graph, inputs, outputs, execution):
        size = max(x.size for x in inputs)
        if size > 100:
            raise error
        ReferenceDriver.execute(self, graph, inputs, outputs, execution)
        ran.append(size)

    device(prepare=prepare, execute=execute)
    return ran


def check(compiled, sizes, call=lambda compiled, inputs: compiled.run(inputs)):
    total = 0
    for size in sizes:
        x = abs(normal(size))
        total += x.sum(dtype=float)
        np.testing.assert_allclose(call(compiled, {"x": x})["y"], x * total, rtol=1e-5)


OVERSIZED = [
    ("prepare", MemoryError("the card is full")),
    ("execute", MemoryError("the card is full")),
    ("prepare", nnhal.UnsupportedError("the card is full")),
]


@pytest.mark.parametrize(("function", "error"), OVERSIZED)
@pytest.mark.parametrize("call", [lambda c, x: c.run(x), lambda c, x: c.submit(x).result(60)])
def test_an_oversized_call_alone_goes_to_another_device(device, function, error, call):
    ran = limited(device, function, error)
    compiled = nnhal.compile(summing(), options=on("picky", fallback=True))
    with pytest.warns(UserWarning, match="the card is full") as caught:
        check(compiled, [500, 3, 200, 4], call)
    report = compiled.report
    assert (ran, len(caught), report.skipped_devices) == ([3, 4], 1, {})
    assert [entry.device for entry in report.partitions] == ["picky"]
    assert "the card is full" in report.notes[0]


@pytest.mark.parametrize(("function", "error"), OVERSIZED)
def test_without_fallback_it_is_an_error_that_leaves_the_state(device, function, error):
    ran = limited(device, function, error)
    compiled = nnhal.compile(summing(), options=on("picky"))
    kind = nnhal.DriverError if isinstance(error, MemoryError) else nnhal.UnsupportedError
    with pytest.raises(kind, match=r"device 'picky'.*the card is full"):
        compiled(normal(500))
    check(compiled, [3])
    assert ran == [3]


@pytest.mark.parametrize(
    ("function", "error"),
    [
        ("prepare", RuntimeError("it is gone")),
        ("execute", nnhal.DeviceUnavailableError("it is gone")),
    ],
)
def test_a_device_that_breaks_is_left_for_good(device, function, error):
    ran = limited(device, function, error)
    compiled = nnhal.compile(summing(), options=on("picky", fallback=True))
    with pytest.warns(UserWarning, match="skipping device 'picky'.*it is gone"):
        check(compiled, [3, 500, 4])
    assert (ran, [entry.device for entry in compiled.report.partitions]) == ([3], ["cpu"])
