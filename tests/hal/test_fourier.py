import numpy as np
import pytest

import nnhal


def transforms(dtype, length):
    b = nnhal.Builder()
    x = b.input("x", dtype, ["rows", length])
    half = b.real_fft(x)
    whole = b.fft(x, b.abs(x), inverse=True)
    for place, y in enumerate([*half, *whole, b.inverse_real_fft(*half, length=x.shape[1])]):
        b.output(f"y{place}", y)
    return nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], fallback=False))


def check(model, dtype, rows, length, tolerance):
    x = np.random.default_rng(length).standard_normal((rows, length)).astype(dtype)
    half, whole = np.fft.rfft(x.astype(float)), np.fft.ifft(x.astype(float) + 1j * np.abs(x))
    found = model(x)
    ours = found[0] + 1j * found[1], found[2] + 1j * found[3], found[4]
    for y, wanted in zip(ours, (half, whole, x), strict=True):
        assert np.abs(y - wanted).max() <= tolerance * np.abs(wanted).max(), (rows, length)


@pytest.mark.parametrize("isa", ["scalar", "avx2", "avx512"])
def test_every_length_and_count_of_rows(isa, monkeypatch):
    monkeypatch.setenv("NNHAL_CPU_ISA", isa)
    model = transforms("float32", "length")
    for length in (*range(1, 140), 400, 1024, 59 * 61, 48_000, 65_537):
        check(model, np.float32, 1 + length * 7 % 19 if length < 5000 else 2, length, 2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("length", [67, 400, "length"])
def test_float64_is_decomposed_for_any_length(length):
    model = transforms("float64", length)
    for size in (1, 2, 67, 5003) if length == "length" else [length]:
        check(model, np.float64, 3, size, 1e-13)


def test_a_row_keeps_its_nan_to_itself():
    x = np.ones((9, 134), np.float32)
    x[4, 7] = np.nan
    for y in transforms("float32", 134)(x):
        assert np.isnan(y).any(1).tolist() == [row == 4 for row in range(9)]


@pytest.mark.parametrize("length", [10, 24, 400])
def test_the_middle_term_of_real_numbers_is_real(length):
    x = np.random.default_rng(0).standard_normal((3, length), np.float32)
    b = nnhal.Builder()
    b.output("y", b.fft(b.input("x", "float32", x.shape), np.zeros_like(x))[1])
    y = nnhal.compile(b.build(), options=nnhal.Options(devices=["cpu"], fallback=False))(x)
    assert y[:, 1].all() and not y[:, :: length // 2].any()


def test_no_points_is_an_invalid_argument():
    with pytest.raises(nnhal.InvalidArgumentError, match="at least one point"):
        transforms("float32", "length")(np.ones((2, 0), np.float32))
