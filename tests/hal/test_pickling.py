import copy
import multiprocessing
import pickle
import re
import subprocess
import sys
import threading
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from tests.custom.definitions import blended
from tests.hal.graphs import as_built, assert_close, model_of, networks, normal, on

Pair = namedtuple("Pair", "low high")


def copied(thing, protocol=pickle.HIGHEST_PROTOCOL):
    return pickle.loads(pickle.dumps(thing, protocol))


def counter():
    b = nnhal.Builder()
    total = b.state("total", b.constant(100))
    b.update(total, after := b.add(total, b.input("x", "int64", [])))
    b.output("after", after)
    return b.build()


@given(networks(), st.integers(2, 5))
def test_a_copy_of_a_model_computes_the_same(model, protocol):

    other, inputs = copied(model, protocol), [normal(*tensor.shape) for tensor in model.inputs]
    assert (other.inputs, other.outputs, other.ops) == (model.inputs, model.outputs, model.ops)
    assert_close(as_built(other, *inputs), as_built(model, *inputs), 0)


def test_a_pickle_needs_no_file_keeps_shipped_partitions_and_is_checked(tmp_path):
    weights, x = normal(300, 200), normal(2, 200)
    model = model_of(lambda b, x: b.linear(x, weights), x=[2, 200])
    nnhal.compile(model, options=on("cpu")).save(path := tmp_path / "model.nnhal")
    buffers = []
    data = pickle.dumps(nnhal.load(path), 5, buffer_callback=buffers.append)
    buffers = [bytearray(buffer.raw()) for buffer in buffers]
    path.unlink()
    compiled = nnhal.compile(pickle.loads(data, buffers=buffers), options=on("cpu"))
    assert len(data) < 5000 and compiled.report.cache == "hit"
    assert_close([compiled(x)], [x @ weights.T])
    buffers[0][0] ^= 1
    with pytest.raises(nnhal.InvalidModelError, match="checksum"):
        pickle.loads(data, buffers=buffers)


def test_a_compiled_model_keeps_its_options_and_goes_on_from_its_state():
    compiled = nnhal.compile(counter(), options=on("reference"))
    compiled(1)
    other, deep = copied(compiled), copy.deepcopy(compiled)
    assert (other(10), deep(20), compiled(2)) == (111, 121, 103)
    other.reset_state()
    assert other(0) == 100 and other.report.partitions[0].device == "reference"
    compiled.close()
    with pytest.raises(nnhal.InvalidArgumentError, match="closed"):
        pickle.dumps(compiled)


def test_a_compiled_model_runs_in_a_process_that_lacks_its_custom_operator():
    compiled, x = nnhal.compile(blended(), options=on("cpu")), normal(4, 3)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        found = pool.submit(compiled.run, {"x": x}).result()
    assert_close([found["mixed"]], [np.minimum(x / 2, 3) + 1])


class Swapped:
    def flatten(self, args, kwargs):
        return [kwargs["value"]]

    def unflatten(self, outputs):
        return Pair(*outputs)


def test_a_copy_is_called_like_the_source_unless_that_cannot_travel():
    b, caller = nnhal.Builder(), Swapped()
    x = b.input("x", "int64", [])
    b.output("low", b.sub(x, 1))
    b.output("high", b.add(x, 1))
    compiled = nnhal.compile(b.build(caller=caller))
    assert copied(compiled)(value=5).high == 6
    caller.lock = threading.Lock()
    with pytest.warns(UserWarning, match="called like a model from a file"):
        assert copied(compiled)(5) == (4, 6)


@pytest.mark.slow
def test_the_ray_example_predicts_in_other_processes():
    example = Path(__file__).parents[2] / "examples" / "ray_batch.py"
    for _ in range(2):
        run = subprocess.run([sys.executable, example], capture_output=True, text=True, timeout=500)
        # Ray gives itself a fixed 30 s to start, which a busy machine can miss.
        if "timed out during startup" not in run.stderr:
            break
    found = re.search(r"1000 rows on cpu in [12] actors, error (\S+)", run.stdout)
    assert found and float(found[1]) < 1e-4, run.stdout + run.stderr
