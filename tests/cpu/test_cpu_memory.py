import re
from pathlib import Path

import numpy as np

import nnhal

ON_CPU = nnhal.Options(devices=["cpu"], fallback=False)


def resident_bytes(folder):
    maps = Path("/proc/self/smaps").read_text()
    sizes = re.findall(rf"{re.escape(str(folder))}/.*\n(?:.*\n)*?Rss: *(\d+) kB", maps)
    assert sizes
    return 1024 * sum(map(int, sizes))


def layers(weights):
    b = nnhal.Builder()
    x = b.input("x", "float32", ("rows", 1024))
    for matrix in weights:
        x = b.tanh(b.linear(x, b.constant(matrix)))
    b.output("y", x)
    return b.build()


def check(compiled, weights, rows):
    x = expected = np.random.default_rng(rows).standard_normal((rows, 1024), np.float32)
    for matrix in weights:
        expected = np.tanh(expected.astype(np.float64) @ matrix.T)
    np.testing.assert_allclose(compiled.run({"x": x})["y"], expected, atol=1e-5)
    assert np.ptp(expected) > 0
    assert {partition.device for partition in compiled.report.partitions} == {"cpu"}


def test_a_files_weights_leave_memory_once_they_are_packed(tmp_path, monkeypatch):
    # The private copy of the file goes there.
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    weights = np.random.default_rng(0).standard_normal((4, 1024, 1024), np.float32) / 32
    layers(weights).save(path := tmp_path / "layers.nnhal")
    model = nnhal.load(path)
    for rows in (3, 40):
        with nnhal.compile(model, options=ON_CPU) as compiled:
            check(compiled, weights, rows)
            assert resident_bytes(tmp_path) < weights.nbytes / 2


def test_weights_in_the_callers_own_mapping_keep_their_changes(tmp_path):
    np.zeros((1024, 1024), np.float32).tofile(tmp_path / "zeros")
    matrix = np.memmap(tmp_path / "zeros", np.float32, "c", shape=(1024, 1024))
    matrix[:] = expected = np.random.default_rng(0).standard_normal(matrix.shape, np.float32) / 32
    b = nnhal.Builder()
    y = b.linear(b.input("x", "float32", ("rows", 1024)), b.constant(matrix, copy=False))
    b.output("y", b.tanh(y))
    check(nnhal.compile(b.build(), options=ON_CPU), [expected], 3)
    np.testing.assert_array_equal(matrix, expected)
