import io
from typing import NamedTuple

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional

import nnhal
from tests.torch_adapter.checking import (
    CPU,
    assert_same,
    assert_same_in_c,
    check_deployed,
    compiled,
    types,
)
from tests.torch_adapter.test_sequences import Packing, batch

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::UserWarning", "ignore::torch.jit.TracerWarning"
)
slow = pytest.mark.slow


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(True))
        self.head = nn.Linear(4, 3)
        self.body(torch.randn(8, 2, 4, 4))

    def forward(self, image):
        y = functional.interpolate(self.body(image), scale_factor=2.0)
        size, channels, height, width = y.shape
        rows = y.view(size, channels, height * width // 2, 2).sum(3).transpose(1, 2)
        return self.head(rows).softmax(-1), y.to(torch.float64).mean([2, 3])


def saved(script):
    torch.jit.save(script, buffer := io.BytesIO())
    return buffer.getvalue()


IMAGE = torch.randn(2, 2, 4, 6)
FORMS = {
    "traced": lambda net: torch.jit.trace(net, IMAGE),
    "scripted": torch.jit.script,
    "frozen": lambda net: torch.jit.freeze(torch.jit.script(net)),
    "a file": lambda net: saved(torch.jit.trace(net, IMAGE)),
    "a submodule": lambda net: nn.Sequential(torch.jit.script(net)),
}


@pytest.mark.parametrize(
    "form", [x if x == "a file" else pytest.param(x, marks=slow) for x in FORMS]
)
def test_each_form_keeps_its_sizes_dynamic(form):
    net, dynamic = Net().eval(), {0: Dim("n", min=2), 2: Dim("height", min=2)}
    model = nnhal.compile(FORMS[form](net), IMAGE, dynamic_shapes=dynamic, options=CPU)
    image = torch.randn(3, 2, 5, 6)
    assert_same(model(image), net(image))
    assert_same_in_c(model, image, net(image))
    (source,) = (op.source for op in model.model.ops if op.type == "Conv")
    assert source.endswith("body.0") or form == "frozen"


def test_a_traced_file_needs_no_example_and_a_scripted_one_asks(tmp_path):
    layer, x = nn.Linear(3, 2), torch.randn(4, 3)
    torch.jit.trace(layer, x).save(tmp_path / "traced.pt")
    assert_same(nnhal.compile(tmp_path / "traced.pt", options=CPU)(x), layer(x))
    with pytest.raises(nnhal.InvalidArgumentError, match="pass example inputs"):
        nnhal.convert(saved(torch.jit.script(layer)))
    with pytest.raises(nnhal.InvalidModelError):
        nnhal.convert(saved(torch.jit.script(layer)).replace(b"weight", b"wright"), x)


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)

    def forward(self, x):
        assert bool(x.max() < 1000), "too large"
        rounds = 0
        while bool(x.abs().sum() < 50):
            x, rounds = x * 2, rounds + 1
        if x.sum() > 0:
            return self.layer(x) + rounds
        return x


def test_the_data_decides_conditions_and_loops():
    x = torch.rand(2, 3)
    model = check_deployed(torch.jit.script(Gate()), x, also=[(-x,), (x + 60,)])
    assert {"If", "While"} <= set(types(model))
    with pytest.raises(nnhal.InvalidArgumentError):
        model(x + 1000)


@slow
def test_a_loop_over_a_dynamic_size_stays_a_loop():
    def function(x):
        total = torch.zeros(3)
        for row in range(x.size(0)):
            total = total.tanh() + x[row] * row
        return total

    script, x = torch.jit.script(function), torch.randn(9, 3)
    model = nnhal.compile(script, x[:4], dynamic_shapes={0: "n"}, options=CPU)
    assert_same([model(x), model(x[:1])], [function(x), function(x[:1])])


@slow
def test_a_size_may_be_computed_with_tensors():
    def function(x):
        sides = torch.tensor(x.shape[-2:])
        scale = torch.min(9.0 / sides.min().float(), 12.0 / sides.max().float())
        resized = functional.interpolate(x, scale_factor=float(scale))
        sides[0] += x.argmax()
        return resized, x * int(sides.min() + sides.max())

    check_deployed(torch.jit.script(function), IMAGE, also=[(-IMAGE,)])


