"""The operators that are computed in float32 when they are given float16.

PyTorch's kernels round once, at the end. Where nnhal spells one of them in several operators, each
would round, and could overflow. PyTorch's own decompositions see to this themselves.
"""

from collections.abc import Callable
from typing import Any

import torch

from nnhal_torch.internals import aten, pytree


def _always(*args: Any, **kwargs: Any) -> bool:
    return True


def _is_mixed(*args: Any, **kwargs: Any) -> bool:
    """Statistics, parameters and masks may be float32, and beyond the range of float16."""
    return any(getattr(x, "dtype", None) == torch.float32 for x in (*args, *kwargs.values()))


def _is_not_linear(bias: Any, x: Any, y: Any, *, beta: Any = 1, alpha: Any = 1) -> bool:
    return not (beta == alpha == 1 and bias.ndim == 1)


def _has_no_plain_statistics(*args: Any) -> bool:
    return args[3] is None or _is_mixed(*args)


_ALWAYS = """
    addbmm addmv baddbmm bilinear _cdist_forward _pdist_forward
    std std_mean var_mean logcumsumexp hypot softplus mvlgamma
    avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d
    _adaptive_avg_pool2d _adaptive_avg_pool3d _upsample_bilinear2d_aa _upsample_bicubic2d_aa
    scatter_reduce index_reduce
    native_batch_norm native_group_norm native_layer_norm
"""
_WHEN: dict[Any, Callable[..., bool]] = {
    **{getattr(aten, name): _always for name in _ALWAYS.split()},
    aten.addmm: _is_not_linear,
    aten.batch_norm: _has_no_plain_statistics,
    aten.group_norm: _is_mixed,
    aten.layer_norm: _is_mixed,
    aten.rms_norm: _is_mixed,
    aten.scaled_dot_product_attention: _is_mixed,
}


def widens(op: Any, args: Any, kwargs: Any) -> bool:
    when = _WHEN.get(op.overloadpacket)
    return bool(when and any(map(_is_half, args)) and when(*args, **kwargs))


def widened(operands: Any) -> Any:
    return pytree.tree_map(lambda x: x.float() if _is_half(x) else x, operands)


def _is_half(x: Any) -> bool:
    return isinstance(x, torch.Tensor) and x.dtype in (torch.float16, torch.bfloat16)
