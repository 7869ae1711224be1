import pytest
import torch
from torch.nn import functional

from tests.torch_adapter.checking import check


@pytest.mark.parametrize(
    ("mode", "sizes", "aligned"),
    [("bilinear", (5, 4), False), ("bicubic", (5, 4), True), ("nearest", (3, 1, 4), False)],
)
def test_places_inside_and_outside(mode, sizes, aligned):
    def sampled(x, grid):
        return [
            functional.grid_sample(x, grid, mode, padding, aligned)
            for padding in ("zeros", "border", "reflection")
        ]

    check(sampled, torch.randn(2, 3, *sizes), torch.randn(2, *[6] * len(sizes), len(sizes)))
