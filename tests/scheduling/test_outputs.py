"""The caller's own output buffers, and tensors that come through DLPack."""

import array
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import assert_close, model_of, normal, on
from tests.scheduling.subjects import PATIENCE, numbered, total_model


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, source):
        self.__dlpack__, self.__dlpack_device__ = source.__dlpack__, source.__dlpack_device__


def zeros(*shape, dtype=np.float32):
    return np.zeros(shape, dtype)


@pytest.fixture(scope="module", params=["cpu", "reference"])
def pair(request):
    model = model_of(lambda b, x: (b.neg(x), b.abs(x)), x=["n", 3])
    return nnhal.compile(model, options=on(request.param))


def test_the_driver_gets_the_callers_own_memory(gate):
    inputs, buffer = numbered(3), zeros(2)
    gate.let()
    model = gate.compile()
    model.run(inputs, outputs={"y0": zeros(2)})
    gate.arrival()
    model.run({"x": Foreign(inputs["x"])}, outputs={"y0": buffer})
    _, (given,), (filled,) = gate.arrival()
    assert np.shares_memory(given, inputs["x"])
    assert np.shares_memory(filled, buffer)
    assert buffer.tolist() == [-3, -3]


@pytest.mark.parametrize("names", [["y0"], ["y1", "y0"], []])
def test_any_of_the_outputs_may_have_buffers(pair, names):
    x, buffers = normal(2, 3), {name: zeros(2, 3) for name in names}
    results = pair.run({"x": x}, outputs=buffers)
    assert_close(results.values(), [-x, abs(x)], 0)
    assert all(results[name] is buffer for name, buffer in buffers.items())


def test_other_libraries_tensors_go_in_and_out(pair):
    x, first, second = normal(2, 3), zeros(2, 3), array.array("f", [0] * 6)
    buffers = {"y0": Foreign(first), "y1": memoryview(second).cast("B").cast("f", (2, 3))}
    pair.run({"x": Foreign(x.T.copy().T)}, outputs=buffers)
    assert_close([first, np.reshape(second, (2, 3))], [-x, abs(x)], 0)
    result = pair(x)[0]
    assert np.shares_memory(np.from_dlpack(result), result)


def test_a_torch_tensor_is_filled_in_place(pair):
    torch = pytest.importorskip("torch")
    x, buffer = normal(2, 3), torch.zeros(2, 3)
    pair.run({"x": x}, outputs={"y0": buffer})
    assert_close([buffer.numpy()], [-x], 0)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"'y0'.*gradient"):
        pair.run({"x": x}, outputs={"y0": buffer.requires_grad_()})


WRONG = {
    r"expected float32\[2, 3\], got float64\[2, 3\]": lambda x, y1: zeros(2, 3, dtype=float),
    r"got >f4": lambda x, y1: zeros(2, 3, dtype=">f4"),
    r"expected float32\[2, 3\], got float32\[3, 2\]": lambda x, y1: zeros(3, 2),
    r"got float32\[6\]": lambda x, y1: zeros(6),
    "contiguous": lambda x, y1: zeros(3, 2).T,
    "read-only": lambda x, y1: np.frombuffer(bytes(24), np.float32).reshape(2, 3),
    "aligned": lambda x, y1: np.frombuffer(bytearray(25), np.float32, offset=1).reshape(2, 3),
    "overlaps input 'x'": lambda x, y1: x.base[1:3],
    "overlaps output 'y0'": lambda x, y1: y1,
    "got a list": lambda x, y1: zeros(2, 3).tolist(),
    "got a NoneType": lambda x, y1: None,
}


@pytest.mark.parametrize("message", WRONG)
def test_a_wrong_buffer_is_refused_before_anything_is_written(pair, message):
    x, y1 = np.ones((4, 3), np.float32)[:2], zeros(2, 3)
    with pytest.raises(nnhal.InvalidArgumentError, match=f"output 'y.*{message}"):
        pair.run({"x": x}, outputs={"y0": WRONG[message](x, y1), "y1": y1})
    assert (x.base.min(), y1.max()) == (1, 0)
    assert_close(pair(x), [-x, x], 0)


