"""New sizes skip the host's work only where it could not come out otherwise."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.execution.certainty import suits_all_sizes
from nnhal.graph.size_check import SizeCheck
from nnhal.model.model import network_of
from tests.hal.graphs import model_of, on

A, B = nnhal.Symbol("a"), nnhal.Symbol("b")
DIMS = st.sampled_from([A, A, A, 1, 1, 2, B, A + B, A - 1, 2 * A, A // 2])
# Each takes the builder, a shape, and four tensors of shapes like it.
OPERATORS = {
    "add": lambda b, s, x, y, z, m: b.add(x, y),
    "select": lambda b, s, x, y, z, m: b.select(b.less(m, 0), x, y),
    "concat": lambda b, s, x, y, z, m: b.concat(x, y, axis=2),
    "reshape": lambda b, s, x, y, z, m: b.reshape(x, shape=s[::-1]),
    "broadcast": lambda b, s, x, y, z, m: b.broadcast(x, shape=s),
    "mat_mul": lambda b, s, x, y, z, m: b.mat_mul(x, b.transpose(y, perm=(0, 1, 3, 2))),
    "linear": lambda b, s, x, y, z, m: b.linear(x, b.reduce_sum(y, axes=(0, 1))),
    "attention": lambda b, s, x, y, z, m: b.attention(x, y, z, m, scale=1.0),
    "softmax": lambda b, s, x, y, z, m: b.softmax(x, axis=3),
    "gather": lambda b, s, x, y, z, m: b.gather(x, b.iota(count=s[0]), axis=2),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_skipping_inference_refuses_the_same_sizes(name):
    verdicts = set()

    @settings(max_examples=25)
    @given(
        st.lists(DIMS, min_size=4, max_size=4),
        st.dictionaries(st.integers(0, 15), DIMS, max_size=2),
    )
    def compare(shape, changes):
        shapes = [[changes.get(4 * i + j, dim) for j, dim in enumerate(shape)] for i in range(4)]
        try:
            model = model_of(
                lambda b, a, *tensors: OPERATORS[name](b, shape, *tensors),
                sizes=[A, B],
                **dict(zip("xyzm", shapes, strict=True)),
            )
        except nnhal.InvalidModelError:
            return
        nodes = network_of(model).graph.nodes
        verdicts.add(suits_all_sizes(nodes[-1]))
        quick = SizeCheck(nodes, suits_all_sizes)
        for a, b in itertools.product((0, 1, 3, 2**21), (0, 2)):
            assert quick.problem({"a": a, "b": b}) == SizeCheck(nodes).problem({"a": a, "b": b})

    compare()
    assert True in verdicts


@settings(max_examples=20)
@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3)), min_size=2, max_size=8))
def test_values_of_sizes_follow_each_change(lengths):
    def network(b, x, y):
        m, n = (b.reshape(b.shape_tensor(t.shape), shape=()) for t in (x, y))
        b.check(b.bitwise_or(b.less(0, m), b.less(0, n)), message="both are empty")
        return b.add(b.iota(count=x.shape[0]), b.cast(b.less(1, n), dtype="int64")), b.neg(n)

    compiled = nnhal.compile(model_of(network, x=["m"], y=["n"]), options=on("cpu"))
    for m, n in lengths:
        x, y = np.zeros(m, np.float32), np.zeros(n, np.float32)
        if m or n:
            assert [r.tolist() for r in compiled(x, y)] == [[i + (n > 1) for i in range(m)], -n]
        else:
            with pytest.raises(nnhal.InvalidArgumentError, match="both are empty"):
                compiled(x, y)
