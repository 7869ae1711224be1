"""PyTorch's recurrent layers, whose Python code reads a packed sequence's batch from its data."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partialmethod
from typing import Any
from unittest import mock

from torch import nn
from torch.ao.nn.quantized.dynamic.modules import rnn as quantized

from nnhal_torch.lowerings.sequences import batch_of

_CHECKING = (nn.RNNBase, nn.LSTM, quantized.RNNBase, quantized.LSTM, quantized.GRU)


@contextmanager
def traceable_recurrent_layers() -> Iterator[None]:
    with ExitStack() as undo:
        for layer in _CHECKING:
            check = partialmethod(_check_unless_packed, layer.check_forward_args)
            undo.enter_context(mock.patch.object(layer, "check_forward_args", check))
        for layer in (quantized.LSTM, quantized.GRU):
            undo.enter_context(mock.patch.object(layer, "forward_packed", _forward_packed))
        yield


def _check_unless_packed(self: Any, check: Any, x: Any, hidden: Any, batch_sizes: Any) -> None:
    """The lowering checks the same."""
    if batch_sizes is None:
        check(self, x, hidden, batch_sizes)


def _forward_packed(self: Any, packed: Any, start: Any = None) -> Any:
    data, batch_sizes, order, undone = packed
    y, last = self.forward_impl(data, start, batch_sizes, batch_of(batch_sizes), order)
    return type(packed)(y, batch_sizes, order, undone), self.permute_hidden(last, undone)
