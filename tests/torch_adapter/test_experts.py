import pytest
import torch
import transformers.integrations.moe  # noqa: F401  It defines its operator.
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import CPU, check


def ends(*rows):
    return torch.tensor(rows, dtype=torch.int32)


def test_each_expert_multiplies_its_own_rows():
    weights = torch.randn(3, 8, 5)
    x = torch.randn(6, 8)
    # Even shares, idle experts, and rows that no expert takes.
    also = [(x, ends(0, 0, 6)), (x, ends(1, 1, 4)), (torch.randn(2, 8), ends(2, 2, 2))]
    model = check(
        lambda x, ends: torch.ops.transformers.grouped_mm_fallback(x, weights, ends),
        x,
        ends(2, 4, 6),
        dynamic=(({0: Dim("rows", min=1)}, None),),
        also=also,
        options=CPU,
    )
    for wrong in (ends(4, 2, 6), ends(2, 4, 7), ends(-1, 4, 6)):
        with pytest.raises(nnhal.InvalidArgumentError):
            model(x, wrong)


def test_pytorchs_grouped_product_matches():
    x, weights = torch.randn(6, 8).bfloat16(), torch.randn(3, 16, 8).bfloat16()

    def products(x, weights, ends):
        batch = x.view(3, 2, 8)
        return torch._grouped_mm(x, weights.mT, ends), torch._grouped_mm(batch, weights.mT)

    also = [(x, weights, ends(0, 5, 6))]
    check(products, x, weights, ends(2, 4, 6), also=also, tolerance=1e-2, options=CPU)
