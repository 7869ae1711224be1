import pytest
import torch
from torch import nn
from torch.ao import quantization

import nnhal
from tests.torch_adapter.checking import (
    check_deployed,
    compiled,
    types,
)
from tests.torch_adapter.test_sequences import Packing, batch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
slow = pytest.mark.slow


def quantized(module, *args, **kwargs):
    return quantization.quantize_dynamic(module.eval(), *args, **kwargs)


@pytest.mark.parametrize(
    "config",
    [
        quantization.default_dynamic_qconfig,
        pytest.param(quantization.per_channel_dynamic_qconfig, marks=slow),
    ],
)
def test_linear_layers_round_their_inputs_as_pytorch_does(config):
    floats = nn.Sequential(nn.Linear(40, 24), nn.ReLU(), nn.Linear(24, 5, bias=False))
    module, x = quantized(floats, {nn.Linear: config}), torch.randn(2, 3, 40)
    model = check_deployed(module, x, also=[(x * 1e-3,), (x * 0,), (x.abs(),)])
    assert types(model).count("DynamicLinear") == 2
    assert (module(x) - floats(x)).abs().max() > 1e-3


@slow
def test_float16_weights_match():
    module = quantized(nn.Sequential(nn.Linear(9, 4), nn.LSTM(4, 3)), dtype=torch.float16)
    check_deployed(module, torch.randn(5, 2, 9))


@pytest.mark.parametrize("layer", [nn.LSTM, pytest.param(nn.GRU, marks=slow)])
def test_recurrent_layers_round_at_each_step(layer):
    module = quantized(nn.Sequential(layer(3, 4, 2, batch_first=True, bidirectional=True)))
    dynamic = ({1: torch.export.Dim("steps", min=2)},)
    check_deployed(module, torch.randn(2, 5, 3), dynamic=dynamic, also=[(torch.randn(2, 3, 3),)])


@slow
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_recurrent_layers_take_packed_sequences(layer):
    module = quantized(Packing(layer(3, 4, bidirectional=True)))
    check_deployed(module, *batch(2, 5, 3), also=[batch(6, 1, 1)])


@slow
@pytest.mark.parametrize("cell", [nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_cells_match(cell):
    check_deployed(quantized(nn.Sequential(cell(6, 4))), torch.randn(2, 6))


@slow
@pytest.mark.parametrize(
    "layer", [nn.Embedding, lambda *sizes: nn.EmbeddingBag(*sizes, mode="sum")]
)
@pytest.mark.parametrize("bits", ["", "_4bit"])
def test_embeddings_match(layer, bits):
    config = getattr(quantization, f"float_qparams_weight_only_qconfig{bits}")
    module = quantized(nn.Sequential(layer(20, 8)), {"0": config})
    assert "Quantized" in repr(module)
    # PyTorch forgets to tell the layer that its table has 4 bits.
    module[0].dtype = torch.quint4x2 if bits else torch.quint8
    check_deployed(module, torch.randint(20, (3, 4)))


def test_static_quantization_is_refused_with_a_way_out():
    module = nn.Sequential(torch.ao.nn.quantized.Quantize(0.1, 0, torch.quint8))
    with pytest.raises(nnhal.UnsupportedError, match=r"nnhal\.quantize"):
        compiled(module, torch.randn(3))
