import copy
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

import nnhal
from tests.torch_adapter.checking import REFERENCE, Function, assert_same, check, compiled

Pair = namedtuple("Pair", ["low", "high"])


@dataclass
class Summary:
    total: torch.Tensor
    note: str


class Nested(nn.Module):
    def forward(self, x, extra, *, scale=2, mask=None):
        y = x * scale + extra["shift"] - extra["more"][1]
        y = y if mask is None else y * mask
        return {"z": y, "a": [y + 1, None], "m": Pair(y.min(), y.max()), "count": 3}


def nested_inputs():
    return torch.randn(3), {"shift": torch.randn(3), "more": (torch.randn(1), torch.randn(3))}


def test_importing_the_adapter_does_not_import_pytorch():
    code = (
        "import sys, nnhal_torch as t; t.TorchAdapter().accepts(1); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_names_order_and_structure_are_the_sources(tmp_path):
    model = nnhal.compile(Nested(), nested_inputs(), options=REFERENCE)
    assert [x.name for x in model.model.inputs] == ["x", "shift", "more_0", "more_1"]
    assert [x.name for x in model.model.outputs] == ["z", "a_0", "low", "high"]
    x, extra = nested_inputs()
    expected = Nested()(x, extra)
    assert_same(model(x, extra), expected)
    assert_same(model(extra=dict(reversed(extra.items())), x=x, scale=2, mask=None), expected)
    model.model.save(tmp_path / "nested.nnhal")
    loaded = nnhal.compile(tmp_path / "nested.nnhal", options=REFERENCE)
    plain = expected | {"m": tuple(expected["m"])}
    assert_same(loaded(x, extra["shift"], *extra["more"]), plain)


def test_eleven_inputs_keep_their_order():
    inputs = [torch.full([1], float(i)) for i in range(11)]
    model = check(lambda *xs: torch.cat(xs), *inputs)
    assert [x.name for x in model.model.inputs] == [f"inputs_{i}" for i in range(11)]


def test_a_dataclass_and_a_size_come_back_as_such():
    batch = torch.export.Dim("batch")
    model = compiled(
        lambda x: (Summary(x.sum(), "hi"), len(x[0]) * x.shape[0]),
        torch.ones(3, 2),
        dynamic=({0: batch},),
    )
    summary, size = model(torch.ones(5, 2))
    assert (summary, size, type(size)) == (Summary(torch.tensor(10.0), "hi"), 10, int)


def test_other_arguments_are_constants():
    x, extra = nested_inputs()
    model = nnhal.compile(Nested(), (x, extra), {"scale": 5}, options=REFERENCE)
    for kwargs in ({"scale": 6}, {"scale": 5.0}, {}):
        with pytest.raises(nnhal.InvalidArgumentError, match="'scale' became the constant 5"):
            model(x, extra, **kwargs)
    assert_same(model(x, extra, scale=5), Nested()(x, extra, scale=5))


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, x, e: m(x), "extra"),
        (lambda m, x, e: m(x, e, mask=x), "mask"),
        (lambda m, x, e: m(x, e, other=x), "other"),
        (lambda m, x, e: m(x, x), "'extra' must be a dict"),
        (lambda m, x, e: m(x, {"shift": x}), "more"),
        (lambda m, x, e: m(x[None], e), "'x'"),
        (lambda m, x, e: m(x[:2], e), "'x'"),
        (lambda m, x, e: m(x.double(), e), "float64"),
        (lambda m, x, e: m(x.bfloat16(), e), "bfloat16"),
        (lambda m, x, e: m(x.to_sparse(), e), "(?i)sparse"),
    ],
)
def test_a_wrong_call_is_explained_and_the_next_works(call, words):
    x, extra = nested_inputs()
    model = nnhal.compile(Nested(), (x, extra), options=REFERENCE)
    with pytest.raises(nnhal.InvalidArgumentError, match=words):
        call(model, x, extra)
    assert_same(model(x, extra), Nested()(x, extra))


@pytest.mark.parametrize("index", [4, -1])
def test_an_embedding_index_out_of_range_is_an_invalid_argument(index):
    model = check(nn.Embedding(4, 2), torch.tensor([3]))
    with pytest.raises(nnhal.InvalidArgumentError, match="out of range"):
        model(torch.tensor([index]))


def test_any_memory_layout_works():
    module, x = nn.Conv2d(4, 2, 3), torch.randn(4, 4, 4, 4)
    model = compiled(module, x.to(memory_format=torch.channels_last))
    layouts = [x.transpose(1, 3), torch.randn(4, 4, 8, 4)[:, :, ::2], x[:1].expand(4, 4, 4, 4)]
    for given in (*layouts, x.to(memory_format=torch.channels_last), x.clone().requires_grad_()):
        assert_same(model(given), module(given))
    np.testing.assert_allclose(model(x.numpy()[::-1]), module(x.flip(0)).detach(), atol=1e-5)


def test_one_example_may_stand_for_two_inputs():
    x = torch.randn(3)
    check(lambda a, b: a - 2 * b, x, x, also=[(x, x + 1)])


