import pytest
import torch
from torch import linalg
from torch.export import Dim

import nnhal
from tests.torch_adapter.checking import check_deployed


def test_systems_inverses_and_determinants_match():
    def function(a, y):
        lower = linalg.cholesky(a @ a.mT)
        solved = linalg.solve(a, y), torch.cholesky_solve(y, lower)
        return *solved, linalg.inv(a), linalg.det(a), *linalg.qr(y), linalg.matrix_exp(a * 3)

    a, y = torch.randn(2, 4, 4, dtype=torch.float64), torch.randn(2, 4, 3, dtype=torch.float64)
    model = check_deployed(function, a, y, tolerance=1e-10)
    with pytest.raises(nnhal.InvalidArgumentError, match=r"singular|positive-definite"):
        model(torch.zeros_like(a), y)


@pytest.mark.slow
def test_the_order_of_a_matrix_may_vary():
    order, also = Dim("n", min=2), [(torch.randn(40, 40, dtype=torch.float64),)]
    a = torch.randn(3, 3, dtype=torch.float64)
    function = lambda a: (linalg.inv(a), *linalg.slogdet(a))  # noqa: E731
    check_deployed(function, a, dynamic=({0: order, 1: order},), also=also, tolerance=1e-10)
