"""Reading, replacing and copying state, and caches that grow in place."""

import numpy as np
import pytest

import nnhal
from tests.device_memory.models import X, accumulator, apply, assert_near, compiled_on
from tests.hal.graphs import model_of, normal

CAPACITY = 8
ROWS = normal(CAPACITY, 1, 1, 1, 4)


def decoder(summed=False):
    """Attends to all of its inputs so far. With `summed`, it also reads the whole cache."""
    b = nnhal.Builder()
    x = b.input("x", "float32", [1, 1, 1, 4])
    cache = b.state("cache", np.zeros((1, 1, CAPACITY, 4), "f"))
    length = b.state("length", np.int32(0))
    b.update(cache, written := b.cache_write(cache, x, length, axis=2))
    b.update(length, longer := b.add(length, 1))
    y = b.cache_attention(x, written, written, longer, np.int32(0), scale=1.0)
    b.output("y", b.add(y, b.reduce_sum(written, axes=[2])) if summed else y)
    return b.build()


def attended(rows):
    rows = np.float64(rows).reshape(-1, 4)
    scores = np.exp(rows @ rows[-1])
    return (scores / scores.sum() @ rows).reshape(1, 1, 1, 4)


@pytest.mark.parametrize("device", ["cpu", "sample"])
def test_state_can_be_read_replaced_and_copied(device):
    compiled = compiled_on(accumulator(), device)
    state = compiled.state
    compiled(X)
    copy, fresh = compiled.instance(copy_state=True), compiled.instance()
    compiled.set_state({"total": -3 * X})
    assert_near(compiled(X), apply(-2 * X, 0))
    assert_near(copy(X), apply(2 * X, 0))
    assert_near(fresh(X), apply(X, 0))
    assert list(state) == ["total"] and "other" not in state
    assert_near(state["total"], -2 * X)


@pytest.mark.parametrize(
    ("values", "problem"),
    [
        ({"length": 5, "size": 1}, "unknown state 'size': the model has 'cache', 'length'"),
        ({"length": 5, "cache": np.zeros(3, "f")}, r"state 'cache': expected .* the shape \[3\]"),
        ({"length": 0.5}, "state 'length': expected int32"),
        ([5], "expected a mapping"),
    ],
)
def test_a_wrong_state_changes_nothing(values, problem):
    compiled = compiled_on(decoder(), "cpu")
    with pytest.raises(nnhal.InvalidArgumentError, match=problem):
        compiled.set_state(values)
    assert compiled.state["length"] == 0


def test_a_cache_grows_in_place_and_survives_failures_rewinding_and_copying(accelerator):
    npu = accelerator()
    compiled = compiled_on(decoder(), "npu")
    for count in range(1, 5):
        assert_near(compiled(ROWS[count - 1]), attended(ROWS[:count]))
    assert npu.in_place_runs == 3
    npu.faults["compute"] = nnhal.DriverError("it failed after writing")
    with pytest.raises(nnhal.DriverError):
        compiled(ROWS[7] * np.nan)
    npu.faults.clear()
    branch = compiled.instance(copy_state=True)
    compiled.set_state({"length": 2})
    assert_near(compiled(ROWS[5]), attended(ROWS[[0, 1, 5]]))
    assert_near(branch(ROWS[4]), attended(ROWS[:5]))
    compiled.reset_state()
    assert not compiled.state["cache"].any()


def test_a_cache_that_is_read_past_its_length_is_not_written_in_place(accelerator):
    npu = accelerator()
    compiled = compiled_on(decoder(summed=True), "npu")
    for row in ROWS[:3]:
        compiled(row)
    npu.faults["compute"] = nnhal.DriverError("it failed after writing")
    with pytest.raises(nnhal.DriverError):
        compiled(ROWS[3])
    assert not compiled.state["cache"][:, :, 3:].any()


def test_prepared_shapes_are_bounded_by_their_bytes(accelerator):
    npu = accelerator()
    npu.shape_bytes = 1000
    model = model_of(lambda b, x: b.sin(x), x=["n"])
    for budget, kept in ((5500, 5), (0, 2), (10**6, 12)):
        with compiled_on(model, "npu", prepared_bytes=budget) as compiled:
            for size in range(2, 14):
                assert_near(compiled(normal(size)), np.sin(normal(size)))
            assert len(npu.prepared) == kept
