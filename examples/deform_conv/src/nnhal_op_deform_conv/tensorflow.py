"""The operator as a function for TensorFlow, which TFLite's converter keeps as a custom code."""

import nnhal_tensorflow
from nnhal_op_deform_conv.prototype import DeformConv

deform_conv = nnhal_tensorflow.custom_function(DeformConv)
