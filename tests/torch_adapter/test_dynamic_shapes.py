import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import REFERENCE, assert_same, check, compiled, types


def inputs(*shapes):
    return [(torch.randn(shape),) for shape in shapes]


def test_names_and_bounds_are_kept_from_an_example_of_size_one():
    dynamic = {"input": {0: Dim("batch", min=1, max=8), 1: Dim("length")}}
    also = inputs((8, 5, 4), (1, 1, 4), (2, 0, 4))
    model = check(nn.Linear(4, 3), torch.randn(1, 1, 4), dynamic=dynamic, also=also)
    assert model.model.inputs[0].shape == ("batch", "length", 4)
    assert model.model.outputs[0].shape == ("batch", "length", 3)
    with pytest.raises(nnhal.InvalidArgumentError, match="batch"):
        model(torch.randn(9, 1, 4))


def test_derived_sizes_are_related():
    n = Dim("n")
    x, y = torch.randn(3), torch.randn(7)
    also = [(torch.randn(1), torch.randn(3))]
    model = check(lambda x, y: x + y[1::2], x, y, dynamic=({0: n}, {0: 2 * n + 1}), also=also)
    assert model.model.inputs[1].shape == ("2*n + 1",)
    with pytest.raises(nnhal.InvalidArgumentError):
        model(x, torch.randn(9))


def test_automatic_sizes_settle_as_the_code_needs():
    bias, auto = torch.randn(5, 4), [Dim.AUTO] * 3
    x = torch.randn(2, 1, 4)
    model = check(lambda x: x + bias, x, dynamic=(auto,), also=inputs((1, 1, 4), (7, 1, 4)))
    assert model.model.inputs[0].shape == ("inputs_0_0", 1, 4)


def test_a_branch_on_size_one_or_zero_is_followed():
    def function(x):
        if x.shape[0] == 0:
            return x.sum(0) - 1
        return x[0] * 5 if x.shape[0] == 1 else x.std(0)

    also = inputs((1, 3), (0, 3), (2, 3))
    for example in inputs((4, 3), (1, 3)):
        check(function, *example, dynamic=({0: Dim("n")},), also=also)


def test_a_branch_that_changes_nothing_leaves_no_condition():
    def function(x):
        return x.softmax(-1) if x.shape[1] > 1 else x.contiguous().softmax(-1)

    model = check(function, torch.randn(1, 3, 4), dynamic=({1: Dim("n")},), also=inputs((1, 1, 4)))
    assert "If" not in types(model)


@pytest.mark.parametrize(
    ("function", "bad"),
    [
        (lambda x: x * 2 if x.shape[0] > 4 else x, 3),
        (lambda x: x.reshape(-1, 2), 7),
        (lambda x: x.squeeze(), 1),
        (lambda x: x.chunk(2), 1),
        (lambda x: x[5], 4),
    ],
)
def test_sizes_that_tracing_ruled_out_are_rejected(function, bad):
    model = check(function, torch.randn(6), dynamic=({0: Dim("n")},), also=inputs(8))
    with pytest.raises(nnhal.InvalidArgumentError):
        model(torch.randn(bad))


