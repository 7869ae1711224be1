"""Deformable convolution for nnhal."""

from nnhal_op_deform_conv.prototype import DeformConv

__all__ = ["DeformConv"]
