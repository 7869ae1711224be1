import pytest
import torch
from torch import nn
from torch._higher_order_ops.associative_scan import associative_scan
from torch._higher_order_ops.map import map as map_rows
from torch._higher_order_ops.scan import scan
from torch.export import Dim
from torch.nn.attention import flex_attention as flex

from tests.torch_adapter.checking import check_deployed, types

pytestmark = pytest.mark.filterwarnings("ignore:flex_attention called without")
LENGTH = Dim("length", min=2)


def test_scan_and_map_are_loops_of_any_length():
    class Looping(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            def step(carry, row):
                new = (self.layer(carry) + row).tanh()
                return new, (new * 2, row.argmax())

            last, rows = scan(step, x[:, 0].clone(), x, dim=1, reverse=True)
            return last, rows, map_rows(lambda row, y: (row @ y.T, row.sum()), x, last)

    x = torch.randn(2, 9, 3)
    model = check_deployed(Looping(), x[:, :4].clone(), dynamic=({1: LENGTH},), also=[(x,)])
    assert types(model).count("While") == 2


@pytest.mark.slow
def test_an_associative_scan_matches():
    def function(a, b):
        join = lambda x, y: (x[0] * y[0], x[1] * y[0] + y[1])  # noqa: E731
        return associative_scan(join, (a, b), 1, combine_mode="generic")

    check_deployed(function, torch.rand(2, 7), torch.randn(2, 7))


def heads(length=6, groups=4):
    return torch.randn(2, 4, length, 8), *torch.randn(2, 2, groups, length, 8).unbind()


@pytest.mark.slow
def test_flex_attention_with_a_mask_is_one_attention():
    # The first row sees no key.
    mask = flex.create_block_mask(lambda b, h, q, k: (q > k) & (q - k < 3), None, None, 6, 6, "cpu")

    def function(q, k, v):
        return flex.flex_attention(q, k, v, block_mask=mask, enable_gqa=True)

    assert "Attention" in types(check_deployed(function, *heads(groups=2)))


@pytest.mark.slow
def test_flex_attention_reads_tensors_in_its_functions():
    slopes, table = torch.rand(4), torch.randn(4, 6)

    def function(q, k, v, documents):
        def score(s, b, h, i, j):
            return 5 * (s / 5).tanh() + slopes[h] * (j - i) + table[h][j]

        def visible(b, h, i, j):
            return (documents[b, i] == documents[b, j]) & (documents[b, i] > 0)

        mask = flex.create_block_mask(visible, 2, None, 6, 6, "cpu")
        wanted = flex.AuxRequest(lse=True)
        y, more = flex.flex_attention(q, k, v, score, mask, scale=0.7, return_aux=wanted)
        return y, more.lse

    first, second = torch.randint(3, (2, 2, 6))
    check_deployed(function, *heads(), first, also=[(*heads(), second)])


@pytest.mark.slow
def test_flex_attention_takes_any_length():
    def function(q, k, v):
        return flex.flex_attention(
            q, k, v, lambda s, b, h, i, j: torch.where(i >= j, s, -torch.inf)
        )

    check_deployed(function, *heads(), dynamic=(({2: LENGTH},) * 3,), also=[heads(11)])
