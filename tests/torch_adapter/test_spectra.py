import numpy as np
import pytest
import torch
from torch import fft

import nnhal
from benchmarks.audio import LogMel
from tests.torch_adapter.checking import CPU, Function, assert_same, check, compiled, types


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


def complex_normal(*shape):
    return normal(*shape, dtype=torch.complex64)


def test_transforms_of_every_kind():
    def transforms(x, z):
        return [
            fft.rfft(x),
            fft.rfft(x, 67, dim=1, norm="ortho"),
            fft.fft(x, 5, norm="forward"),
            fft.ifft(z, dim=0),
            fft.irfft(z),
            fft.irfft(z, 9, norm="forward"),
            fft.irfft2(fft.rfft2(x, norm="ortho") * 2j, x.shape[1:], norm="ortho"),
            fft.fftshift(fft.fftn(z)),
            fft.hfft(z),
            fft.ihfft(x),
            fft.fftfreq(7, 0.5) + fft.rfftfreq(12),
        ]

    check(transforms, normal(2, 6, 15), complex_normal(3, 4, 7), options=CPU)


@pytest.mark.slow
def test_a_transform_of_a_dynamic_length():
    def smoothed(x):
        return fft.irfft(fft.rfft(x, norm="ortho").conj(), x.shape[-1])

    others = [(normal(2, n),) for n in (7, 101, 20011)]
    dynamic = (({1: torch.export.Dim.AUTO},),)
    model = check(smoothed, normal(2, 16), dynamic=dynamic, also=others, options=CPU)
    assert {"RealFft", "InverseRealFft"} <= set(types(model))


@pytest.mark.parametrize(
    "how",
    [
        {"n_fft": 32},
        {"n_fft": 30, "hop_length": 7, "win_length": 21, "normalized": True},
        {"n_fft": 34, "hop_length": 1, "onesided": False},
    ],
)
def test_stft_and_back(how):
    def both(x):
        window = torch.hamming_window(how.get("win_length", how["n_fft"]))
        z = torch.stft(x, window=window, return_complex=True, **how)
        plain = torch.stft(x[0], window=window, return_complex=True, center=False, **how)
        back = [torch.istft(z * z.abs(), window=window, length=n, **how) for n in (None, 190)]
        return z, plain, back

    check(both, normal(2, 200), options=CPU)


def test_windows():
    def windows(x):
        kinds = ("hann", "hamming", "blackman", "bartlett", "kaiser")
        made = [getattr(torch, f"{kind}_window") for kind in kinds]
        return [x[:n] * f(n, periodic) for f in made for n, periodic in ((8, True), (7, False))]

    check(windows, normal(8))


def test_a_mel_front_end_takes_any_length():
    dynamic = ({1: torch.export.Dim.AUTO},)
    others = [(normal(1, 1601),), (normal(1, 4000),)]
    check(LogMel(400, 160, 40), normal(1, 2000), dynamic=dynamic, also=others, options=CPU)


@pytest.mark.slow
def test_a_vocoders_head_takes_any_length():
    def head(x):
        magnitude, phase = x.chunk(2, dim=1)
        z = magnitude.exp() * (phase.cos() + 1j * phase.sin())
        return torch.istft(z, 16, 4, window=torch.hann_window(16))

    dynamic = (({2: torch.export.Dim.AUTO},),)
    check(head, normal(1, 18, 9), dynamic=dynamic, also=[(normal(1, 18, 30),)], options=CPU)


class Rotary(torch.nn.Module):
    def __init__(self):
        super().__init__()
        angles = torch.outer(torch.arange(9.0), 0.5 ** torch.arange(4))
        self.register_buffer("turns", torch.polar(torch.ones_like(angles), angles))

    def forward(self, x):
        z = torch.view_as_complex(x.float().reshape(*x.shape[:-1], -1, 2))
        turned = z * self.turns[: x.shape[1]].view(1, -1, 1, 4)
        return torch.view_as_real(turned).flatten(3).type_as(x)


def test_rotary_embeddings():
    dynamic = ({1: torch.export.Dim("length", max=8)},)
    check(Rotary(), normal(2, 5, 3, 8), dynamic=dynamic, also=[(normal(2, 7, 3, 8),)], options=CPU)
    x = normal(2, 5, 3, 8)
    assert_same(torch.compile(Rotary(), backend="nnhal", fullgraph=True)(x), Rotary()(x))


def test_arithmetic():
    def arithmetic(x, z, w):
        mask = torch.zeros(3, 4, dtype=torch.complex64)
        mask[1:] = w[:2]
        mask.real.mul_(x)
        mask *= z
        return [
            (z * w - x) / w + (2 - 1j) / z,
            (z * 1e30).abs(),
            z.angle() + z.imag,
            z.exp() + z.log() + z.sqrt() + z.sin() * z.cos() + z.sgn(),
            z**2 + z**0.3 + z**w,
            z @ w.mH,
            torch.einsum("ij,kj->ik", z, w),
            torch.where(x > 0, z, x).sum(0) + torch.cat([z, x]).mean(),
            torch.complex(x, x[0]).to(torch.complex128),
            torch.nn.functional.pad(z, (1, 2))[[2, 0]],
            torch.linalg.vector_norm(z, dim=1),
            z == z[0],
            mask,
        ]

    check(arithmetic, normal(3, 4), complex_normal(3, 4), complex_normal(4, 3).T, options=CPU)


def test_a_write_that_a_view_would_pass_on_is_right_or_refused():
    def through_parts(x):
        y = x.clone()
        torch.view_as_complex(y).mul_(2j)
        return y, torch.view_as_real(fft.fft(x)).add_(1)

    def through_a_copy(x):
        z = fft.fft(x)
        torch.view_as_real(z).add_(1)
        return z

    check(through_parts, normal(3, 2))
    with pytest.raises(nnhal.UnsupportedError, match="view_as_real"):
        compiled(through_a_copy, normal(3, 2))


def test_a_file_takes_and_gives_complex_tensors_as_pairs(tmp_path):
    z = complex_normal(6)
    nnhal.convert(Function(fft.fft), (z,)).save(tmp_path / "fft.nnhal")
    pairs = nnhal.compile(tmp_path / "fft.nnhal")(torch.view_as_real(z).numpy())
    np.testing.assert_allclose(pairs, torch.view_as_real(fft.fft(z)), atol=1e-5)
