"""A converted module gives what its eager call gives, or is refused, and is left as it was."""

import copy
import random
from collections import defaultdict
from functools import partial
from typing import ClassVar

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import assert_same, check, compiled

pytestmark = pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
SEEN, LAST = [], None


def traced_as(traced, eager):
    return lambda *xs: (traced if torch.compiler.is_exporting() else eager)(*xs)


def padding(*rows):
    return torch.tensor([[mark == "-" for mark in row] for row in rows])


@pytest.mark.parametrize(
    ("norm", "mask_check"), [(None, True), (nn.LayerNorm(8), True), (None, False)]
)
def test_an_encoder_drops_padding_as_it_does_in_inference(norm, mask_check):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 2, norm, mask_check=mask_check).eval()
    for parameter in encoder.parameters():
        parameter.data += torch.randn_like(parameter) / 4
    x, ends = torch.randn(2, 4, 8), padding("xxxx", "xx--")
    length = {1: Dim("length", min=2)}
    model = nnhal.compile(
        encoder, (x,), {"src_key_padding_mask": ends}, dynamic_shapes=(length, length)
    )
    calls = [
        (x.masked_fill(ends[..., None], torch.nan), ends),
        (x, padding("x-xx", "xx--")),
        (x[:, :3], padding("xx-", "---")),
    ]
    with torch.no_grad():
        for given, mask in calls:
            expected = encoder(given, src_key_padding_mask=mask)
            assert_same(model(given, src_key_padding_mask=mask), expected)


@pytest.mark.parametrize("kind", [torch.bool, torch.float32])
def test_a_transformer_takes_any_mask(kind):
    class Both(nn.Transformer):
        def forward(self, source, target, mask):
            return super().forward(source, target, src_mask=mask, tgt_mask=mask)

    def mask(hidden):
        return hidden if kind == torch.bool else torch.zeros(3, 3).masked_fill(hidden, -torch.inf)

    x, y, ahead = torch.randn(2, 3, 8), torch.randn(2, 3, 8), torch.ones(3, 3).triu(1).bool()
    check(Both(8, 2, 1, 1, 16, batch_first=True), x, y, mask(ahead), also=[(x, y, mask(ahead.T))])


def test_a_float_mask_that_the_fused_layer_misreads_is_refused_with_the_way_out():
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    x, bias = torch.randn(2, 3, 8), torch.randn(3, 3).triu(1)
    with pytest.raises(nnhal.UnsupportedError, match="set_fastpath_enabled"):
        compiled(layer, x, bias)
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        check(layer, x, bias)
    finally:
        torch.backends.mha.set_fastpath_enabled(True)


def counting():
    calls = 0

    def function(x):
        nonlocal calls
        calls += 1
        return x * calls

    return function


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (traced_as(lambda x: x * 1.01, lambda x: x * 1), "'output' has .* instead of"),
        (traced_as(lambda x: x.argmax(1), lambda x: x.argmin(1)), "'output' has"),
        (traced_as(lambda x: x[:1], lambda x: x[:2]), r"shape \(1, 5\) instead of \(2, 5\)"),
        (traced_as(lambda x: x + 1, lambda x: x.double()), "float32 instead of float64"),
        (traced_as(lambda x: (x, x), lambda x: x), "2 results instead of 1"),
        (lambda x: x + np.random.rand(), "random numbers"),
        (counting(), "a second call"),
    ],
)
def test_a_graph_that_is_not_the_module_is_refused(function, words):
    with pytest.raises(nnhal.UnsupportedError, match=words):
        compiled(function, torch.randn(3, 5))


def test_a_layer_with_an_operator_of_our_own_is_compared_too():
    lstm = nn.LSTM(3, 2)
    module = nn.Sequential(lstm)
    module.forward = traced_as(lambda x: -lstm(x)[0], lambda x: lstm(x)[0])
    with pytest.raises(nnhal.UnsupportedError, match="not what the module computes"):
        compiled(module, torch.randn(4, 1, 3))


def nudged(x):
    """`x`, but for rounding."""
    return x * 3 / 7 * 7 / 3


@pytest.mark.parametrize(
    "finish",
    [
        lambda y, x: y.argmax(1),
        lambda y, x: (y > x, y.floor()),
        lambda y, x: y - x,
        lambda y, x: x.gather(1, y.topk(2).indices).cumsum(1) + y.argsort(1)[:, :2],
    ],
)
def test_rounding_refuses_nothing(finish):
    x = torch.arange(1.0, 65)[:, None].repeat(1, 4)
    traced = lambda x: finish(x * 1, x)  # noqa: E731
    eager = lambda x: finish(torch.cat([x[:, :2], nudged(x[:, 2:])], 1), x)  # noqa: E731
    with pytest.raises(AssertionError):
        assert_same(traced(x), eager(x))
    assert_same(compiled(traced_as(traced, eager), x)(x), traced(x))


