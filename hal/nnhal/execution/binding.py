"""Checks a call's tensors against a model's inputs, and reads the symbolic sizes off them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from nnhal.adapter.registry import adapter_of_tensor
from nnhal.errors import Error, InvalidArgumentError
from nnhal.execution.steps import bind
from nnhal.graph import dims
from nnhal.graph.sizing import solution_order
from nnhal.graph.types import Array, TensorType
from nnhal.model.network import Network

# The kinds of Python number that each kind of element type takes.
_NUMBERS = {"b": "b", "i": "iu", "u": "iu", "f": "iuf"}


class Binder:
    def __init__(self, network: Network) -> None:
        self._names = network.input_names
        self._types = [value.type for value in network.graph.inputs[: len(self._names)]]
        self._owners = [i for i, tensor in enumerate(self._types) for _ in tensor.shape]
        self._order = solution_order(dim for tensor in self._types for dim in tensor.shape)
        self._shapes = [tensor.shape for tensor in self._types]
        kinds = {shape: kind for kind, shape in enumerate(dict.fromkeys(self._shapes))}
        self._distinct, self._kinds = list(kinds), [kinds[shape] for shape in self._shapes]
        self._ranks = [tensor.rank for tensor in self._types]

    def by_name(self, given: Mapping[str, Any]) -> list[Any]:
        """The entries of `given`, in the order of the inputs."""
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"expected a mapping from the input names {quoted(self._names)}, "
                f"got a {type(given).__name__}"
            )
        if len(given) == len(self._names):
            try:
                return [given[name] for name in self._names]
            except KeyError:
                pass
        missing = [name for name in self._names if name not in given]
        unknown = [name for name in given if name not in self._names]
        problems = [f"missing input {quoted(missing)}"] * bool(missing)
        problems += [f"unknown input {quoted(unknown)}"] * bool(unknown)
        raise InvalidArgumentError(f"{'; '.join(problems)}: the model takes {quoted(self._names)}")

    def by_position(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The first inputs are in `args`, and the others in `kwargs`."""
        if len(args) == len(self._names) and not kwargs:
            return args
        if len(args) > len(self._names):
            raise InvalidArgumentError(
                f"the model takes {len(self._names)} inputs, {quoted(self._names)}, "
                f"but got {len(args)}"
            )
        if twice := [name for name in self._names[: len(args)] if name in kwargs]:
            raise InvalidArgumentError(f"input {quoted(twice)} came by position and by name")
        return self.by_name({**dict(zip(self._names, args, strict=False)), **kwargs})

    def arrays(self, tensors: Sequence[Any]) -> list[Array]:
        """Contiguous, aligned arrays of the right element types; copies only where need be."""
        arrays = []
        for name, expected, tensor in zip(self._names, self._types, tensors, strict=True):
            array = tensor if type(tensor) is np.ndarray else _as_array(name, expected, tensor)
            flags = array.flags
            if not (array.dtype == expected.dtype and flags.c_contiguous and flags.aligned):
                if array.dtype.kind in "OSUV" or array.dtype.newbyteorder("=") != expected.dtype:
                    got = f"{array.dtype}{list(array.shape)}"
                    raise InvalidArgumentError(f"input '{name}': expected {expected}, got {got}")
                array = np.array(array, expected.dtype, order="C")
            arrays.append(array)
        return arrays

    def sizes(self, shapes: list[tuple[int, ...]]) -> dict[str, int]:
        sizes: dict[str, int] = {}
        if not self._order and shapes == self._shapes:
            return sizes
        for index, shape in enumerate(shapes):
            if len(shape) != self._ranks[index]:
                raise self._mismatch(index, shape, {})
        flat = [size for shape in shapes for size in shape]
        for symbol, position, factor, rest in self._order:
            size = (flat[position] - dims.evaluate(rest, sizes)) // factor
            bind(sizes, symbol, size, f"input '{self._names[self._owners[position]]}'")
        expected = [dims.static(shape, sizes) for shape in self._distinct]
        for index, shape in enumerate(shapes):
            if shape != expected[self._kinds[index]]:
                raise self._mismatch(index, shape, sizes)
        return sizes

    def _mismatch(self, index: int, shape: Sequence[int], sizes: Mapping[str, int]) -> Error:
        expected = self._types[index]
        known = sorted(f"{s}={sizes[s.name]}" for s in expected.symbols if s.name in sizes)
        where = f" with {', '.join(known)}" if known else ""
        return InvalidArgumentError(
            f"input '{self._names[index]}': expected {expected}{where}, got the shape {list(shape)}"
        )


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "nothing"


def _shared(tensor: Any) -> Array:
    if hasattr(tensor, "__dlpack__") and not isinstance(tensor, np.ndarray):
        try:
            return np.from_dlpack(tensor)
        except Exception:
            # Memory on another device, say, which its owner may be willing to copy.
            if not hasattr(tensor, "__array__"):
                raise
    return np.asarray(tensor)


def _as_array(name: str, expected: TensorType, tensor: Any) -> Array:
    adapter = adapter_of_tensor(type(tensor))
    try:
        array = adapter.to_numpy(tensor) if adapter else _shared(tensor)
    except Exception as error:
        raise InvalidArgumentError(f"input '{name}': expected {expected}, but {error}") from error
    if array.dtype.kind == "O":
        raise InvalidArgumentError(
            f"input '{name}': expected {expected}, got a {type(tensor).__name__}"
        )
    plain = type(tensor) in (list, tuple, bool, int, float)
    if plain and (array.dtype.kind in _NUMBERS[expected.dtype.kind] or not array.size):
        converted = array.astype(expected.dtype)
        if expected.dtype.kind == "f" or np.array_equal(converted, array):
            return converted
    return array
