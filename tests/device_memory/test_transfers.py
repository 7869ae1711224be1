"""Tensors stay on their device between models, between a loop's rounds, and in state."""

import os
import pickle

import numpy as np
import pytest

import nnhal
from tests.device_memory.models import (
    SHAPE,
    TYPE,
    X,
    accumulator,
    apply,
    assert_near,
    compiled_on,
    layer,
    loop,
    weights,
)
from tests.hal.graphs import model_of, on


@pytest.fixture(params=["sample", "opencl", "npu"])
def device(request, accelerator):
    accelerator()
    return request.param


def test_a_chain_of_models_copies_only_its_first_input_and_last_output(device):
    first, second = (compiled_on(layer(seed), device) for seed in (0, 1))
    between = nnhal.to_device(np.zeros_like(X), device)
    assert first.run({"x": X}, outputs={"y0": between})["y0"] is between
    assert_near(second.run({"x": between})["y0"], apply(X, 0, 1))
    assert (first.report.transfers, second.report.transfers) == (X.nbytes, X.nbytes)
    assert f"copied between memories: {X.nbytes} bytes" in str(first.report)


def test_a_call_on_device_arrays_gives_device_arrays(device):
    first, second = (compiled_on(layer(seed), device) for seed in (0, 1))
    results = [second(first(nnhal.to_device(x, device))) for x in (X, -X)]
    assert results[0].device == first.report.partitions[0].device
    assert (results[0].shape, results[0].dtype) == (SHAPE, "float16")
    assert_near(results[0].numpy(), apply(X, 0, 1))
    assert_near(np.from_dlpack(results[1]), apply(-X, 0, 1))
    assert first.report.transfers == second.report.transfers == 0


def test_a_loop_copies_nothing_between_its_rounds(device):
    compiled = compiled_on(loop(), device)
    assert_near(compiled(X, np.int32(5)), apply(X, *[0] * 5))
    assert compiled.report.transfers == 2 * X.nbytes


def test_state_stays_on_its_device(device):
    compiled = compiled_on(accumulator(), device)
    compiled(X)
    before = compiled.report.transfers
    results = [compiled(X) for _ in range(3)]
    assert compiled.report.transfers - before == 3 * 2 * X.nbytes
    assert_near(results[-1], apply(4 * X, 0))
    assert_near(compiled.state["total"], 4 * X)
    assert_near(pickle.loads(pickle.dumps(compiled))(X), apply(5 * X, 0))
    compiled.reset_state()
    assert_near(compiled(X), apply(X, 0))


def test_the_report_counts_what_the_driver_copied(accelerator):
    npu = accelerator(takes=lambda node: node.op.name != "Sin")

    def build(b, x):
        y = b.linear(x, weights(0))
        return b.add(b.linear(b.sin(y), weights(1)), y)

    compiled = nnhal.compile(model_of(build, x=TYPE), options=on("npu", "cpu"))
    assert [p.device for p in compiled.report.partitions] == ["npu", "cpu", "npu"]
    assert_near(compiled(X), apply(np.sin(apply(X, 0)), 1) + apply(X, 0))
    # `y` reaches the last partition without coming back from the host.
    assert compiled.report.transfers == npu.copied == 4 * X.nbytes


def test_an_array_of_another_device_goes_by_way_of_the_host(accelerator):
    accelerator()
    for elsewhere, copies in (("sample", 2), ("cpu", 1)):
        compiled = compiled_on(layer(0), "npu")
        x, y = (nnhal.to_device(X, elsewhere) for _ in range(2))
        compiled.run({"x": x}, outputs={"y0": y})
        assert y.device == elsewhere
        assert_near(y, apply(X, 0))
        assert compiled.report.transfers == 2 * copies * X.nbytes
    assert_near(compiled_on(layer(0), "cpu")(nnhal.to_device(X, "npu")), apply(X, 0))


@pytest.mark.parametrize("device", ["sample", "cpu"])
def test_results_and_state_never_share_an_array_with_the_caller(device):
    b = nnhal.Builder()
    x, last = b.input("x", *TYPE), b.state("last", np.zeros(SHAPE, "float16"))
    b.update(last, x)
    b.output("same", x)
    b.output("twice", doubled := b.add(x, x))
    b.output("again", doubled)
    b.output("earlier", last)
    compiled, given = compiled_on(b.build(), device), nnhal.to_device(X, device)
    same, twice, again, _ = compiled(given)
    given.write(-X)
    twice.write(0 * X)
    earlier = compiled(given)[3]
    for found, expected in ((same, X), (again, 2 * X), (earlier, X), (compiled.state["last"], -X)):
        np.testing.assert_array_equal(found, expected)


def test_a_forked_child_goes_on_from_the_state_on_a_device():
    compiled, given = compiled_on(accumulator(), "sample"), nnhal.to_device(X, "sample")
    compiled(X)
    if not (child := os.fork()):
        status = 1
        try:
            assert_near(compiled(X), apply(2 * X, 0))
            with pytest.raises(nnhal.InvalidArgumentError, match="belongs to the parent"):
                compiled(given)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert_near(compiled(given), apply(2 * X, 0))
