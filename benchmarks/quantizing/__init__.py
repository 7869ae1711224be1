"""`nnhal.quantize` against the tools of ONNX Runtime and OpenVINO."""
