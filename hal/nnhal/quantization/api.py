"""`nnhal.quantize`."""

from typing import Literal

from nnhal.errors import InvalidArgumentError
from nnhal.model.model import Model, caller_of, network_of
from nnhal.quantization.weights import with_packed_weights

_BITS = {"int4": 4, "int8": 8}


def quantize(model: Model, *, weights: Literal["int4", "int8"] = "int8") -> Model:
    """A model like `model`, with the weights of its linear layers and embeddings in fewer bits.

    Those layers round their inputs to 8 bits as they run. Inputs and outputs keep their types.
    """
    if not isinstance(model, Model):
        raise InvalidArgumentError(
            f"quantize takes a nnhal.Model, not a {type(model).__name__}: call nnhal.convert first"
        )
    if not isinstance(weights, str) or weights not in _BITS:
        raise InvalidArgumentError(f"`weights` must be 'int4' or 'int8', not {weights!r}")
    return Model(with_packed_weights(network_of(model), _BITS[weights]), caller_of(model))
