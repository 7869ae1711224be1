"""Memory over many shapes and many models, and models of great size."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

import nnhal
from tests.hal.graphs import assert_close, model_of, normal, on
from tests.isolation.watching import workers

slow = pytest.mark.slow
WEIGHTS = normal(128, 32) / 6
SAMPLES = 25


def network():
    return model_of(lambda b, x: b.softmax(b.linear(x, WEIGHTS), axis=-1), x=["length", 32])


def check(compiled, x):
    powers = np.exp(x[-1].astype(float) @ WEIGHTS.T)
    assert_close([compiled(x)[-1]], [np.float32(powers / powers.sum())])


def usage():
    processes = [psutil.Process(), *workers()]
    figures = [(p.memory_info().rss / 1e6, p.num_fds(), p.num_threads()) for p in processes]
    return np.sum(figures, axis=0)


def lengths(device, isolation, count):
    """The longest come first, so that what the others add is a leak."""
    with nnhal.compile(network(), options=on(device, isolation=isolation)) as compiled:
        x = normal(count, 32)
        for length in range(count, 0, -1):
            check(compiled, x[:length])
            if length % (count // SAMPLES) == 0:
                yield usage()


def cycles(device, isolation, count):
    for cycle in range(count):
        with nnhal.compile(network(), options=on(device, isolation=isolation)) as compiled:
            check(compiled, normal(1, 32))
        if cycle % (count // SAMPLES) == 0:
            yield usage()


def growth(name, *arguments):
    """Megabytes, files and threads, from the second fifth to the last.

    In a process of its own, where no free memory of other tests can hide a leak.
    """
    code = f"import {__name__} as t, numpy as n; print(n.array([*t.{name}{arguments}]).tolist())"
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=Path(__file__).parents[2])
    fifths = np.array_split(np.array(json.loads(printed)), 5)
    return np.median(fifths[-1], axis=0) - np.median(fifths[1], axis=0)


@pytest.mark.parametrize(
    ("name", "device", "isolation", "count"),
    [
        ("lengths", "cpu", "none", 1000),
        ("cycles", "cpu", "none", 1000),
        pytest.param("lengths", "cpu", "process", 1000, marks=slow),
        pytest.param("cycles", "cpu", "process", 50, marks=slow),
        *(
            pytest.param(name, device, "none", 1000, marks=slow)
            for name in ("lengths", "cycles")
            for device in ("reference", "onnxruntime", "openvino")
        ),
    ],
)
def test_memory_levels_off(name, device, isolation, count):
    megabytes, files, threads = growth(name, device, isolation, count)
    assert megabytes < 3 and files < 1 and threads < 2


def test_tied_embeddings_are_stored_and_pickled_once(tmp_path):
    table, words = normal(2000, 64), np.array([5, 1999, 0])

    def build(b, words):
        return b.linear(b.gather(table, words, axis=0), table.copy())

    model_of(build, words=("int64", ["n"])).save(path := tmp_path / "tied.nnhal")
    data = pickle.dumps(nnhal.load(path))
    assert max(path.stat().st_size, len(data)) < 1.05 * table.nbytes
    compiled = nnhal.compile(pickle.loads(data), options=on("cpu"))
    assert_close([compiled(words)], [table[words] @ table.T])


@slow
@pytest.mark.parametrize("isolation", ["none", "process"])
def test_one_tied_tensor_of_over_4_gb_is_saved_once_loaded_and_run(tmp_path, isolation):
    rows, width = 1_080_000, 1000
    if psutil.virtual_memory().available < 3.2 * rows * width * 4:
        pytest.skip("there is too little free memory")
    factors, base, words = np.linspace(1, 2, rows, dtype="f"), normal(width), [0, rows - 1]
    b = nnhal.Builder()
    table = b.constant(np.multiply.outer(factors, base))
    b.output("y", b.linear(b.gather(table, b.input("words", "int64", [2]), axis=0), table))
    b.build().save(path := tmp_path / "large.nnhal")
    del b, table
    try:
        assert 1 << 32 < path.stat().st_size < 1.01 * rows * width * 4
        options = on("cpu", isolation=isolation, isolation_timeout=600)
        with nnhal.compile(nnhal.load(path), options=options) as compiled:
            assert_close([compiled(words)], [np.outer(factors[words], factors) * (base @ base)])
    finally:
        path.unlink()
