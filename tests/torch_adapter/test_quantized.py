"""Modules that torchao has quantized, against themselves."""

import pytest
import torch
from torch import nn

import nnhal
from tests.torch_adapter.checking import assert_same

ao = pytest.importorskip("torchao.quantization")
pt2e = pytest.importorskip("torchao.quantization.pt2e.quantize_pt2e")
x86 = pytest.importorskip("torchao.quantization.pt2e.quantizer.x86_inductor_quantizer")

TOKENS, MORE = torch.tensor([[1, 7, 3]]), torch.tensor([[9, 0, 4, 4, 30]])
# With the bits that a weight of the linear layer may take in the file.
CONFIGS = {
    "int8": (ao.Int8WeightOnlyConfig(), 9),
    "int8 x int8": (ao.Int8DynamicActivationInt8WeightConfig(), 9),
    "int4": (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32)), 5.5),
    "int8 x int4": (ao.Int8DynamicActivationIntxWeightConfig(torch.int4, ao.PerGroup(64)), 5.5),
}


def network():
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(32, 640), nn.Linear(640, 512)).eval()


def assert_packed(model, bits, folder):
    model.save(folder / "model.nnhal")
    assert "BlockLinear" in [op.type for op in model.ops]
    assert 8 * ((folder / "model.nnhal").stat().st_size - 32 * 640 * 4) < bits * 640 * 512


@pytest.mark.parametrize("name", CONFIGS)
def test_quantize_(name, tmp_path):
    (config, bits), module = CONFIGS[name], network()
    ao.quantize_(module, config)
    model = nnhal.convert(module, (TOKENS,), dynamic_shapes=({1: torch.export.Dim.AUTO},))
    assert_packed(model, bits, tmp_path)
    with torch.no_grad():
        assert_same(nnhal.compile(model)(MORE), module(MORE), 1e-4)
        torch.compiler.reset()
        assert_same(torch.compile(module, backend="nnhal")(TOKENS), module(TOKENS), 1e-4)


def test_the_sums_that_undo_an_offset_keep_no_second_copy_of_the_weights(tmp_path):
    class Offset(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("codes", torch.randint(-128, 128, (512, 640), dtype=torch.int8))

        def forward(self, x):
            sums = self.codes.t().sum(0, keepdim=True, dtype=torch.int32)
            return torch._int_mm(x, self.codes.t()) - 3 * sums + self.codes.sum()

    torch.manual_seed(0)
    module, x = Offset(), torch.randint(-128, 128, (3, 640), dtype=torch.int8)
    model = nnhal.convert(module, (x,))
    assert_packed(model, 9, tmp_path)
    assert_same(nnhal.compile(model)(x), module(x), 0)


def test_an_exported_program_with_a_quantized_embedding_in_bfloat16():
    module = network().bfloat16()
    ao.quantize_(module, CONFIGS["int4"][0], lambda layer, _: hasattr(layer, "weight"))
    compiled = nnhal.compile(torch.export.export(module, (TOKENS,)))
    assert {"BlockGather", "BlockLinear"} <= {op.type for op in compiled.model.ops}
    assert_same(compiled(TOKENS), module(TOKENS), 2e-2)


def test_dynamic_quantization_after_export(tmp_path):
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=True)
    traced = torch.export.export(network(), (TOKENS,)).module()
    prepared = pt2e.prepare_pt2e(traced, x86.X86InductorQuantizer().set_global(config))
    prepared(TOKENS)
    module = pt2e.convert_pt2e(prepared)
    model = nnhal.convert(torch.export.export(module, (TOKENS,)))
    assert_packed(model, 9, tmp_path)
    for tokens in (TOKENS, MORE[:, 2:]):
        assert_same(nnhal.compile(model)(tokens), module(tokens), 1e-4)
