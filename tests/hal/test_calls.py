import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnhal
from nnhal.adapter import Slot
from tests.hal.graphs import assert_close, model_of, normal, on

WEIGHTS = normal(96, 64)


@pytest.fixture(params=["cpu", "reference"])
def options(request):
    return on(request.param)


def dense(options):
    return nnhal.compile(model_of(lambda b, x: b.linear(x, WEIGHTS), x=["n", 64]), options=options)


def read_only(x):
    x.flags.writeable = False
    return x


LAYOUTS = {
    "transposed": lambda x: x.T.copy().T,
    "sliced": lambda x: x.repeat(2, 1)[:, ::2],
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
    "negative strides": lambda x: x[::-1, ::-1],
    "read-only": read_only,
    "unaligned": lambda x: np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
    "big-endian": lambda x: x.astype(">f4"),
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_memory_layout_gives_what_a_contiguous_copy_does(options, layout):
    compiled, x = dense(options), LAYOUTS[layout](normal(3, 64))
    assert_close([compiled(x)], [np.array(x, np.float32) @ WEIGHTS.T])


def test_names_keep_their_order(options):
    b = nnhal.Builder()
    xs = [b.input(f"x{i}", "int32", []) for i in range(11)]
    for name, index in zip("zam", (10, 2, 1), strict=True):
        b.output(name, b.neg(xs[index]))
    compiled = nnhal.compile(b.build(), options=options)
    assert compiled(*range(10), x10=10) == (-10, -2, -1)
    outputs = compiled.run({f"x{i}": np.int32(i) for i in reversed(range(11))})
    assert list(outputs.items()) == [("z", -10), ("a", -2), ("m", -1)]


def test_outputs_share_memory_with_nothing(options):
    def network(b, x):
        y = b.exp(x)
        return x, b.constant(normal(4)), y, y, b.reshape(x, shape=(2, 2)), b.iota(count=x.shape[0])

    compiled = nnhal.compile(model_of(network, x=["n"]), options=options)
    x = normal(4)
    first = compiled(x)
    kept = [array.copy() for array in first]
    second = compiled(x)
    arrays = [x, *first, *second]
    assert not any(np.shares_memory(a, b) for i, a in enumerate(arrays) for b in arrays[:i])
    for array in first + second:
        array[...] = 7
    assert_close(compiled(x), kept, 0)


def test_a_later_call_leaves_earlier_results_alone(options):
    compiled, inputs = dense(options), [normal(2, 64, seed=seed) for seed in range(20)]
    assert_close([compiled(x) for x in inputs], [x @ WEIGHTS.T for x in inputs])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "missing input 'ids'"),
        ({"ids": [0, 1], "mask": [1]}, "unknown input 'mask'"),
        ({"ids": [[0, 1]]}, r"'ids': expected int64\[2\], got the shape \[1, 2\]"),
        ({"ids": [0, 1, 2]}, r"'ids': expected int64\[2\], got the shape \[3\]"),
        ({"ids": normal(2)}, r"'ids': expected int64\[2\], got float32\[2\]"),
        ({"ids": [0.5, 1]}, "got float64"),
        ({"ids": None}, "got a NoneType"),
        ({"ids": [[0], []]}, "'ids': expected"),
        ({"ids": [0, 96]}, r"gather_0 \(embedding\).*96"),
        ({"ids": np.int64([0, 96])}, r"gather_0 \(embedding\).*96"),
        ({"ids": np.int64([[0, 1]])}, r"got the shape \[1, 2\]"),
        ({"other": np.int64([0, 1])}, "missing input 'ids'; unknown input 'other'"),
        ([[0, 1]], "expected a mapping"),
    ],
)
def test_wrong_input_is_named_and_the_next_call_works(options, inputs, message):
    def embedding(b, ids):
        with b.source("embedding"):
            return b.gather(WEIGHTS, ids, axis=0)

    compiled = nnhal.compile(model_of(embedding, ids=("int64", [2])), options=options)
    for _ in range(10):
        with pytest.raises(nnhal.InvalidArgumentError, match=message):
            compiled.run(inputs)
        np.testing.assert_array_equal(compiled([5, 95]), WEIGHTS[[5, 95]])


def test_a_structure_arranges_the_outputs(options):
    b = nnhal.Builder()
    b.output("y", b.neg(b.input("x", "int8", [])))
    compiled = nnhal.compile(b.build({"b": [Slot(0), None], 3: (1.5, "text")}), options=options)
    assert compiled(x=4) == {"b": [-4, None], 3: (1.5, "text")}


def test_a_closed_model_refuses_calls_and_keeps_its_report(options):
    with dense(options) as compiled:
        other = compiled.instance()
    with pytest.raises(nnhal.InvalidArgumentError, match="closed"):
        compiled(normal(1, 64))
    assert compiled.report.partitions[0].device == options.devices[0]
    assert_close([other(normal(1, 64))], [normal(1, 64) @ WEIGHTS.T])


def test_eight_threads_share_one_model_while_shapes_come_and_go(options):
    compiled = dense(options)
    inputs = [normal(1 + i % 50, 64, seed=i) for i in range(400)]
    with ThreadPoolExecutor(8) as pool:
        assert_close(pool.map(compiled, inputs), [x @ WEIGHTS.T for x in inputs])


FORK = """
import os, numpy as np, nnhal
b = nnhal.Builder()
w = np.random.default_rng(0).standard_normal((512, 512), "float32")
b.output("y", b.linear(b.input("x", "float32", w.shape), w))
compiled = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], fallback=False))
first = compiled(w)
child = os.fork()
assert np.array_equal(compiled(w), first) and first.std() > 1
compiled.close()
if child:
    assert os.waitpid(child, 0)[1] == 0
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_both_sides_of_a_fork_keep_running():
    assert subprocess.run([sys.executable, "-c", FORK], timeout=120).returncode == 0
