"""The caller's own buffers for a call's outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nnhal.errors import InvalidArgumentError
from nnhal.execution.binding import quoted
from nnhal.graph import dims
from nnhal.graph.dims import Sizes
from nnhal.graph.types import Array, TensorType
from nnhal.model.network import Network


class Destinations:
    """`arrays` has the buffers by the position of their output, all checked.

    A size that only the run decides is checked by `fill`.
    """

    def __init__(
        self, network: Network, given: Mapping[str, Any], inputs: Sequence[Array], sizes: Sizes
    ) -> None:
        names = self._names = network.output_names
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"`outputs` must map output names, of {quoted(names)}, to buffers, "
                f"but is a {type(given).__name__}"
            )
        if unknown := [name for name in given if name not in names]:
            raise InvalidArgumentError(
                f"unknown output {quoted(unknown)}: the model gives {quoted(names)}"
            )
        self.arrays: dict[int, Array] = {}
        others = [("input", *pair) for pair in zip(network.input_names, inputs, strict=True)]
        for index, name in enumerate(names):
            if name in given:
                array = self.arrays[index] = _as_buffer(name, given[name])
                if problem := _problem(array, network.graph.outputs[index].type, sizes):
                    raise InvalidArgumentError(f"output '{name}': {problem}")
                for role, other_name, other in others:
                    if np.may_share_memory(array, other):
                        raise InvalidArgumentError(
                            f"output '{name}': the buffer overlaps {role} '{other_name}'"
                        )
                others.append(("output", name, array))

    def check(self, results: Sequence[Array]) -> None:
        for index, array in self.arrays.items():
            if array.shape != results[index].shape:
                raise InvalidArgumentError(
                    f"output '{self._names[index]}': expected the shape "
                    f"{list(results[index].shape)}, got a buffer of the shape {list(array.shape)}"
                )

    def fill(self, results: list[Array]) -> None:
        """Copies the results that were not computed in place, and puts the buffers among them."""
        for index, array in self.arrays.items():
            if results[index] is not array:
                np.copyto(array, results[index])
                results[index] = array


def _as_buffer(name: str, tensor: Any) -> Array:
    """A view of the tensor's memory, and never a copy."""
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor)
    try:
        if hasattr(tensor, "__dlpack__"):
            return np.from_dlpack(tensor)
        return np.asarray(memoryview(tensor))
    except Exception as error:
        raise InvalidArgumentError(
            f"output '{name}': expected a NumPy array, or host memory that DLPack or the buffer "
            f"protocol can share, but got a {type(tensor).__name__}: {error}"
        ) from error


def _problem(array: Array, expected: TensorType, sizes: Sizes) -> str | None:
    shape = (
        [
            dims.evaluate(dim, sizes)
            if all(s.name in sizes for s in dims.symbols_of([dim]))
            else None
            for dim in expected.shape
        ]
        if expected.symbols
        else expected.shape
    )
    fits = len(shape) == array.ndim and all(
        size in (None, given) for size, given in zip(shape, array.shape, strict=True)
    )
    if array.dtype != expected.dtype or not fits:
        spelled = ", ".join("?" if size is None else str(size) for size in shape)
        return f"expected {expected.dtype}[{spelled}], got {array.dtype}{list(array.shape)}"
    flags = array.flags
    if not flags.writeable:
        return "the buffer is read-only"
    if not flags.c_contiguous:
        return "the buffer must be contiguous, in row-major order"
    return None if flags.aligned else "the buffer must be aligned to its elements' size"
