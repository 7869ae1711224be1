import pytest
import torch
from torch import nn

import nnhal
from tests.torch_adapter.checking import (
    CPU,
    assert_same,
    assert_same_in_c,
    check_deployed,
    compiled,
)


class Caching(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.weight, self.cache, self.length = nn.Parameter(torch.randn(9)), {}, 0
        self.register_buffer("table", None)
        self.step = step

    def forward(self, x):
        return self.step(self, x)


def by_device(m, x):
    if str(x.device) not in m.cache:
        m.cache[str(x.device)] = m.weight[torch.tensor([2, 0, 1])].type_as(x)
    return x + m.cache[str(x.device)].sum()


def growing(m, x):
    if x.shape[0] > m.length:
        m.length, m.table = x.shape[0], torch.arange(x.shape[0]).cos()
    return x * m.table[: x.shape[0]]


@pytest.mark.parametrize("step", [by_device, growing])
def test_a_cache_that_the_first_call_fills_converts(step):
    module, x = Caching(step), torch.randn(7)
    model = compiled(module, x[:4], dynamic=({0: "n"},), options=CPU)
    assert (module.cache, module.length, module.table) == ({}, 0, None)
    for length in (4, 7, 2):
        assert_same(model(x[:length]), module(x[:length]))
    assert_same_in_c(model, x, module(x))


def first_input(m, x):
    return x - m.cache.setdefault("first", x.mean())


def first_length(m, x):
    return x + m.cache.setdefault("first", torch.arange(x.shape[0]).sum())


def first_call(m, x):
    y, m.length = x * (2 if m.length else 3), 1
    return y


def counting(m, x):
    return x * (m.cache.setdefault("calls", torch.zeros(())).add_(1) > 5)


@pytest.mark.parametrize("step", [first_input, first_length, first_call, counting])
def test_what_a_later_call_would_notice_is_no_cache(step):
    with pytest.raises(nnhal.UnsupportedError, match="forward assigns to"):
        compiled(Caching(step), torch.randn(4), dynamic=({0: torch.export.Dim("n", min=2)},))


@pytest.mark.slow
def test_levit_converts_before_its_first_call():
    from transformers import LevitConfig, LevitModel

    sizes = {"hidden_sizes": [16, 24, 32], "num_attention_heads": [2] * 3, "key_dim": [4] * 3}
    module = LevitModel(LevitConfig(image_size=64, depths=[1] * 3, initializer_range=0.2, **sizes))
    for name, weight in module.named_parameters():
        if "attention_biases" in name:
            nn.init.normal_(weight)
    check_deployed(module, torch.randn(1, 3, 64, 64), tolerance=1e-4)
