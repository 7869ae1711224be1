import copy

import numpy as np
import pytest
import torch
from torch import nn

import nnhal
from nnhal.model.model import network_of
from nnhal_torch.dynamo import graphs, watching
from tests.torch_adapter.checking import assert_same


@pytest.fixture(autouse=True)
def conversions(monkeypatch):
    """The models that the backend has converted."""
    torch._dynamo.reset()
    made, convert = [], graphs.convert

    def recording(*args):
        converted = convert(*args)
        made.append(converted.model)
        return converted

    monkeypatch.setattr(graphs, "convert", recording)
    yield made
    torch._dynamo.reset()


def fast(source, **flags):
    return torch.compile(source, backend="nnhal", options={"devices": ["reference"]}, **flags)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Dropout())
        self.eval()

    def forward(self, x):
        return self.body(x).relu_() + x.shape[0]


def test_weights_are_constants_and_converted_once(conversions):
    net, x = Net(), torch.randn(3, 4)
    model = fast(net)
    for _ in range(3):
        assert_same(model(x).detach(), net(x))
    (converted,) = conversions
    assert len(converted.inputs) == 1
    assert (converted.ops[0].type, converted.ops[0].source) == ("Linear", "body.0")


def through(view):
    return lambda: view.__setitem__(0, view[0] + 1)


@pytest.mark.parametrize(
    "changer",
    [
        lambda net: lambda: net.body[0].weight[0].mul_(2),
        lambda net: lambda: net.body[0].weight.data[1, 2].add_(1),
        lambda net: lambda: setattr(net.body[0].weight, "data", torch.randn(4, 4)),
        lambda net: lambda: setattr(net.body[0].weight, "data", net.body[0].weight.data.t()),
        lambda net: lambda: setattr(net.body[0], "bias", nn.Parameter(torch.randn(4))),
        lambda net: lambda: net.body[1].running_mean[0].add_(1),
        lambda net: lambda: net.load_state_dict(Net().state_dict()),
        lambda net: through(net.body[0].bias.detach().numpy()),
        lambda net: through(np.from_dlpack(net.body[0].bias.detach())),
        lambda net: through(np.from_dlpack(net.body[1].running_mean)),
        lambda net: through(torch.from_dlpack(net.body[0].weight.detach()[1])),
    ],
)
@torch.no_grad()
def test_every_change_of_a_weight_is_noticed(changer, conversions):
    net, x = Net(), torch.randn(3, 4)
    model, change = fast(net), changer(net)
    previous = model(x)
    for _ in range(6):
        change()
        assert not torch.equal(net(x), previous)
        assert_same(previous := model(x), net(x))
    assert len(conversions) <= 5


@torch.no_grad()
def test_instances_that_share_a_graph_keep_their_own_weights(conversions):
    nets, x = [Net() for _ in range(5)], torch.randn(3, 4)
    models = [fast(net) for net in nets]
    for _ in range(2):
        assert_same([model(x) for model in models], [net(x) for net in nets])
    assert [len(model.inputs) for model in conversions] == [1] * 5


@pytest.mark.parametrize("dynamic", [None, True])
@torch.no_grad()
def test_new_sizes_need_no_new_conversion(dynamic, conversions):
    net = Net()
    model = fast(net, dynamic=dynamic)
    for rows in (3, 5, 6, 7, 1):
        x = torch.randn(rows, 4)
        assert_same(model(x), net(x))
    assert len(conversions) <= 3


def test_python_numbers_may_change():
    def function(x, count, gain):
        return x[:count] * gain + count, x.shape[0] * count

    model, x = fast(function), torch.randn(9)
    for count in (2, 3, 4, 5, 6, 7, -2):
        assert_same(model(x, count, count / 3), function(x, count, count / 3))


def test_writes_and_views_outlive_a_graph_break():
    class Stateful(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            self.total += x.mul_(2)[0]
            row, y = x[1], x + self.total
            column = y.t()[0]
            torch._dynamo.graph_break()
            row.add_(1)
            column.zero_()
            torch._dynamo.graph_break()
            return y if y.sum() > 0 else -y

    module, x = Stateful(), torch.randn(2, 2)
    twin, own = copy.deepcopy(module), x.clone()
    model = fast(module)
    for _ in range(3):
        assert_same([model(x), x, module.total], [twin(own), own, twin.total])


def test_backward_fails_instead_of_leaving_gradients_out():
    net, x = Net(), torch.randn(3, 4, requires_grad=True)
    with pytest.raises(nnhal.UnsupportedError, match="inference"):
        (fast(net)(x) + x).sum().backward()


def test_refusals_and_wrong_options_are_errors():
    x = torch.randn(3, 4)
    with pytest.raises(nnhal.UnsupportedError, match=r"call eval\(\)"):
        fast(Net().train())(x)
    with pytest.raises(Exception, match="no_such_option"):
        torch.compile(Net(), backend="nnhal", options={"no_such_option": 1})(x)


@torch.no_grad()
def test_layers_with_fused_forms_match(conversions):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    layers = nn.ModuleList(
        [nn.TransformerEncoder(layer, 1), nn.MultiheadAttention(8, 2, batch_first=True)]
    ).eval()

    def function(x):
        y = layers[0].layers[0](x, src_key_padding_mask=padding) + layers[0](x, ahead)
        return (
            layers[1](y, y, y, padding),
            layers[1](y, y, y, need_weights=False),
            torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)),
        )

    x, ahead = torch.randn(2, 3, 8), torch.ones(3, 3, dtype=torch.bool).triu(1)
    padding = ahead[1:]
    assert_same(fast(function, fullgraph=True)(x), function(x))
    assert len(conversions) == 1


@torch.no_grad()
def test_autocast_around_the_call_is_followed():
    net, x = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Linear(4, 2)), torch.randn(3, 4)
    model = fast(net)
    for half in (False, True, False):
        with torch.autocast("cpu", torch.float16, enabled=half):
            assert_same(model(x), net(x), 2e-3 if half else 1e-5)
    with torch.autocast("cpu"):
        assert_same(model(x), net(x), 2e-2)


@torch.no_grad()
def test_a_weight_that_nothing_else_holds_is_not_read_again(monkeypatch):
    net, x, reads, digest = Net(), torch.randn(3, 4), [], watching._digest
    monkeypatch.setattr(watching, "_digest", lambda x: reads.append(x.shape) or digest(x))
    model, view = fast(net), np.from_dlpack(net.body[0].weight.detach())
    model(x)
    reads.clear()
    model(x)
    assert reads == [view.shape]
    del view
    model(x)
    model(x)
    assert len(reads) == 2


def test_all_graphs_share_one_copy_of_the_weights(conversions):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.layer = nn.Embedding(300, 256), nn.Linear(256, 256)
            self.columns = nn.Parameter(torch.randn(256, 256))

        def forward(self, tokens):
            return self.layer(self.table(tokens)) @ self.columns @ self.table.weight.T

    net = Tied().eval().requires_grad_(False)
    model = fast(net)
    for tokens in map(torch.arange, (5, 7, 1)):
        assert_same(model(tokens), net(tokens))
    nodes = [node for made in conversions for node in network_of(made).graph.nodes]
    matrices = [x.data for node in nodes for x in node.inputs if x.data is not None and x.rank == 2]
    assert len(conversions) == 3 and all(data.flags.c_contiguous for data in matrices)
    assert len({data.ctypes.data for data in matrices}) == 3
    assert [node.op.name for node in nodes].count("MixedLinear") == 9
    net.columns.mul_(2)
    assert_same(model(tokens), net(tokens))
