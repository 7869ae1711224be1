"""nnhal's adapter for TensorFlow and Keras. Importing it imports neither."""

from nnhal_tensorflow.adapter import TensorFlowAdapter

__all__ = ["TensorFlowAdapter"]
