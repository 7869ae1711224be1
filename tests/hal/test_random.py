import pickle

import numpy as np
import pytest

import nnhal
from nnhal.cli.main import main
from tests.distributions import assert_alike


def built(function):
    b = nnhal.Builder()
    for place, y in enumerate(function(b, b.input("count", "int64", []))):
        b.output(f"y{place}", y)
    return b.build()


def started(model, device="cpu", **options):
    return nnhal.compile(model, options=nnhal.Options(devices=[device], fallback=False, **options))


NOISE = built(lambda b, count: [b.random().uniform(b.dims(count, min=0))])


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize(
    ("key", "counter", "words"),
    [
        ("0 0", "0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 2, "ffffffff " * 4, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "a4093822 299f31d0",
            "243f6a88 85a308d3 13198a2e 03707344",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_known_answers_of_philox(device, key, counter, words):
    key, counter, words = (
        np.array([int(word, 16) for word in text.split()], np.uint32)
        for text in (key, counter, words)
    )
    b = nnhal.Builder()
    b.output("y", b.random_bits(b.input("key", "uint32", [2]), counter, count=4))
    np.testing.assert_array_equal(started(b.build(), device)(key), words)


def test_runs_differ_and_a_reset_repeats_them():
    model = started(NOISE)
    first, second = model(20_000), model(20_000)
    assert_alike(first - second, np.subtract(*np.random.default_rng(0).random((2, 20_000), "f")))
    model.reset_state()
    np.testing.assert_array_equal([model(20_000), model(20_000)], [first, second])


def test_a_seed_gives_the_same_numbers_on_each_device_and_from_a_file(tmp_path):
    started(NOISE).save(tmp_path / "noise.nnhal")
    seeded = started(NOISE, seed=2**40 + 7)
    others = [started(NOISE, "reference", seed=2**40 + 7), seeded.instance()]
    others.append(started(tmp_path / "noise.nnhal", seed=2**40 + 7))
    series = [seeded(9), seeded(9)]
    for other in others:
        np.testing.assert_array_equal([other(9), other(9)], series)
    assert (started(NOISE, seed=7)(9) != series[0]).all()


def test_without_a_seed_each_instance_has_its_own_and_a_copy_goes_on():
    model = started(NOISE)
    first = model(9)
    assert all((other(9) != first).any() for other in (model.instance(), started(NOISE)))
    copy, unpickled = model.instance(copy_state=True), pickle.loads(pickle.dumps(model))
    second = model(9)
    model.close()
    np.testing.assert_array_equal([copy(9), unpickled(9)], [second, second])
    copy.reset_state()
    np.testing.assert_array_equal(copy(9), first)


def test_a_draw_with_its_own_seed_keeps_it():
    model = built(lambda b, count: [b.random(seed).normal([5]) for seed in (1, 1, None)])
    one, other = started(model, seed=3), started(model, seed=4)
    first, second = one(0), other(0)
    np.testing.assert_array_equal(first[:2], second[:2])
    assert len(np.unique([*first, second[2], *one(0)])) == 35


def test_the_count_of_runs_carries():
    model = started(NOISE)
    model.set_state({"nnhal.random": np.array([1, 2, 2**32 - 1, 5], np.uint32)})
    model(1)
    assert model.state["nnhal.random"].tolist() == [1, 2, 0, 6]


def test_each_round_of_nested_loops_and_branches_draws_anew():
    def loops(b, count):
        def drawn(values):
            return [b.concat(values, b.random().words(2), axis=0)]

        def repeated(body, values):
            start = [b.constant(0, "int64"), values]
            step = lambda i, values: [b.add(i, 1), *body(i, values)]  # noqa: E731
            return b.while_loop(lambda i, _: b.less(i, count), step, start)[1:]

        def inner(i, values):
            return b.cond(b.equal(i, 1), lambda: drawn(values), lambda: drawn(*drawn(values)))

        return repeated(lambda _, values: repeated(inner, *drawn(values)), b.random().words(2))

    model = started(built(loops), seed=0)
    words = np.concatenate([model(3), model(3)])
    assert len(set(words.tolist())) == len(words) == 2 * 2 * (1 + 3 * (1 + 5))


def test_a_draw_that_nothing_needs_leaves_no_state():
    assert not started(built(lambda b, count: [b.random().normal([3]), b.neg(count)][1:])).state


@pytest.mark.parametrize("weights", [[1, -1, 2], [0, 0, 0], [1, np.nan, 1], [1, np.inf, 1]])
def test_impossible_probabilities_are_an_invalid_argument(weights):
    b = nnhal.Builder()
    b.output("y", b.random().categorical(b.input("weights", "float32", [1, "classes"]), 50))
    model = started(b.build())
    with pytest.raises(nnhal.InvalidArgumentError, match="probabilities"):
        model([weights])
    assert set(model([[0, 1, 0, 1, 0]])[0].tolist()) == {1, 3}
    assert not model([[3]]).any()


def test_the_command_line_has_a_seed_and_verifies_with_it(tmp_path):
    NOISE.save(path := tmp_path / "noise.nnhal")
    given = [str(path), "--input", "count=9", "--seed", "5", "--device", "cpu"]
    assert main(["run", *given, "--output", str(tmp_path / "y.npz")]) == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y0"], started(NOISE, seed=5)(9))
    assert main(["verify", *given]) == 0
