"""Inverses, determinants and linear systems, from the factorizations."""

from typing import Any

import torch

from nnhal_torch.internals import aten
from nnhal_torch.lowerings.registry import rewrites

_solve = torch.linalg.solve_triangular


def _identity(like: Any, columns: Any = None) -> Any:
    rows = like.shape[-2]
    ones = torch.arange(rows)[:, None] == torch.arange(rows if columns is None else columns)
    return ones.to(like.dtype).expand(*like.shape[:-2], *ones.shape)


@rewrites(aten.linalg_lu.default)
def lu(x: Any, *, pivot: bool = True) -> Any:
    return tuple(torch.lu_unpack(*torch.linalg.lu_factor_ex(x, pivot=pivot)[:2]))


@rewrites(aten.linalg_lu_solve.default)
def lu_solve(lu: Any, pivots: Any, y: Any, *, left: bool = True, adjoint: bool = False) -> Any:
    if not left:
        return lu_solve(lu, pivots, y.mT, adjoint=not adjoint).mT
    permutation, x = torch.lu_unpack(lu.double(), pivots, unpack_data=False)[0], y.double()
    lu = lu.double()
    if adjoint:
        x = permutation @ _solve(
            lu.mT, _solve(lu.mT, x, upper=False), upper=True, unitriangular=True
        )
    else:
        x = _solve(lu, _solve(lu, permutation.mT @ x, upper=False, unitriangular=True), upper=True)
    return x.to(y.dtype)


@rewrites(aten._linalg_solve_ex.default)
def solve(a: Any, y: Any, *, left: bool = True, check_errors: bool = False) -> Any:
    lu, pivots, info = torch.linalg.lu_factor_ex(a.double(), check_errors=check_errors)
    vectors = y.ndim == 1 or (y.ndim == a.ndim - 1 and y.shape == a.shape[:-1])
    x = lu_solve(lu, pivots, y.unsqueeze(-1) if vectors else y, left=left)
    return x.squeeze(-1) if vectors else x, lu.to(a.dtype), pivots, info


@rewrites(aten.linalg_inv_ex.default)
def inverse(a: Any, *, check_errors: bool = False) -> Any:
    x, _, _, info = solve(a, _identity(a), check_errors=check_errors)
    return x, info


def _factors_of_determinant(a: Any) -> tuple[Any, Any, Any]:
    lu, pivots, _ = torch.linalg.lu_factor_ex(a.double())
    swapped = pivots != torch.arange(1, a.shape[-1] + 1)
    diagonal = torch.where(_identity(lu) != 0, lu, 0).sum(-1)
    return torch.where(swapped, -diagonal, diagonal), lu.to(a.dtype), pivots


@rewrites(aten._linalg_det.default)
def determinant(a: Any) -> Any:
    factors, *rest = _factors_of_determinant(a)
    return factors.prod(-1).to(a.dtype), *rest


@rewrites(aten._linalg_slogdet.default)
def log_determinant(a: Any) -> Any:
    factors, *rest = _factors_of_determinant(a)
    return factors.sign().prod(-1).to(a.dtype), factors.abs().log().sum(-1).to(a.dtype), *rest


@rewrites(aten.triangular_solve.default)
def triangular_solve(
    y: Any, a: Any, upper: bool = True, transpose: bool = False, unitriangular: bool = False
) -> Any:
    x = _solve(a.mT if transpose else a, y, upper=upper != transpose, unitriangular=unitriangular)
    return x, a.expand(*x.shape[:-2], *a.shape[-2:]).clone()


@rewrites(aten.cholesky.default)
def cholesky(a: Any, upper: bool = False) -> Any:
    return torch.linalg.cholesky(a, upper=upper)


@rewrites(aten.cholesky_solve.default)
def cholesky_solve(y: Any, factor: Any, upper: bool = False) -> Any:
    lower = (factor.mT if upper else factor).double()
    return _solve(lower.mT, _solve(lower, y.double(), upper=False), upper=True).to(y.dtype)


@rewrites(aten.cholesky_inverse.default)
def cholesky_inverse(factor: Any, upper: bool = False) -> Any:
    return cholesky_solve(_identity(factor), factor, upper)


@rewrites(aten.linalg_householder_product.default)
def householder_product(vectors: Any, taus: Any) -> Any:
    return torch.ormqr(vectors, taus, _identity(vectors, vectors.shape[-1]))


@rewrites(aten.linalg_qr.default)
def qr(a: Any, mode: str = "reduced") -> Any:
    vectors, taus = torch.geqrf(a.double())
    count = a.shape[-2] if mode == "complete" else taus.shape[-1]
    q = a.new_zeros(0) if mode == "r" else torch.ormqr(vectors, taus, _identity(vectors, count))
    return q.to(a.dtype), vectors.narrow(-2, 0, count).triu().to(a.dtype)
