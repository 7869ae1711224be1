"""A program's constraints refuse the very sizes that shape inference would."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import nnhal
from nnhal.compiler.compiled_model import program_of
from nnhal.driver import Traits
from nnhal.graph.dims import static
from nnhal.graph.size_check import SizeCheck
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
    "gather": lambda b, s, x, y, z, m: b.gather_elements(x, b.cast(y, dtype="int64"), axis=2),
    "scatter": lambda b, s, x, y, z, m: b.scatter_elements(x, b.cast(y, dtype="int64"), z, axis=0),
    "slice": lambda b, s, x, y, z, m: b.slice(
        x, starts=[0, 0, B, 0], steps=[1, 1, -1, 1], shape=y.shape
    ),
    "pad": lambda b, s, x, y, z, m: b.pad(x, before=[0, 0, B, A - 1], after=[0] * 4, mode="edge"),
    "top_k": lambda b, s, x, y, z, m: b.top_k(x, axis=1, k=B),
    "arg_max": lambda b, s, x, y, z, m: b.arg_max(x, axis=2),
    "conv": lambda b, s, x, y, z, m: b.conv(x, b.concat(y, y, axis=0), strides=[2, 1]),
    "max_pool": lambda b, s, x, y, z, m: b.max_pool(x, window=[2, 1]),
    "resize": lambda b, s, x, y, z, m: b.resize(x, shape=[B, A - 1], mode="nearest"),
    "group_norm": lambda b, s, x, y, z, m: b.group_norm(
        x, *[b.reduce_sum(y, axes=(0, 1, 2))] * 2, groups=2, epsilon=0.1
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_a_call_is_refused_just_where_inference_fails(name, device):
    verdicts = set()
    # It would take any graph, so only the executor can refuse one.
    device(prepare=lambda *_: None, support=lambda _, __, ___, graph: [None] * len(graph.nodes))

    @settings(max_examples=15)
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
        compiled = nnhal.compile(model, options=on("picky"))
        program = program_of(compiled)
        graphs = map(program.graph, range(len(program.partitions)))
        inference = SizeCheck(node for graph in graphs for node in graph.nodes)
        for a, b in itertools.product((1, 2, 3, 2**6), (0, 1, 2)):
            sizes = {"a": a, "b": b}
            try:
                compiled.prepare([(a, b), *(static(shape, sizes) for shape in shapes)])
                refused = False
            except nnhal.InvalidArgumentError:
                refused = True
            assert refused == bool(inference.problem(sizes))
            verdicts.add(refused)

    compare()
    assert verdicts == {False, True}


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


@pytest.mark.parametrize(
    ("memory_per_shape", "megabytes", "kept"), [(False, 20, 32), (True, 20, 6), (True, 200, 2)]
)
def test_fewer_shapes_are_kept_where_each_has_memory_of_its_own(
    device, memory_per_shape, megabytes, kept
):
    alive = set()
    device(
        traits=lambda *args: Traits("chip", memory_per_shape=memory_per_shape),
        prepare=lambda self, context, graph: alive.add(graph) or graph,
        release_partition=lambda self, graph: alive.remove(graph),
    )
    b = nnhal.Builder()
    b.output("y", b.neg(b.input("x", "float32", ["n"])))
    compiled = nnhal.compile(b.build(), options=on("picky"))
    sizes = [(megabytes << 18) + i for i in range(40)]
    for size in sizes:
        compiled.prepare([[size]])
    assert sorted(graph.inputs[0].shape[0] for graph in alive) == sizes[-kept:]