def test_results_share_no_memory():
    weight, x = torch.ones(2), torch.zeros(2)
    model = compiled(lambda x: (x, weight, *[x + 1] * 2), x)
    first = model(x)
    for place, result in enumerate(first):
        result += 10 * place + 10
    assert [result[0].item() for result in first] == [10, 21, 31, 41]
    assert [result[0].item() for result in model(x)] == [0, 1, 1, 1]


def test_weights_are_a_snapshot_and_tied_ones_are_stored_once(tmp_path):
    module = nn.Sequential(nn.Embedding(500, 100), nn.Linear(100, 500, bias=False))
    module[1].weight = module[0].weight
    x = torch.tensor([1, 7])
    expected, model = module(x), nnhal.convert(module, (x,))
    module[0].weight.data.zero_()
    assert_same(nnhal.compile(model, options=REFERENCE)(x), expected)
    assert [op.source for op in model.ops] == ["0", "1"]
    model.save(tmp_path / "tied.nnhal")
    assert (tmp_path / "tied.nnhal").stat().st_size < 1.2 * 500 * 100 * 4


@pytest.mark.parametrize(
    ("module", "args", "error", "words"),
    [
        (nn.Linear(2, 2), (), nnhal.InvalidArgumentError, "example inputs"),
        (nn.Linear(2, 2), (torch.ones(3),), nnhal.InvalidArgumentError, "itself fails"),
        (
            Function(lambda x: x if x.sum() > 0 else -x),
            (torch.ones(2),),
            nnhal.UnsupportedError,
            "torch.cond",
        ),
        (
            Function(lambda x: torch.tensor(x.numpy() * 2)),
            (torch.ones(2),),
            nnhal.UnsupportedError,
            "cannot trace",
        ),
        (Function(lambda x: (x, object())), (torch.ones(2),), nnhal.UnsupportedError, "returns a"),
        (nn.ReLU(), (torch.ones(2).to_sparse(),), nnhal.UnsupportedError, "sparse"),
        (nn.Linear(2, 2, device="meta"), (torch.ones(2),), nnhal.Error, "meta"),
    ],
)
def test_what_cannot_be_exported_gets_a_typed_error(module, args, error, words):
    with pytest.raises(error, match=words):
        nnhal.convert(module, args)


@torch.inference_mode()
def test_a_module_made_in_inference_mode_converts():
    check(nn.Linear(3, 2), torch.randn(4, 3))


@pytest.mark.parametrize(("first", "second"), [(0.0, -0.0), (1, True), (1, 1.0), ({0.0}, {-0.0})])
def test_constants_that_are_only_equal_are_told_apart(first, second):
    x = torch.ones(2)
    model = compiled(lambda x, number: x * (min(number) if number == {0} else number), x, first)
    with pytest.raises(nnhal.InvalidArgumentError, match="became the constant"):
        model(x, second)


def test_a_constant_may_be_nan():
    x = torch.ones(2)
    assert compiled(torch.mul, x, float("nan"))(x, float("nan")).isnan().all()


def test_an_object_that_has_changed_is_another_constant():
    x, settings = torch.ones(2), SimpleNamespace(gain=2, table=np.ones(2))
    model = compiled(lambda x, given: x * given.gain * float(given.table[0]), x, settings)
    assert_same(model(x, settings), x * 2)
    for change in ({"gain": 3}, {"gain": 2, "table": np.zeros(2)}):
        vars(settings).update(change)
        with pytest.raises(nnhal.InvalidArgumentError, match="became the constant"):
            model(x, settings)


@pytest.mark.parametrize("form", ["module", "program"])
def test_no_later_write_reaches_a_model(form):
    class Holder(nn.Linear):
        def forward(self, x):
            self.total += 1
            return super().forward(x) + self.total + self.plain + outer + torch.from_numpy(table)

    module, x, outer, table = Holder(2, 2), torch.ones(2), torch.ones(2), np.ones(2, "float32")
    module.total, module.plain = nn.Buffer(torch.ones(2)), torch.ones(2)
    module.weight.data = torch.from_numpy(np.ones((2, 2), "float32"))
    expected = copy.deepcopy(module)(x)
    converted = (
        nnhal.convert(module, (x,))
        if form == "module"
        else nnhal.convert(torch.export.export(module, (x,)))
    )
    for tensor in (*module.parameters(), module.total, module.plain, outer):
        tensor.detach().numpy()[:] = 100
    table[:] = 100
    assert_same(nnhal.compile(converted, options=REFERENCE)(x), expected)


def test_zeros_keep_their_signs():
    def function(x):
        zeros = (0.0, -0.0)
        return [
            *(nn.functional.pad(x, (1, 1), value=zero) for zero in zeros),
            *(torch.full_like(x, zero) for zero in zeros),
            *(x.masked_fill(x > 0, zero) for zero in zeros),
            *(x * zero for zero in zeros),
            *(x * -0.0 + zero for zero in zeros),
            *(x * torch.tensor(zero) for zero in zeros),
            *(torch.copysign(x, zero) for zero in zeros),
            torch.arange(0, -2, -1.0),
        ]

    x = torch.tensor([1.0, -2.0])
    for ours, theirs in zip(compiled(function, x)(x), function(x), strict=True):
        assert ours.numpy().tobytes() == theirs.numpy().tobytes()
