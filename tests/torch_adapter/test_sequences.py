import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn.utils import rnn

import nnhal
from tests.torch_adapter.checking import (
    CPU,
    assert_same,
    check_deployed,
    types,
)

slow = pytest.mark.slow


class Packing(nn.Module):
    def __init__(self, layer, ordered=False):
        super().__init__()
        self.layer, self.ordered = layer, ordered

    def forward(self, x, lengths):
        packed = rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=self.ordered)
        y, last = self.layer(packed)
        whole, _ = rnn.pad_packed_sequence(y, True, total_length=x.shape[1])
        return rnn.pad_packed_sequence(y, padding_value=-1.0), whole, last


def batch(*lengths, steps=6):
    x = torch.randn(len(lengths), steps, 3)
    return x.masked_fill(
        torch.arange(steps)[:, None] >= torch.tensor(lengths)[:, None, None], torch.nan
    ), torch.tensor(lengths)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("layer", "operator"),
    [
        (lambda: nn.LSTM(3, 4, 2, bidirectional=True), "Lstm"),
        pytest.param(lambda: nn.GRU(3, 4, 2, bias=False, bidirectional=True), "Gru", marks=slow),
        pytest.param(lambda: nn.LSTM(3, 4, proj_size=2), "While", marks=slow),
        pytest.param(lambda: nn.RNN(3, 4, bidirectional=True), "While", marks=slow),
    ],
)
def test_each_sequence_ends_at_its_own_length(layer, operator):
    also = [batch(1, 1, 1), batch(6, 6, 2)]
    assert operator in types(check_deployed(Packing(layer()), *batch(2, 5, 3), also=also))


@slow
@pytest.mark.parametrize("layer", [nn.LSTM, nn.GRU])
def test_the_batch_and_the_length_may_vary(layer):
    size, steps = Dim("size", min=1), Dim("steps", min=1)
    dynamic = {0: size, 1: steps}, {0: size}
    also = [batch(1, steps=1), batch(300, 7, 200, 2, steps=300)]
    check_deployed(Packing(layer(3, 4)), *batch(2, 5, 3), dynamic=dynamic, also=also)


@slow
def test_lengths_that_pytorch_rejects_are_invalid_arguments():
    model = check_deployed(Packing(nn.GRU(3, 4), ordered=True), *batch(5, 3, 3))
    for lengths in [(5, 3, 0), (7, 3, 3), (3, 5, 3)]:
        with pytest.raises(nnhal.InvalidArgumentError, match="length"):
            model(*batch(*lengths))


@slow
def test_a_packed_sequence_goes_in_and_comes_out():
    layer, start = nn.LSTM(3, 4).eval(), (torch.randn(1, 3, 4), torch.randn(1, 3, 4))
    first, second = (
        rnn.pack_padded_sequence(*batch(*lengths), True, False)
        for lengths in [(2, 5, 3), (4, 2, 1)]
    )
    dynamic = ({0: "rows"}, {0: "steps"}, None, None), None
    model = nnhal.compile(layer, (first, start), dynamic_shapes=dynamic, options=CPU)
    assert_same(model(second, start), layer(second, start))
