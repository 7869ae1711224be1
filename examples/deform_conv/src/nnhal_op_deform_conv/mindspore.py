"""Gives the operator as a primitive of MindSpore, for eager calls and for export."""

import nnhal_mindspore
from nnhal_op_deform_conv.prototype import DeformConv

deform_conv = nnhal_mindspore.custom_primitive(DeformConv)
