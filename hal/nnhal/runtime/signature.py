"""Checks and converts those arguments of a call that the executor cannot take as they are."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeAlias

import numpy as np

import _nnhal
from nnhal.adapter.registry import adapter_of_tensor
from nnhal.errors import InvalidArgumentError
from nnhal.graph.types import Array, DType, TensorType, dtype_of_number, is_float, kind_of
from nnhal.program.program import Program
from nnhal.runtime.device_array import DeviceArray, memory_of
from nnhal.runtime.host_arrays import to_numpy

# The kinds of Python number that each kind of element type takes.
_NUMBERS = {"b": "b", "i": "iu", "u": "iu", "f": "iuf"}
# Some years.
_NEVER_SECONDS = 1e8
_SECONDS = (float, int, np.floating, np.integer)
_OnDevice: TypeAlias = tuple[_nnhal.Array, tuple[int, ...]]


def _state_type(program: Program, state: Any) -> TensorType:
    """The first value's, which is what the executor goes by, with the sizes that can grow."""
    first, shape = program.type(state.initial), program.type(state.before).shape
    pairs = zip_longest(first.shape, shape[: first.rank], fillvalue=0)
    return first.with_shape([own if isinstance(size, int) else size for own, size in pairs])


class Signature:
    def __init__(self, program: Program) -> None:
        self.input_names, self.output_names = program.notes.input_names, program.notes.output_names
        self._inputs, self._outputs = (
            [
                (dtype_of_number(program.tensors[port.tensor].dtype), program.string(port.type))
                for port in program.rows("ports", span)
            ]
            for span in (program.header.inputs, program.header.outputs)
        )
        self.states = {program.string(s.name): _state_type(program, s) for s in program.states}

    @staticmethod
    def deadline(seconds: object) -> int:
        """The time on `time.monotonic_ns`, or 0 for none."""
        if not isinstance(seconds, _SECONDS) or isinstance(seconds, bool) or seconds != seconds:
            raise InvalidArgumentError(f"`deadline` must be seconds from now, not {seconds!r:.80}")
        number = seconds if isinstance(seconds, int) else float(seconds)
        return time.monotonic_ns() + int(max(number, 0) * 1e9) if number < _NEVER_SECONDS else 0

    def by_name(self, given: Mapping[str, Any]) -> list[Any]:
        """The entries of `given`, in the order of the inputs."""
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"expected a mapping from the input names {quoted(self.input_names)}, "
                f"got a {type(given).__name__}"
            )
        missing = [name for name in self.input_names if name not in given]
        if not missing and len(given) == len(self.input_names):
            return [given[name] for name in self.input_names]
        unknown = [name for name in given if name not in self.input_names]
        problems = [f"missing input {quoted(missing)}"] * bool(missing)
        problems += [f"unknown input {quoted(unknown)}"] * bool(unknown)
        raise InvalidArgumentError(
            f"{'; '.join(problems)}: the model takes {quoted(self.input_names)}"
        )

    def by_position(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Sequence[Any]:
        """The first inputs are in `args`, and the others in `kwargs`."""
        if len(args) == len(self.input_names) and not kwargs:
            return args
        if len(args) > len(self.input_names):
            raise InvalidArgumentError(
                f"the model takes {len(self.input_names)} inputs, {quoted(self.input_names)}, "
                f"but got {len(args)}"
            )
        if twice := [name for name in self.input_names[: len(args)] if name in kwargs]:
            raise InvalidArgumentError(f"input {quoted(twice)} came by position and by name")
        return self.by_name({**dict(zip(self.input_names, args, strict=False)), **kwargs})

    def as_input(self, index: int, tensor: Any) -> Array | _OnDevice:
        (dtype, expected), name = self._inputs[index], self.input_names[index]
        where = f"input '{name}': expected {expected}"
        if not isinstance(tensor, DeviceArray):
            return _as_dense(where, dtype, tensor)
        if tensor.dtype != dtype:
            raise InvalidArgumentError(f"{where}, got {tensor.dtype}{list(tensor.shape)}")
        return memory_of(tensor, f"input '{name}': "), tensor.shape

    def as_states(self, given: Mapping[str, Any]) -> list[Array | None]:
        """The entries of `given` in the order of the states, with None for the others."""
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"expected a mapping from the state names {quoted(self.states)}, "
                f"got a {type(given).__name__}"
            )
        arrays: dict[str, Array] = {}
        for name, tensor in given.items():
            if name not in self.states:
                raise InvalidArgumentError(
                    f"unknown state {name!r}: the model has {quoted(self.states)}"
                )
            expected = self.states[name]
            where = f"state '{name}': expected {expected}"
            arrays[name] = array = _as_dense(where, expected.dtype, tensor)
            if not expected.admits(array.shape):
                raise InvalidArgumentError(f"{where}, got the shape {list(array.shape)}")
        return [*map(arrays.get, self.states)]

    def buffers(self, given: Mapping[str, Any]) -> tuple[Any, ...]:
        """The entries of `given` in the order of the outputs, with None for the others."""
        names = self.output_names
        if not isinstance(given, Mapping):
            raise InvalidArgumentError(
                f"`outputs` must map output names, of {quoted(names)}, to buffers, "
                f"but is a {type(given).__name__}"
            )
        known = set(names)
        if unknown := [name for name in given if name not in known]:
            raise InvalidArgumentError(
                f"unknown output {quoted(unknown)}: the model gives {quoted(names)}"
            )
        return tuple(_as_buffer(name, given[name]) if name in given else None for name in names)

    def as_output(self, index: int, tensor: Any, shape: tuple[int, ...]) -> Array | _OnDevice:
        """A view of the tensor's memory, and never a copy. A size of -1 is not known yet."""
        (dtype, _), name = self._outputs[index], self.output_names[index]
        array = _as_buffer(name, tensor)
        fits = len(shape) == array.ndim and all(
            a < 0 or a == b for a, b in zip(shape, array.shape, strict=True)
        )
        if not (fits and array.dtype == dtype):
            expected = f"{dtype}[{', '.join('?' if size < 0 else str(size) for size in shape)}]"
            raise InvalidArgumentError(
                f"output '{name}': expected {expected}, got {array.dtype}{list(array.shape)}"
            )
        if isinstance(array, DeviceArray):
            return memory_of(array, f"output '{name}': "), array.shape
        needs = {
            "the buffer is read-only": array.flags.writeable,
            "the buffer must be contiguous, in row-major order": array.flags.c_contiguous,
            "the buffer must be aligned to its elements' size": array.flags.aligned,
        }
        if problem := next((problem for problem, met in needs.items() if not met), None):
            raise InvalidArgumentError(f"output '{name}': {problem}")
        return array

    def as_result(self, index: int, memory: _nnhal.Array, shape: tuple[int, ...]) -> DeviceArray:
        return DeviceArray(memory, memory.device or "cpu", shape, self._outputs[index][0])


