"""Runs `.tflite` files, with neither TensorFlow nor LiteRT installed."""

from nnhal_tflite.adapter import TFLiteAdapter
from nnhal_tflite.delegate import delegate_path
from nnhal_tflite.interpreter import Interpreter, OpResolverType

__all__ = ["Interpreter", "OpResolverType", "TFLiteAdapter", "delegate_path"]