def test_arithmetic_on_sizes_matches():
    def function(x):
        height, width = x.shape[2:]
        return (
            x / width**0.5 + torch.arange(height)[:, None] / height,
            x[..., : width // 2, -3:],
            F.pad(x, (0, -width % 4)),
            F.interpolate(x, scale_factor=1.5, mode="bilinear"),
            F.interpolate(x, scale_factor=1.3),
            F.adaptive_avg_pool2d(x, 3),
            F.max_pool2d(x, 3, 2, 1, ceil_mode=True),
            x.roll(2, 3).tril().flatten(1),
        )

    dynamic = ({0: Dim("n"), 2: Dim("h", min=4), 3: Dim("w", min=4)},)
    check(
        function,
        torch.randn(2, 2, 8, 9),
        dynamic=dynamic,
        also=inputs((1, 2, 5, 10), (3, 2, 11, 4)),
    )


@pytest.mark.parametrize(
    ("dynamic", "words"),
    [
        ({"other": {0: Dim("n")}}, "must be about"),
        (({5: Dim("n")},), "has 2 axes"),
        (({0: Dim("n", max=2)},), "is 3 in the example"),
        (({0: Dim("n"), 1: Dim("n")},), "n = 3"),
        (({1: Dim("n")},), "fixes it at 4"),
        (({1: Dim.DYNAMIC},), "fixes it at 4"),
        (({0: 2.5},), "or a torch.export.Dim"),
        ((None, None), "an entry for each"),
    ],
)
def test_wrong_dynamic_shapes_are_explained(dynamic, words):
    with pytest.raises(nnhal.InvalidArgumentError, match=words):
        compiled(nn.Linear(4, 2), torch.randn(3, 4), dynamic=dynamic)


def test_a_shapes_collection_works():
    module, x, shapes = nn.Linear(4, 2), torch.randn(3, 4), torch.export.ShapesCollection()
    shapes[x] = {0: Dim("rows")}
    model = nnhal.compile(module, (x,), dynamic_shapes=shapes, options=REFERENCE)
    assert_same(model(x[:2]), module(x[:2]))


def test_unnamed_sizes_keep_their_relation_when_the_example_is_small():
    def function(past, mask):
        whole = F.pad(past, (0, 1))
        missing = whole.shape[0] - mask.shape[0]
        return whole * (F.pad(mask, (0, missing)) if missing > 0 else mask)

    calls = [(torch.randn(n), torch.randn(n + 1)) for n in (1, 0, 6)]
    check(function, *calls[0], dynamic=([Dim.AUTO], [Dim.AUTO]), also=calls[1:])


@pytest.mark.parametrize(
    "layer",
    [nn.BatchNorm1d(3), nn.InstanceNorm1d(3), nn.GroupNorm(1, 3), nn.MaxPool1d(2), nn.PReLU(3)],
)
def test_a_slice_may_be_longer_than_its_axis(layer):
    class Head(nn.Sequential):
        def forward(self, x):
            return super().forward(x[..., :5])

    also = inputs((2, 2, 5), (2, 2, 4), (2, 2, 11))
    module, dynamic = Head(nn.Conv1d(2, 3, 3), layer), ({2: Dim("n", min=4)},)
    check(module, torch.randn(2, 2, 8), dynamic=dynamic, also=also)


def test_a_slice_that_is_reshaped_may_take_all_of_its_axis():
    also = inputs((2, 5), (2, 3), (2, 11))
    check(lambda x: x[:, :5].flatten(), torch.randn(2, 8), dynamic=({1: Dim("n")},), also=also)


N = Dim("n")


@pytest.mark.parametrize(
    "dynamic", [({0: N},), (({0: N},),), ([[N]],), ([N],), {"inputs": ({0: N},)}], ids=str
)
def test_one_starred_argument_may_be_described_alone_or_in_its_tuple(dynamic):
    check(torch.exp, torch.randn(3), dynamic=dynamic, also=inputs(5))


@pytest.mark.parametrize("dynamic", [({0: N},), ({"x": {0: N}},), {"x": {0: N}}], ids=str)
def test_one_keyword_argument_may_be_described_alone_or_in_its_dict(dynamic):
    class Keywords(nn.Module):
        def forward(self, **given):
            return given["x"].exp()

    model = nnhal.convert(Keywords(), (), {"x": torch.randn(3)}, dynamic_shapes=dynamic)
    assert model.inputs[0].shape == ("n",)


def test_results_that_are_only_equal_are_not_taken_for_the_same():
    model = check(
        lambda x: (x * 2, True if x.shape[0] == 1 else 1), torch.randn(3), dynamic=({0: N},)
    )
    with pytest.raises(nnhal.InvalidArgumentError, match="needs sizes"):
        model(torch.randn(1))
