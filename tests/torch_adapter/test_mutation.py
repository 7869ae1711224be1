import copy
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import nnhal
from tests.torch_adapter.checking import assert_same, check, compiled, examples

VIEWS = [
    lambda x: x.transpose(0, -1),
    lambda x: x[1:],
    lambda x: x[..., ::2],
    lambda x: x[None][0],
    lambda x: x.reshape(-1),
    lambda x: x.contiguous(),
    lambda x: x.chunk(2)[-1] if len(x) else x,
    lambda x: x.diagonal() if x.ndim > 1 else x,
    lambda x: x.float().detach(),
    lambda x: x.clone(),
]
CHAINS = st.lists(st.sampled_from(VIEWS), max_size=3)


@examples(20)
@given(CHAINS, CHAINS)
def test_a_write_through_a_view_reaches_every_other_view(first, second):
    def function(x):
        a = b = base = x * 2
        for view in first:
            a = view(a)
        for view in second:
            b = view(b)
        before = b + 0
        a.mul_(3).add_(1)
        b[:1] = 7
        return base, a, b, before

    check(function, torch.randn(4, 3, 4))


def test_out_arguments_and_reshaping_in_place_match():
    def function(x):
        y, z = torch.empty(0), torch.tensor([1.0, 2.0])
        torch.add(x, 1, out=y)
        z += x[0]
        count = (y > 1).sum().item()
        y.unsqueeze_(0).zero_()
        return y, z, torch.full([1], count), y.nonzero()

    check(function, torch.randn(3, 2))


class Counter(nn.Module):
    def __init__(self, step):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.register_buffer("hidden", torch.ones(3), persistent=False)
        self.plain, self.calls, self.last, self.step = torch.zeros(3), 0, None, step
        self.box = SimpleNamespace(history=[])

    def forward(self, x):
        self.step(self, x)
        return x + self.total + self.hidden + self.plain + self.calls


@pytest.mark.parametrize(
    "step",
    [
        lambda m, x: m.total.add_(x),
        lambda m, x: m.total[1:].copy_(m.total[:-1] + x[1:]),
        lambda m, x: setattr(m, "hidden", m.hidden * 0.5 + x),
        lambda m, x: m.plain.add_(1),
        lambda m, x: m.total.data.add_(x),
    ],
)
def test_a_tensor_that_forward_updates_becomes_state(step):
    module = nn.Sequential(Counter(step))
    twin, x = copy.deepcopy(module), torch.randn(3)
    model = compiled(module, x)
    expected = [twin(x) for _ in range(3)]
    assert_same([model(x) for _ in range(3)], expected)
    assert_same(model.instance()(x), expected[0])
    model.reset_state()
    assert_same(model(x), expected[0])
    assert_same(module(x), expected[0])


@pytest.mark.parametrize(
    ("step", "words"),
    [
        (lambda m, x: setattr(m, "plain", m.plain + x), "assigns to plain"),
        (lambda m, x: setattr(m, "calls", m.calls + 1), "assigns to calls"),
        (lambda m, x: setattr(m, "last", x), "assigns to last"),
        (lambda m, x: setattr(m, "fresh", x), "assigns to fresh"),
        (lambda m, x: m.box.history.append(x), "assigns to box"),
        (lambda m, x: setattr(m, "total", x.sum()), "keeps its shape"),
        (lambda m, x: setattr(m.total, "data", m.total + x), "data"),
        (lambda m, x: x[0].zero_(), "input 'x'"),
    ],
)
def test_a_change_that_the_model_cannot_make_is_refused(step, words):
    module, x = Counter(step), torch.ones(3)
    names = set(vars(module))
    with pytest.raises(nnhal.UnsupportedError, match=words):
        compiled(module, x)
    assert (set(vars(module)), module.calls, module.last, module.box.history) == (
        names,
        0,
        None,
        [],
    )
    assert_same([x, module.plain], [torch.ones(3), torch.zeros(3)])


def test_an_attribute_that_is_only_overwritten_is_harmless():
    with pytest.warns(FutureWarning):
        module = nn.utils.weight_norm(nn.Linear(3, 2))
    check(module, torch.randn(4, 3))


def test_a_buffers_old_content_can_be_returned():
    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("previous", torch.zeros(1))

        def forward(self, x):
            y, self.previous = self.previous, x
            return y

    model = compiled(Delay(), torch.ones(1))
    assert [model(torch.tensor([x])).item() for x in (1.0, 2.0, 3.0)] == [0, 1, 2]


def test_tensors_cannot_hide_in_arguments():
    x = torch.ones(2)
    with pytest.raises(nnhal.UnsupportedError, match="only read"):
        compiled(lambda cache: cache.setdefault("new", cache["old"] + 1), {"old": x})
    with pytest.raises(nnhal.UnsupportedError, match="holds tensors"):
        compiled(lambda box: box.x + 1, SimpleNamespace(x=x))


@pytest.mark.slow
def test_an_embedding_shortens_the_rows_that_it_looks_up():
    table, ids = nn.Embedding(6, 4, max_norm=1.5), torch.tensor([[1, 3, 1], [0, 3, 4]])
    model = compiled(table, ids)
    assert_same([model(ids), model(5 - ids)], [table(ids), table(5 - ids)])
