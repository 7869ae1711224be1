"""A state whose sizes are symbolic."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal


def totals():
    b = nnhal.Builder()
    x = b.input("x", "float16", ["rows", 2, "columns"])
    total = b.state("total", np.ones((1, 2, 1), np.float16), shape=x.shape)
    b.update(total, new := b.add(total, x))
    b.output("y", new)
    return b.build()


@pytest.fixture(scope="module", params=["cpu", "sample"])
def compiled(request):
    with nnhal.compile(totals(), options=nnhal.Options(devices=[request.param])) as compiled:
        assert {part.device for part in compiled.report.partitions} == {request.param}
        yield compiled


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 3)), min_size=1, max_size=4))
def test_a_larger_run_fills_the_state_up_with_zeros(compiled, growth):
    instance, expected = compiled.instance(), np.ones((1, 2, 1), np.float16)
    for rows, columns in growth:
        expected = np.pad(expected, [(0, rows), (0, 0), (0, columns)])
        x = np.arange(expected.size, dtype=np.float16).reshape(expected.shape)
        np.testing.assert_array_equal(instance(x), expected := expected + x)
        np.testing.assert_array_equal(instance.state["total"], expected, strict=True)


def test_a_smaller_run_is_refused_until_the_state_is_reset(compiled):
    instance = compiled.instance()
    before = instance(np.ones((2, 2, 3), np.float16))
    with pytest.raises(nnhal.InvalidArgumentError, match=r"'total' cannot grow from .*\[2, 2, 3\]"):
        instance(np.ones((3, 2, 2), np.float16))
    np.testing.assert_array_equal(instance.state["total"], before, strict=True)
    instance.reset_state()
    assert instance(np.ones((1, 2, 1), np.float16)).tolist() == [[[2], [2]]]


def test_it_is_set_copied_and_pickled_with_its_shape(compiled):
    instance, value = compiled.instance(), np.arange(12, dtype=np.float16).reshape(2, 2, 3)
    instance.set_state({"total": value})
    for other in (instance.instance(copy_state=True), pickle.loads(pickle.dumps(instance))):
        found = other(np.zeros((2, 2, 4), np.float16))
        np.testing.assert_array_equal(found, np.pad(value, [(0, 0), (0, 0), (0, 1)]))
    np.testing.assert_array_equal(instance.state["total"], value, strict=True)
    with pytest.raises(nnhal.InvalidArgumentError, match="rows, 2, columns"):
        instance.set_state({"total": np.zeros((2, 3, 3), np.float16)})


def test_its_sizes_must_be_those_of_inputs():
    b = nnhal.Builder()
    b.output("y", b.state("s", np.zeros(0, np.float16), shape=[nnhal.Symbol("n")]))
    with pytest.raises(nnhal.InvalidModelError, match="cannot be solved"):
        b.build()