def test_nan_in_the_example_neither_refuses_nor_hides():
    x = torch.tensor([torch.nan, torch.inf, -1, 2])
    check(torch.sqrt, x)
    with pytest.raises(nnhal.UnsupportedError, match=r"at \[3\]"):
        compiled(traced_as(torch.sqrt, torch.log), x)


def test_an_example_may_hold_any_values():
    table, rows = nn.Embedding(4, 2), torch.tensor([1, 3])
    assert_same(compiled(table, rows + 1000)(rows), table(rows))

    def doubled(x):
        return torch.while_loop(lambda y: y.sum() < 100, lambda y: (y * 2,), (x,))[0]

    assert compiled(doubled, torch.zeros(1))(torch.ones(1)).item() == 128


def test_a_large_example_is_cut_down_or_left_unchecked():
    def function(x):
        return x @ x.T if torch.compiler.is_exporting() else -x @ x.T

    x = torch.randn(5000, 2)
    assert compiled(function, x).model.outputs[0].shape == (5000, 5000)
    with pytest.raises(nnhal.UnsupportedError, match="not what the module computes"):
        compiled(function, x, dynamic=({0: Dim("rows", min=2)},))


class Recorder:
    def __init__(self):
        self.outputs, self.count, self.total = defaultdict(list), 0, torch.zeros(())

    def hook(self, name, module, inputs, output):
        self.outputs[name].append(output)
        self.count += 1
        self.total += 1


def to_globals(module, inputs, output):
    global LAST
    LAST = output
    SEEN.append(output)


def test_hooks_leave_nothing_behind():
    module, x = nn.Sequential(nn.Linear(2, 2), nn.Tanh()), torch.randn(3, 2)
    found, recorder, latest = ["earlier"], Recorder(), None

    def to_closure(module, inputs, output):
        nonlocal latest
        latest = output
        found.append(output)

    for hook in (to_closure, to_globals, partial(recorder.hook, "first")):
        module[0].register_forward_hook(hook)
    with nn.modules.module.register_module_forward_hook(lambda *call: found.append(call[2])):
        model = compiled(module, x, dynamic=({0: Dim("batch")},))
    assert (found, latest, SEEN, LAST) == (["earlier"], None, [], None)
    assert (recorder.outputs, recorder.count, recorder.total.item()) == ({}, 0, 0)
    assert_same(model(x), module(x))
    assert (len(found), type(found[1]), recorder.count) == (2, torch.Tensor, 1)
    SEEN.clear()


def test_a_list_that_a_method_finds_in_its_class_is_restored():
    class Watcher:
        seen: ClassVar = []

        def __call__(self, module, inputs, output):
            self.note(output)

        def note(self, output):
            self.seen.append(output)

    module = nn.Linear(2, 2)
    module.register_forward_hook(Watcher())
    compiled(module, torch.randn(2))
    assert Watcher.seen == []


def test_a_hook_that_only_watches_does_not_see_the_comparison(capsys):
    module = nn.Linear(2, 2)
    module.register_forward_hook(lambda *call: print(type(call[2]).__name__))
    compiled(module, torch.randn(2))
    assert set(capsys.readouterr().out.split()) == {"FakeTensor"}


def test_a_hook_that_changes_the_result_is_converted_and_compared():
    module = nn.Linear(2, 2)
    with module.register_forward_hook(lambda layer, inputs, y: y * 2):
        check(module, torch.randn(2))
    module.register_forward_hook(traced_as(lambda *call: call[2] * 2, lambda *call: call[2] * 3))
    with pytest.raises(nnhal.UnsupportedError, match="not what the module computes"):
        compiled(module, torch.randn(2))


def test_comparing_changes_no_state_and_draws_no_random_number():
    class Restless(nn.Linear):
        def forward(self, x):
            self.total = self.total + x
            self.bias.data.add_(1)
            if not torch.compiler.is_exporting():
                self.calls.data += 1
                self.noise = torch.rand(1), np.random.rand(), random.random()
                x.mul_(1.0000001)
            return super().forward(self.total)

    def draws():
        return torch.rand(1).item(), np.random.rand(), random.random()

    def seed():
        torch.manual_seed(1), np.random.seed(1), random.seed(1)

    module, x = Restless(2, 2), torch.ones(2)
    module.total, module.calls = nn.Buffer(torch.zeros(2)), nn.Buffer(torch.zeros(()))
    before, total = copy.deepcopy(module.state_dict()), module.total
    seed()
    expected = draws()
    seed()
    compiled(module, x)
    assert draws() == expected
    assert_same([module.state_dict(), x], [before, torch.ones(2)], tolerance=0)
    assert module.total is total and not hasattr(module, "noise")


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_autocast_around_a_converted_model_is_refused(dtype):
    module, x = nn.Linear(2, 2), torch.randn(2)
    model = compiled(module, x)
    with torch.autocast("cpu", dtype):
        for use in (model, partial(compiled, module)):
            with pytest.raises(nnhal.UnsupportedError, match=r"torch\.autocast is on"):
                use(x)
    assert_same(model(x), module(x))
