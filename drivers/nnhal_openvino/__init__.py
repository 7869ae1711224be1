"""The `openvino` driver: one device for each that OpenVINO reports."""

from nnhal_openvino.driver import OpenVinoDriver

__all__ = ["OpenVinoDriver"]
