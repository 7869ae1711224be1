"""Modules in bfloat16, as language models are saved."""

import copy

import pytest
import torch
from torch import nn

import nnhal
from tests.torch_adapter.checking import CPU, assert_same


class Tiny(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(50, 32)
        self.layer = nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True)
        self.norm, self.conv = nn.RMSNorm(32), nn.Conv1d(6, 6, 3, padding=1)

    def forward(self, tokens, x):
        y = self.conv(self.norm(self.layer(self.embedding(tokens) * 1.5 + x)))
        return y @ self.embedding.weight.T, y.float().softmax(-1)


@pytest.mark.parametrize("compiler", ["nnhal", "torch"])
def test_a_module_agrees_with_its_float64(compiler):
    torch.manual_seed(0)
    module = Tiny().eval().bfloat16()
    tokens, x = torch.randint(50, (2, 6)), torch.randn(2, 6, 32).bfloat16()
    logits, shares = copy.deepcopy(module).double()(tokens, x.double())
    if compiler == "torch":
        compiled = torch.compile(module, backend="nnhal")
    else:
        compiled = nnhal.compile(module, (tokens, x), options=CPU)
    with torch.no_grad():
        assert_same(compiled(tokens, x), (logits.bfloat16(), shares), 2e-2)


def test_a_result_is_written_into_a_tensor():
    module, x = nn.Linear(8, 4).eval().bfloat16(), torch.randn(3, 8).bfloat16()
    compiled, into = nnhal.compile(module, (x,), options=CPU), torch.zeros(3, 4).bfloat16()
    compiled.run({"input": x}, outputs={compiled.model.outputs[0].name: into})
    assert_same(into, module(x), 1e-2)