def quoted(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names)) or "nothing"


def _as_array(where: str, dtype: DType, tensor: Any) -> Array:
    array = to_numpy(where, tensor)
    plain = type(tensor) in (list, tuple, bool, int, float)
    if plain and (array.dtype.kind in _NUMBERS[kind_of(dtype)] or not array.size):
        converted = array.astype(dtype)
        if is_float(dtype) or np.array_equal(converted, array):
            return converted
    return array


def _as_dense(where: str, dtype: DType, tensor: Any) -> Array:
    """A contiguous, aligned array of the right element type; a copy only where need be."""
    array = tensor if type(tensor) is np.ndarray else _as_array(where, dtype, tensor)
    if kind_of(array.dtype) in "OSUV" or array.dtype.newbyteorder("=") != dtype:
        raise InvalidArgumentError(f"{where}, got {array.dtype}{list(array.shape)}")
    return np.require(array, dtype, ("C", "A", "E"))


def _as_buffer(name: str, tensor: Any) -> Array | DeviceArray:
    if isinstance(tensor, DeviceArray):
        return tensor
    if isinstance(tensor, np.ndarray):
        return np.asarray(tensor)
    try:
        if hasattr(tensor, "__dlpack__"):
            adapter = adapter_of_tensor(type(tensor))
            return adapter.share(tensor) if adapter else np.from_dlpack(tensor)
        return np.asarray(memoryview(tensor))
    except Exception as error:
        raise InvalidArgumentError(
            f"output '{name}': expected a NumPy array, a DeviceArray, or host memory that DLPack "
            f"or the buffer protocol can share, but got a {type(tensor).__name__}: {error}"
        ) from error
