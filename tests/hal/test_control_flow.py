from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import nnhal
from tests.hal.graphs import assert_close, model_of, normal, on


@pytest.fixture
def compile_saved(tmp_path):
    """Compiles for cpu after a trip through a file."""

    def compile_(model):
        model.save(tmp_path / "model.nnhal")
        return nnhal.compile(tmp_path / "model.nnhal", options=on("cpu"))

    return compile_


def test_branches_may_differ_in_size_and_use_outer_values(compile_saved):
    def network(b, x):
        weights = b.transpose(normal(2, 3), perm=(1, 0))
        positive = b.less(0, b.reduce_sum(x, axes=[0, 1]))
        return b.neg(*b.cond(positive, lambda: [b.mat_mul(x, weights)], lambda: [x]))

    compiled = compile_saved(model_of(network, x=["n", 3]))
    x = abs(normal(4, 3))
    assert_close([compiled(x), compiled(-x)], [-x @ normal(2, 3).T, x])
    assert compiled.report.host == ["if_0"]
    assert "transpose_0" in compiled.report.folded


def test_branches_of_different_rank_are_refused():
    def network(b, x, flag):
        return b.cond(flag, lambda: [x], lambda: [b.unsqueeze(x, 0)])

    with pytest.raises(nnhal.UnsupportedError, match="ranks"):
        model_of(network, x=[2], flag=("bool", []))


@pytest.mark.parametrize("rounds", [0, 1, 5])
def test_a_loop_grows_a_tensor(compile_saved, rounds):
    def network(b, x, limit):
        def body(i, y):
            return b.add(i, 1), b.concat(y, b.mul(x, b.cast(i, dtype="float32")), axis=0)

        return b.while_loop(lambda i, y: b.less(i, limit), body, [b.constant(0), x])[1]

    compiled = compile_saved(model_of(network, x=[2], limit=("int64", [])))
    expected = np.concatenate([normal(2), *(normal(2) * i for i in range(rounds))])
    assert_close([compiled(normal(2), rounds)], [expected])


def test_sizes_may_come_from_data(compile_saved):
    def network(b, x, shape):
        kept = b.gather_nd(x, b.non_zero(b.less(0, x), count=b.new_symbol()))
        return b.exp(kept), b.reshape(b.neg(x), shape=b.dims(shape, min=0))

    compiled = compile_saved(model_of(network, x=[12], shape=("int64", [2])))
    for x, shape in ((normal(12), [3, 4]), (-abs(normal(12)), [12, 1])):
        assert_close(compiled(x, shape), [np.exp(x[x > 0]), -x.reshape(shape)])
    with pytest.raises(nnhal.InvalidArgumentError, match="cannot reshape"):
        compiled(normal(12), [5, 5])
    with pytest.raises(nnhal.InvalidArgumentError, match="at least 0"):
        compiled(normal(12), [-3, -4])


@pytest.fixture
def total(compile_saved):
    b = nnhal.Builder()
    x = b.input("x", "int64", [])
    state = b.state("total", b.constant(100))
    new = b.add(state, x)
    b.check(b.less(new, 10_000), message="the total is too large")
    b.update(state, new)
    b.output("total", new)
    return compile_saved(b.build())


def test_state_lasts_until_it_is_reset_and_belongs_to_one_instance(total):
    total(1)[...] = -5
    other = total.instance()
    assert (total(2), other(7)) == (103, 107)
    total.reset_state()
    assert (total(0), other(0)) == (100, 107)


def test_a_failed_run_leaves_the_state_alone(total):
    with pytest.raises(nnhal.InvalidArgumentError, match="too large"):
        total(20_000)
    assert total(1) == 101


def test_runs_on_one_state_are_serialised(total):
    with ThreadPoolExecutor(8) as pool:
        assert sorted(map(int, pool.map(total, [1] * 500))) == list(range(101, 601))
