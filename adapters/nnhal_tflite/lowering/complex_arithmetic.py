"""The operators that compute with complex tensors, which are pairs of real ones."""

from collections.abc import Callable

import numpy as np

from nnhal import Builder, UnsupportedError
from nnhal.adapter import Complex, complex_numbers
from nnhal_tflite.lowering.operation import Item, Operation

_ARITHMETIC: dict[str, Callable[[Builder, Complex, Complex], Complex]] = {
    "ADD": lambda b, x, y: Complex(b.add(x.real, y.real), b.add(x.imaginary, y.imaginary)),
    "SUB": lambda b, x, y: Complex(b.sub(x.real, y.real), b.sub(x.imaginary, y.imaginary)),
    "MUL": complex_numbers.multiply,
    "DIV": complex_numbers.divide,
}


def on_complex(op: Operation) -> Item | None:
    """The result of a cast or of arithmetic that takes or gives a complex tensor, or else None."""
    given = [item for item in op.inputs if isinstance(item, Complex)]
    if op.name in _ARITHMETIC and given:
        if op.activation != "NONE":
            raise UnsupportedError("a complex result cannot have a fused activation")
        return _ARITHMETIC[op.name](op.b, *given)
    if op.name != "CAST":
        return None
    if op.outputs[0].type == "COMPLEX64":
        z = given[0] if given else complex_numbers.as_complex(op.b, op.raw(0))
        return z.map(lambda part: op.b.to(part, np.float32))
    return op.b.to(given[0].real, op.output_dtype()) if given else None