def test_buffers_must_come_by_their_names(pair):
    with pytest.raises(nnhal.InvalidArgumentError, match="unknown output 'z'"):
        pair.run({"x": normal(2, 3)}, outputs={"y0": zeros(2, 3), "z": zeros(2, 3)})
    with pytest.raises(nnhal.InvalidArgumentError, match="must map"):
        pair.run({"x": normal(2, 3)}, outputs=[zeros(2, 3), zeros(2, 3)])


def test_neighbouring_buffers_do_not_overlap(pair):
    memory = normal(3, 2, 3)
    pair.run({"x": memory[1]}, outputs={"y0": memory[0], "y1": memory[2]})
    assert_close([memory[0], memory[2]], [-memory[1], abs(memory[1])], 0)


def test_an_overlap_is_found_among_many_buffers():
    model = model_of(lambda b, x: [b.add(x, float(i)) for i in range(300)], x=[2])
    compiled, memory = nnhal.compile(model, options=on("cpu")), zeros(600)
    starts = np.random.default_rng(0).permutation(300) * 2
    buffers = {f"y{i}": memory[start : start + 2] for i, start in enumerate(starts)}
    compiled.run(numbered(1), outputs=buffers)
    assert memory[starts].tolist() == list(range(1, 301))
    first = f"'y{list(starts).index(10)}'"
    buffers["y7"] = memory[11:13]
    with pytest.raises(nnhal.InvalidArgumentError, match=f"'y7'.* overlaps output {first}"):
        compiled.run(numbered(1), outputs=buffers)


def test_outputs_that_no_device_computes_are_copied():
    def network(b, x):
        y = b.exp(x)
        return x, b.constant(normal(4)), y, y, b.iota(count=x.shape[0])

    compiled, x = nnhal.compile(model_of(network, x=["n"]), options=on("cpu")), normal(4, seed=1)
    expected = compiled.run({"x": x})
    for names in (["y3"], ["y2"], list(expected)):
        buffers = {name: np.zeros_like(expected[name]) for name in names}
        results = compiled.submit({"x": x}, outputs=buffers).result(PATIENCE)
        assert_close([*results.values(), *buffers.values()], map(expected.get, [*results, *names]))
        assert not np.shares_memory(results["y2"], results["y3"])


def test_a_size_that_comes_from_data_is_checked_after_the_run():
    def network(b, x):
        return b.neg(b.gather_nd(x, b.non_zero(b.less(0, x), count=b.new_symbol())))

    compiled, x = nnhal.compile(model_of(network, x=[3]), options=on("cpu")), np.float32([1, 0, 2])
    assert compiled.run({"x": x}, outputs={"y0": zeros(2)})["y0"].tolist() == [-1, -2]
    with pytest.raises(nnhal.InvalidArgumentError, match=r"expected the shape \[2\]"):
        compiled.run({"x": x}, outputs={"y0": zeros(3)})


def test_the_state_does_not_live_in_the_callers_buffer():
    compiled, buffer = nnhal.compile(total_model(), options=on("cpu")), zeros(2)
    compiled.run(numbered(1), outputs={"y0": buffer})
    buffer[...] = 7
    assert compiled.run(numbered(2), outputs={"y0": buffer})["y0"][0] == 12


def test_brief_runs_of_several_threads_each_change_the_state_once():
    b = nnhal.Builder()
    total, x = b.state("total", b.constant(zeros(2))), b.input("x", np.float32, [2])
    b.update(total, b.add(total, x))
    b.output("y", b.neg(total))
    compiled = nnhal.compile(b.build(), options=on("cpu"))
    # A pickled array has a dtype object of its own.
    ones = pickle.loads(pickle.dumps(np.ones(2, np.float32)))
    for _ in range(200):
        compiled(ones)
    other = compiled.instance()
    assert other(ones).tolist() == [0, 0]
    with pytest.raises(nnhal.InvalidArgumentError):
        other.run({"x": ones, 0: ones})
    with ThreadPoolExecutor(4) as pool:
        seen = list(pool.map(lambda _: -compiled.run({"x": ones})["y"][0], range(2000)))
    assert sorted(seen) == list(range(200, 2200))
    assert other(ones).tolist() == [-1, -1]
