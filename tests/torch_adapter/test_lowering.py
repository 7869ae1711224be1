import math

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import nnhal
from tests.torch_adapter.checking import assert_same, check, compiled, examples, types

NAN, INF = math.nan, math.inf


def each(*functions):
    """One module that gives the results of all: exporting costs more than running."""
    return lambda *inputs: [function(*inputs) for function in functions]


@pytest.mark.parametrize("size", [(6, 6), (7, 7), (7, 5)])
def test_windows_have_the_geometry_of_the_source(size):
    weight, spread = torch.randn(3, 4, 2, 4), torch.randn(4, 3, 3, 2)
    layers = each(
        nn.AvgPool2d(3, 2, 1, ceil_mode=True),
        nn.AvgPool2d(3, 2, 1, ceil_mode=True, count_include_pad=False),
        nn.AvgPool2d(2, 2, 1, ceil_mode=True, divisor_override=3),
        nn.MaxPool2d(3, 2, 1, ceil_mode=True, return_indices=True),
        nn.MaxPool2d(2, 1, 1, dilation=2),
        nn.AdaptiveAvgPool2d(3),
        nn.AdaptiveMaxPool2d((3, 4), return_indices=True),
        lambda x: F.conv2d(x, weight, padding="same"),
        lambda x: F.conv_transpose2d(x, spread, None, 2, 1, 1, groups=2, dilation=2),
        lambda x: F.max_pool2d(F.pad(-x.abs(), (1, 1, 1, 1)), 2),
    )
    check(layers, torch.randn(2, 4, *size))


@pytest.mark.parametrize(
    "mode",
    [{"mode": "nearest"}, {"mode": "nearest-exact"}]
    + [
        {"mode": mode, "align_corners": aligned, "antialias": antialias}
        for mode in ("bilinear", "bicubic")
        for aligned in (False, True)
        for antialias in (False, True)
    ],
    ids=str,
)
def test_resizing_matches(mode):
    scales = [{"scale_factor": scale} for scale in (1.5, 2, 0.6, 1.1, (1.1, 1.7))]
    targets = [*scales, {"size": 1}, {"size": (9, 4)}, {"size": (7, 11)}]
    check(lambda x: [F.interpolate(x, **t, **mode) for t in targets], torch.randn(1, 2, 7, 5))


def test_attributes_are_honoured():
    functions = each(
        lambda a, b: torch.add(a, b, alpha=2),
        lambda a, b: torch.addmm(a[0], a[0], b[0], beta=0.5, alpha=3),
        lambda a, b: torch.addmm(a[0] * NAN, a[0], b[0], beta=0),
        lambda a, b: F.gelu(a * 3, approximate="tanh"),
        lambda a, b: a.var(1, correction=0),
        lambda a, b: F.scaled_dot_product_attention(a, b, b, scale=2.0),
        lambda a, b: F.scaled_dot_product_attention(a[:, :2], b, b, is_causal=True),
        lambda a, b: F.pad(a, (2, 1), mode="reflect"),
        lambda a, b: F.pad(a, (2, -1), mode="circular"),
        lambda a, b: F.softplus(a, beta=2, threshold=1),
    )
    check(functions, torch.randn(2, 4, 4), torch.randn(2, 4, 4))


def test_an_unknown_attribute_is_refused(monkeypatch):
    from nnhal_torch.lowerings.registry import LOWERINGS

    monkeypatch.setitem(LOWERINGS, torch.ops.aten.gelu, lambda b, x: b.gelu(x))
    with pytest.raises(nnhal.UnsupportedError, match=r"unknown attributes.*approximate"):
        compiled(nn.GELU("tanh"), torch.randn(3))


