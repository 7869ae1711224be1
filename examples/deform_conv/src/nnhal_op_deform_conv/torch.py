"""Registers `example::deform_conv` with PyTorch, for eager calls and for export."""

import nnhal_torch
from nnhal_op_deform_conv.prototype import DeformConv

deform_conv = nnhal_torch.custom_op(DeformConv)