class Found(NamedTuple):
    rows: torch.Tensor
    named: dict[str, torch.Tensor]


class Containers(nn.Module):
    def __init__(self):
        super().__init__()
        self.cells = nn.ModuleList([nn.GRUCell(3, 3), nn.GRUCell(3, 3)])
        self.gains, self.mode = [0.5, 2.0], "sum"

    def forward(self, x, start: torch.Tensor | None = None, shift: int = 1):
        hidden = (
            torch.zeros(x.shape[1:], dtype=x.dtype, device=x.device) if start is None else start
        )
        rows = []
        for row in x.unbind(0):
            for place, cell in enumerate(self.cells):
                hidden = cell(row, hidden) * self.gains[place]
            rows.append(hidden)
        with torch.no_grad():
            return Found(torch.stack(rows[::-1]), {self.mode: torch.tensor([shift, len(rows)])})


@slow
def test_lists_dicts_defaults_and_named_tuples():
    module, x = Containers().eval(), torch.randn(3, 2, 3)
    found, expected = compiled(torch.jit.script(module), x, options=CPU)(x), module(x)
    assert_same([found.rows, found.named], list(expected))


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.previous = torch.zeros(2)

    def forward(self, x):
        self.previous = self.previous * 0.5 + x
        return self.previous * 2


def test_a_tensor_that_the_script_assigns_becomes_state():
    script, x = torch.jit.script(Streaming()), torch.randn(2)
    model = compiled(script, x, options=CPU)
    assert_same([model(x) for _ in range(3)], [script(x) for _ in range(3)])


class Listening(nn.Module):
    def __init__(self):
        super().__init__()
        self.state = torch.zeros(0)

    def forward(self, x):
        self.state = self.state * 0.5 + x if len(self.state) else x
        return self.state * 2


@slow
def test_a_state_that_starts_empty_converts_after_one_call():
    script, x = torch.jit.script(Listening()), torch.randn(2)
    with pytest.raises(nnhal.UnsupportedError, match="call the module before converting"):
        nnhal.convert(script, x)
    script(x)
    model = compiled(script, x, options=CPU)
    assert_same([model(x), model(x)], [script(x), script(x)])


@slow
def test_a_file_in_training_mode_and_an_optimized_graph_are_told_the_way_out():
    script = torch.jit.script(nn.Sequential(nn.Conv2d(2, 2, 1), nn.Dropout()))
    with pytest.raises(nnhal.UnsupportedError, match=r"(?s)\(1\).*load\(path\)\.eval\(\)"):
        nnhal.convert(saved(script), IMAGE)
    with pytest.raises(nnhal.UnsupportedError, match="before that step"):
        nnhal.convert(torch.jit.optimize_for_inference(script.eval()), IMAGE)


def test_a_list_that_the_data_fills_is_refused():
    def function(x):
        parts = [x]
        if x.sum() > 0:
            parts.append(-x)
        return torch.cat(parts)

    with pytest.raises(nnhal.UnsupportedError, match="depends on the data"):
        nnhal.convert(torch.jit.script(function), torch.ones(2))


@slow
@pytest.mark.parametrize("quantize", [False, True])
@pytest.mark.parametrize("trace", [False, True])
def test_packed_and_quantized_layers_in_a_file(trace, quantize):
    module, inputs = Packing(nn.LSTM(3, 4, bidirectional=True)).eval(), batch(2, 5, 3)
    module = torch.ao.quantization.quantize_dynamic(module) if quantize else module
    script = (
        torch.jit.trace(module, inputs, check_trace=False) if trace else torch.jit.script(module)
    )
    model, others = nnhal.compile(saved(script), inputs, options=CPU), batch(6, 1, 4)
    assert_same(model(*others), module(*others))
    assert_same_in_c(model, others, module(*others))


@slow
@pytest.mark.parametrize("trace", [False, True])
def test_a_transformer_layer_takes_any_length(trace):
    layer, x = nn.TransformerEncoderLayer(8, 2, 16).eval(), torch.randn(5, 2, 8)
    script = torch.jit.trace(layer, x) if trace else torch.jit.script(layer)
    check_deployed(script, x, dynamic={0: Dim("n", min=2)}, also=[(torch.randn(7, 2, 8),)])