def test_integer_arithmetic_matches():
    x, y = torch.tensor([-7, 7]), torch.tensor([2, -2])
    assert compiled(lambda x, y: x // y, x, y)(x, y).tolist() == [-4, -4]
    functions = each(
        torch.remainder,
        torch.fmod,
        torch.div,
        lambda x, y: torch.div(x, y, rounding_mode="trunc"),
        lambda x, y: x + (2**60 + 1),
        lambda x, y: x + 2**60 == 2**60 + 7,
        lambda x, y: x.to(torch.uint8) * 40 + 200,
        lambda x, y: (x > -9).sum(),
        lambda x, y: (x > 0) + (y < 0),
        lambda x, y: (x * 0.5).round(),
        lambda x, y: (x * 0.4).int(),
        lambda x, y: x < 6.5,
        lambda x, y: F.pad(x, (1, 0), value=-3),
    )
    check(functions, x, y)


DTYPES = st.sampled_from(
    [torch.bool, torch.uint8, torch.int8, torch.int32, torch.int64, torch.half, torch.float, float]
)


@examples(15)
@given(DTYPES, DTYPES, st.booleans(), st.sampled_from([True, 3, 2.5]))
def test_types_promote_as_in_pytorch(first, second, zero_rank, number):
    x = torch.tensor([0, 1, 5, 100]).to(first)
    y = (torch.tensor(3) if zero_rank else torch.tensor([2, 1, 7, 3])).to(second)
    binary = [torch.add, torch.mul, torch.div, torch.le, torch.eq]
    functions = each(
        *binary,
        *(lambda x, y, f=f: f(x, number) for f in binary),
        torch.maximum,
        lambda x, y: torch.where(x > 1, x, y),
        lambda x, y: torch.cat([x, y.reshape(-1)]),
        lambda x, y: (x.sum(), x.cumsum(0), x.sqrt()),
    )
    check(functions, x, y, tolerance=2e-3)


def test_odd_shapes_match():
    functions = each(
        lambda x, s: (s * 2, s.sum(0), s.softmax(-1), s.argmax(), s.squeeze(0)),
        lambda x, s: (x[:, :0].sum(1), torch.cat([x[:0], x]), x[:0].flatten(1)),
        lambda x, s: (x[-1, ..., -2], x[:, 1:99], x[:, 99:], x[:, torch.tensor([-1, 0])]),
        lambda x, s: x.permute(5, 0, 3, 1, 4, 2).mean((-1, 1)),
        lambda x, s: ((x > 0).int().argmax(1), (x > 0).float().sort(dim=1, stable=True)[1]),
    )
    check(functions, torch.randn(2, 3, 1, 2, 2, 3), torch.tensor(1.5))


def test_non_finite_values_match():
    x = torch.tensor([[[1e4, -1e4, NAN, 1.0], [1e4, -1e4, 0.0, -INF]]])
    mask = torch.tensor([[True, False], [False, False]])
    functions = each(
        lambda x: (x.relu(), x.amax(-1), F.max_pool1d(x, 2), x % 1, x * 0),
        lambda x: (F.gelu(x[..., :2]), x.tanh(), x.sigmoid(), x[..., :2].softmax(-1)),
        lambda x: F.scaled_dot_product_attention(*[x[..., :2] / 1e4] * 3, attn_mask=mask),
    )
    check(functions, x)
    twenty = torch.full([3], 20, dtype=torch.half)
    check(lambda x: (F.softplus(x), x.logsumexp(0)), twenty, tolerance=1e-3)


def test_layer_norm_survives_a_large_mean():
    x = torch.randn(2, 64) + 1e4
    actual = compiled(nn.LayerNorm(64), x)(x)
    assert (actual - F.layer_norm(x.double(), [64])).abs().max() < 1e-3


def test_composites_stay_whole():
    layer = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    found = set(types(check(layer, torch.randn(2, 3, 8))))
    assert {"Linear", "Attention", "LayerNorm", "Gelu"} <= found
    assert not {"MatMul", "Softmax", "Erf"} & found


INDICES = st.one_of(
    st.integers(-2, 1),
    st.builds(slice, st.integers(-4, 4), st.none() | st.integers(-4, 4), st.integers(1, 2)),
    st.sampled_from([[1, 0], [[0], [-1]], None]),
)


@examples(25)
@given(st.lists(INDICES, min_size=1, max_size=4))
def test_indexing_reads_and_writes_the_same_elements(parts):
    index = tuple(torch.tensor(part) if isinstance(part, list) else part for part in parts)

    def function(x):
        y = x.clone()
        y[index] = x[index] * 2 + 1
        return x[index], y

    check(function, torch.randn(2, 3, 4, 3))


def test_all_unsupported_operators_are_listed_with_their_sources():
    class Odd(nn.Module):
        def forward(self, x):
            return torch.linalg.svdvals(x).relu() + torch.special.bessel_j0(x) + x.igamma(x)

    with pytest.raises(nnhal.UnsupportedError) as caught:
        compiled(nn.Sequential(nn.Linear(2, 2), Odd()), torch.eye(2))
    lines = str(caught.value).splitlines()
    assert lines[0] == "cannot convert 3 operators:"
    for line, name in zip(lines[1:], ["svd", "bessel_j0", "igamma"], strict=False):
        assert name in line and "(1)" in line
    with pytest.raises(nnhal.UnsupportedError) as caught:
        compiled(nn.Sequential(*(Odd() for _ in range(5))), torch.eye(2))
    lines = str(caught.value).splitlines()
    assert lines[0] == "cannot convert 15 operators:" and len(lines) == 5
    assert all("5 times (0, 1, 2, ...)" in line for line in lines[1:4])


@pytest.mark.parametrize("layer", [nn.Dropout(), nn.BatchNorm1d(4), nn.RReLU()], ids=str)
def test_training_mode_is_refused_and_the_module_unchanged(layer):
    module = nn.Sequential(nn.Linear(4, 4), layer).train()
    before = {name: x.clone() for name, x in module.state_dict().items()}
    with pytest.raises(nnhal.UnsupportedError, match=r"call eval\(\)"):
        nnhal.convert(module, (torch.randn(3, 4),))
    assert module.training and layer.training
    assert_same(dict(module.state_dict()), before, 0)


def test_float8_is_refused_with_a_way_out():
    with pytest.raises(nnhal.UnsupportedError, match=r"float8.*\.float\(\)"):
        nnhal.convert(nn.Embedding(4, 4).to(torch.float8_e5m2), (torch.tensor([1]),))


@pytest.mark.parametrize("scale", [0.05, torch.tensor(0.05)], ids=["number", "tensor"])
def test_quantize_pairs_become_quantized_types(scale):
    import torch.ao.quantization.fx._decomposed

    q = torch.ops.quantized_decomposed
    weight, scales = torch.randint(-127, 127, (5, 4), dtype=torch.int8), torch.rand(5) / 50
    point = 3 if isinstance(scale, float) else torch.tensor(3)

    def function(x):
        stored = q.quantize_per_tensor(x, scale, point, -20, 127, torch.int8)
        x = q.dequantize_per_tensor(stored, scale, point, -20, 127, torch.int8)
        w = q.dequantize_per_channel(weight, scales, None, 0, -127, 127, torch.int8)
        return F.linear(x, w), stored.int() + 1

    assert {"Quantize", "Dequantize"} <= set(types(check(function, torch.randn(6, 4) * 2)))


def test_special_functions_are_accurate_in_their_tails():
    x = torch.tensor([-7.5, -2.0, -0.999, -1e-3, 0.0, 1e-4, 0.5, 0.99999, 1.0, 2.5, 3.5, 9.0, 40.0])
    functions = each(torch.erfc, torch.erfinv, torch.lgamma, torch.digamma, torch.i0)
    actual, expected = compiled(functions, x)(x), [y.float() for y in functions(x.double())]
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=0, equal_nan=True)
