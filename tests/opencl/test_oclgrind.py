"""Small conformance cases of every operator in Oclgrind, with the work-groups of a GPU.

It simulates each work-item, and reports races, divergent barriers and accesses out of bounds.
"""

import ctypes
import os
import re
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest

from nnhal import ops
from nnhal.driver import OpenDevice, graph_of, unregister
from nnhal_conformance.cases.catalog import select
from nnhal_conformance.running.memory import Arena
from nnhal_conformance.running.trial import Trial
from tests.opencl.imitation import Imitation
from tests.vendor_drivers.subjects import agrees, encoder, model_of, residual_network

pytestmark = pytest.mark.slow

OCLGRIND = Path("/usr/lib/oclgrind/liboclgrind-rt.so")
TYPES = ("float32", "float16", "int32", "qint8")
MOST_ELEMENTS = 2500


def reports(capfd):
    """Its compiler counts warnings aloud, whatever the options."""
    return re.sub(r"\d+ warnings? generated\.\n", "", capfd.readouterr().err)


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    if not OCLGRIND.exists():
        pytest.skip("needs oclgrind")
    checks = {"OCLGRIND_DATA_RACES": "1", "OCLGRIND_UNIFORM_WRITES": "1", "OCLGRIND_CHECK_API": "1"}
    with patch.dict(os.environ, checks):
        # It is not on the library path under the name that it links by.
        ctypes.CDLL(str(OCLGRIND))
        yield Imitation(OCLGRIND, tmp_path_factory.mktemp("oclgrind"), "oclgrind").device
    unregister("oclgrind")


@pytest.mark.parametrize(("body", "report"), [("y[0] = i", "data race"), ("y[i] = 0", "Invalid w")])
def test_a_planted_fault_is_reported(simulated, tmp_path, capfd, body, report):
    (path := tmp_path / "faulty.cl").write_text(f"""
        kernel void compute(int count, global float *x, global int *x_shape, global float *y,
                            global int *y_shape) {{ int i = get_global_id(0); {body}; }}""")

    class Faulty(ops.Operator):
        kernels = (ops.Kernel("oclgrind", path, dtypes=["float32"]),)

        def infer(self, x):
            return x

        def reference(self, x):
            return x

    op, x = ops.custom(f"oclgrind{len(body)}{report[0]}")(Faulty)(), np.zeros(3, np.float32)
    model = model_of(lambda b, x: b.apply(op, x)[0], x=x)
    OpenDevice(simulated).context().prepare(graph_of(model)).run([x])
    assert report in reports(capfd)


def test_operators_are_clean(simulated, capfd):
    device, tried, ran = OpenDevice(simulated), Counter(), 0
    for spec in select(types=TYPES):
        if not spec.single or spec.mode or not 0 < spec.index < 40:
            continue
        main = spec.type == "float32"
        wanted = 1 + main * 2 * ops.OPERATORS[spec.subject].effort
        if tried[spec.group] >= wanted or spec.theme in ("large", "huge"):
            continue
        case, _ = spec.draw(0)
        if case.size[1] > MOST_ELEMENTS:
            continue
        tried[spec.group] += 1
        if not any(device.support(case.graph)):
            with Arena(False, device.host_buffers) as arena:
                Trial(device, device.traits().deviations, case, arena).run()
            assert reports(capfd) == "", spec
            ran += 1
    print(ran, "cases")
    assert ran > 400


@pytest.mark.parametrize("subject", [residual_network, encoder])
def test_networks_are_clean(simulated, capfd, subject):
    agrees(simulated, *subject())
    assert reports(capfd) == ""
