"""What PyTorch computes in float32 and rounds once is as finite and as exact here."""

import pytest
import torch
import torch.nn.functional as F
from torch.utils import _pytree as pytree

import nnhal
from tests.torch_adapter.checking import CPU, REFERENCE, Function, assert_same

WIDE = torch.full([8], 1e9)
# `x` is `[2, 8, 8]`, between 20,000 and 60,000 in size, and `m` is `[8, 8]`, from 100 to 300.
CASES = {
    "addmm": lambda x, m: torch.addmm(m[0], m, m, alpha=0.01),
    "addmm's beta": lambda x, m: torch.addmm(m * 0 + 30000, m / 2, m * 0.6, beta=-3),
    "addmm's matrix bias": lambda x, m: torch.addmm(m * 0 - 60000, m / 2, m / 2),
    "addmm in place": lambda x, m: m.clone().addmm_(m, m, alpha=0.01),
    "addmv": lambda x, m: torch.addmv(m[0], m, m[1], alpha=0.01),
    "baddbmm": lambda x, m: torch.baddbmm(m, m[None], m[None], alpha=0.01),
    "addbmm": lambda x, m: torch.addbmm(m, m[None], m[None], alpha=0.01),
    "addcmul": lambda x, m: torch.addcmul(m, x, m, value=1e-3),
    "addcdiv": lambda x, m: torch.addcdiv(m, x, m / 1000, value=1e-2),
    "lerp": lambda x, m: torch.lerp(x, -x, 0.3),
    "mean": lambda x, m: x.abs().mean((1, 2)),
    "norm": lambda x, m: (m.norm(), m.norm(3, 1), torch.linalg.vector_norm(m, dim=0)),
    "std": lambda x, m: (x.std(1), torch.std_mean(x, 2), (m * 1e-6).std()),
    "var": lambda x, m: m.var(),
    "hypot": lambda x, m: torch.hypot(x / 2, x.flip(0) / 2),
    "softplus": lambda x, m: F.softplus(x, 3),
    "logsumexp": lambda x, m: (m.logsumexp(1), m.logcumsumexp(1)),
    "average pools": lambda x, m: (
        F.adaptive_avg_pool2d(x.abs(), 3),
        F.adaptive_avg_pool1d(x.abs(), 5),
        F.avg_pool2d(x.abs(), 2, divisor_override=5),
    ),
    "norm layers": lambda x, m: (F.layer_norm(x, [8]), F.group_norm(x, 2), F.rms_norm(x, [8])),
    "own statistics": lambda x, m: (F.batch_norm(x, None, None, training=True), F.instance_norm(x)),
    "float32 statistics": lambda x, m: F.batch_norm(x, WIDE * 0, WIDE),
    "attention": lambda x, m: F.scaled_dot_product_attention(*[m[None, None]] * 3),
    "float32 mask": lambda x, m: F.scaled_dot_product_attention(
        *[m[None, None] / 300] * 3, -WIDE[None] / 1e4
    ),
}


@pytest.fixture(scope="module")
def converted():
    generator = torch.Generator().manual_seed(0)
    x, m = (torch.rand(shape, generator=generator) * 2 + 1 for shape in ((2, 8, 8), (8, 8)))
    inputs = (x * 20000 * (m - 2).sign()).half(), (m * 100).half()
    module = Function(lambda x, m: {name: case(x, m) for name, case in CASES.items()})
    return nnhal.convert(module, inputs), inputs, module(*inputs)


@pytest.mark.parametrize("options", [REFERENCE, CPU], ids=["reference", "cpu"])
def test_nothing_is_rounded_before_pytorch_rounds_it(converted, options, subtests):
    model, inputs, expected = converted
    compiled = nnhal.compile(model, options=options)
    for name, result in compiled(*inputs).items():
        with subtests.test(name):
            assert all(x.isfinite().all() and x.any() for x in pytree.tree_leaves(expected[name]))
            assert_same(result, expected[name], 2e-3)
    assert {part.device for part in compiled.report.partitions} == set(options.devices)


def test_a_plain_layer_stays_in_float16():
    x = torch.ones(2, 2, dtype=torch.float16)
    model = nnhal.convert(Function(lambda x: torch.addmm(x[0], x, x)), (x,))
    assert "Cast" not in [op.type for op in model.ops]
