"""The PyTorch adapter. Importing this package does not import PyTorch."""

from nnhal_torch.adapter import TorchAdapter

__all__ = ["TorchAdapter"]
