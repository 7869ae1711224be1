"""The `onnxruntime` driver: one device for each of ONNX Runtime's execution providers."""

from nnhal_onnxruntime.driver import OnnxRuntimeDriver

__all__ = ["OnnxRuntimeDriver"]
