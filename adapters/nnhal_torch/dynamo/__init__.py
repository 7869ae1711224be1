"""The backend behind `torch.compile(model, backend="nnhal")`, for inference."""

from nnhal_torch.dynamo.frames import backend

__all__ = ["backend"]
