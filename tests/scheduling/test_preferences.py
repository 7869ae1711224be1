"""The preference and the priority reach every driver, from Python and from the command line."""

import argparse

import numpy as np
import pytest

import nnhal
from nnhal.cli import flags
from tests.hal.graphs import assert_close, model_of, normal, on
from tests.scheduling.subjects import PATIENCE
from tests.vendor_drivers.subjects import require

IGNORED = {("openvino", "low_power"), ("opencl", "low_power"), ("opencl", "throughput")}


@pytest.mark.parametrize("preference", ["throughput", "low_power"])
@pytest.mark.parametrize("driver", ["cpu", "onnxruntime", "openvino", "opencl"])
def test_a_driver_follows_the_preference_or_is_reported(driver, preference):
    device = driver if driver == "cpu" else require(driver)
    model = model_of(lambda b, x: b.tanh(x), x=[64])
    compiled = nnhal.compile(model, options=on(device, preference=preference))
    inputs = [normal(64, seed=seed) for seed in range(8)]
    futures = [compiled.submit({"x": x}, deadline=PATIENCE) for x in inputs]
    assert_close([future.result()["y0"] for future in futures], np.tanh(inputs))
    ignored = list(compiled.report.ignored_options.values())
    assert ignored == [["preference"]] * ((driver, preference) in IGNORED)


def test_the_flags_set_both():
    parser = argparse.ArgumentParser()
    flags.add_options(parser, fallback=True)
    options = flags.read_options(parser.parse_args(["--priority=HIGH", "--preference=low_power"]))
    assert options == nnhal.Options(priority=nnhal.Priority.HIGH, preference="LOW_POWER")
