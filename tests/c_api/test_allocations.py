"""Each allocation may fail, and a run with known shapes makes none."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.c_api.binding import SAMPLE
from tests.c_api.networks import counter, in_python, layers, mixed, save
from tests.c_api.test_certificates import certify
from tests.c_api.toolchain import compile_program
from tests.hal.graphs import assert_close, model_of, normal
from tests.hal.test_program import network as each_step

HERE = Path(__file__).parent
WRAPPED = "malloc calloc aligned_alloc realloc free mmap munmap pthread_create clock_gettime"


def pattern(shape):
    """The program's input."""
    return ((np.arange(np.prod(shape)) * 7 % 11 - 4) / 4).astype("f").reshape(shape)


def large():
    """`cpu` maps memory for its weights, and starts its threads."""
    return model_of(lambda b, x: b.linear(x, normal(4, 70_000) / 200), x=["n", 70_000])


def widening():
    def build(b, x):
        y = b.linear(x, normal(32, 3))
        (y,) = b.cond(
            b.less(b.reduce_max(x, axes=[0, 1]), 9.0), lambda: [b.concat(y, y, axis=1)], lambda: [y]
        )
        return b.sin(y)

    return model_of(build, x=["n", 3])


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    sources = [
        HERE / "programs/allocations.c",
        *(HERE.parent.parent / "drivers/nnhal_sample/native").rglob("*.c"),
    ]
    flags = ["-O1", *(f"-Wl,--wrap={name}" for name in WRAPPED.split())]
    return compile_program(sources, tmp_path_factory.mktemp("c") / "allocations", True, flags)


CASES = {
    "each step": (each_step, (3, 3), 0, {}),
    "large and prepared": (large, (3, 70_000), 0, {"prepared": True}),
    "auto": (layers, (1, 12, 12, 8), 1, {}),
    "heterogeneous": (mixed, (3, 16), 2, {"fallback": True, "precision": "relaxed"}),
}


@pytest.mark.parametrize(
    ("network", "shape", "mode", "options"),
    [
        pytest.param(*case, id=name, marks=[pytest.mark.slow] * (name == "heterogeneous"))
        for name, case in CASES.items()
    ],
)
def test_each_allocation_may_fail(program, tmp_path, network, shape, mode, options):
    devices = ["sample", "cpu"] if network is mixed else ["cpu"]
    compiled = save(network(), path := tmp_path / "m.nnhal", *devices, **options)
    expected = in_python(compiled, pattern(shape))[0].ravel()
    command = [program, "fail", path, str(mode), tmp_path / "caches"]
    lines = subprocess.check_output(command, text=True).split()
    assert len(lines) > 4 * 100 and np.ptp(expected) > 0
    # Tuning may choose other kernels, or `cpu` in the place of float16 on `sample`.
    for line in set(lines):
        assert_close([np.frombuffer(bytes.fromhex(line), "f")], [expected], [0, 1e-5, 5e-3][mode])


def test_no_failed_allocation_lets_a_device_run_what_its_certificate_lacks(program, tmp_path):
    network = model_of(lambda b, x: b.add(y := b.linear(x, normal(4, 16)), b.mul(y, y)), x=[3, 16])
    path, certificate = tmp_path / "m.nnhal", certify(tmp_path, "sample", "float16")
    on_sample = save(network, path, "sample", precision="relaxed", fallback=True)
    x = pattern((3, 16))
    expected = in_python(save(network, tmp_path / "cpu.nnhal"), x)[0].tobytes()
    assert in_python(on_sample, x)[0].tobytes() != expected
    command = [program, "fail", path, "0", tmp_path / "caches", certificate, SAMPLE]
    assert set(subprocess.check_output(command, text=True).split()) == {expected.hex()}


@pytest.mark.parametrize("network", [layers, counter, widening, each_step])
def test_a_run_with_known_shapes_allocates_nothing(program, tmp_path, network):
    save(network(), path := tmp_path / "m.nnhal")
    subprocess.run([program, "steady", path], check=True)
