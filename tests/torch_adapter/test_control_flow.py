import pytest
import torch
from torch import nn
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import check, types


def test_both_branches_of_a_condition_run():
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x[:1].cos(), (x,)) * 2

    x = torch.rand(4, 3)
    model = check(Gate(), x, dynamic=({0: Dim("n", min=2)},), also=[(-x,), (x[:2],)])
    assert "If" in types(model)


def test_a_loop_runs_as_often_as_the_data_says():
    def function(x):
        return torch.while_loop(
            lambda n, y: y.sum() < 50, lambda n, y: (n + 1, y * 2 + x), (torch.tensor(0), x.clone())
        )

    x = torch.rand(3)
    assert "While" in types(check(function, x, also=[(x / 100,), (x + 60,)]))


def test_shapes_may_depend_on_the_data():
    def function(x):
        chosen, y = x[x[:, 0] > 0], x.clone()
        y[x > 0] = x[x > 0] * 2
        count = (x > 0).sum().item()
        return (
            chosen.sum(0) * chosen.shape[0],
            torch.cat([chosen, x]),
            x.masked_select(x < 0),
            x.nonzero(),
            torch.arange(count),
            x * x.max().item(),
            x.round().unique(return_counts=True),
            x.repeat_interleave((x[:, 1] > 0) * 2, dim=0),
            y,
        )

    x = torch.randn(5, 3)
    check(function, x, also=[(x.abs(),), (-x.abs(),)])


def test_an_assertion_on_the_data_is_enforced():
    def function(x, count):
        size = count.item()
        torch._check(size <= 3)
        return x[:size]

    x = torch.randn(5)
    model = check(function, x, torch.tensor(2), also=[(x, torch.tensor(0))])
    with pytest.raises(nnhal.InvalidArgumentError, match="<= 3"):
        model(x, torch.tensor(4))


def test_an_assertion_on_all_elements_is_enforced():
    def function(x):
        torch._check_tensor_all(x > 0)
        return x.log(), (x > 2)._is_any_true()

    model = check(function, torch.tensor([1.0, 2.0]), also=[(torch.tensor([3.0, 1.0]),)])
    with pytest.raises(nnhal.InvalidArgumentError):
        model(torch.tensor([1.0, -2.0]))


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("layer", "operator"),
    [
        (lambda: nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True, dropout=0.5), "Lstm"),
        (lambda: nn.LSTM(3, 4, bias=False), "Lstm"),
        (lambda: nn.GRU(3, 4, 2, bidirectional=True), "Gru"),
        (lambda: nn.LSTM(3, 4, 2, proj_size=2), "While"),
        (lambda: nn.RNN(3, 4, bidirectional=True), "While"),
        (lambda: nn.RNN(3, 4, nonlinearity="relu", bias=False), "While"),
    ],
)
def test_recurrent_layers_take_any_length(layer, operator):
    dynamic = ({0: Dim("a", min=1), 1: Dim("b", min=1)},)
    also = [(torch.randn(1, 1, 3),), (torch.randn(7, 4, 3),)]
    assert operator in types(check(layer(), torch.randn(2, 5, 3), dynamic=dynamic, also=also))


def test_recurrent_cells_and_given_states_match():
    class Cells(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.LSTM(3, 3), nn.LSTMCell(3, 3), nn.GRUCell(3, 3)])

        def forward(self, x, h):
            whole, lstm, gru = self.layers
            return whole(x, (h[:1], h[1:])), lstm(x, (h, -h)), gru(x, h)

    check(Cells(), torch.randn(2, 3), torch.randn(2, 3))
