"""A graph as kernel launches over memory that is not allocated yet. Needs no device."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from nnhal.driver import Array, DType, Value
from nnhal_opencl.capabilities import Capabilities
from nnhal_opencl.sources import Program, macros

# In order of preference. `rows.cl` has room for the largest.
_GROUP_SIZES = (128, 256, 64)


@dataclass(eq=False)
class Memory:
    """A buffer. A constant one has `contents`, and is shared if it has a `key`."""

    size: int
    contents: Callable[[], Array] | None = None
    key: Hashable = None


class Parameter(NamedTuple):
    """What an argument is for, and its type in OpenCL C."""

    role: str
    type: str


@dataclass(frozen=True)
class Launch:
    """`groups` work-groups of `items`. An argument that is a Python int is an int32."""

    program: Program
    kernel: str
    arguments: tuple[Any, ...]
    groups: int
    items: int
    # For a custom operator's kernel, what it must declare.
    parameters: tuple[Parameter, ...] = ()


@dataclass(frozen=True)
class Step:
    """Launches with the same effect and the same memory, by name, the likeliest first.

    Steps with equal `problem` share one tuned choice. `node` is an index into the graph.
    """

    node: int
    problem: str
    work: int
    variants: dict[str, Launch]


@dataclass
class Plan:
    """`fault` is where kernels report a bad index or divisor, and `node` the one being lowered."""

    device: Capabilities
    steps: list[Step] = field(default_factory=list)
    node: int = 0
    fault: Memory = field(default_factory=lambda: Memory(16))
    _memories: dict[Value, Memory] = field(default_factory=dict)

    def __getitem__(self, value: Value) -> Memory:
        if value not in self._memories:
            self._memories[value] = (
                self.scratch(math.prod(value.type.static_shape), value.dtype)
                if value.data is None
                else self.constant(value.data, value.dtype, value.id)
            )
        return self._memories[value]

    def alias(self, value: Value, memory: Memory) -> None:
        self._memories[value] = memory

    def scratch(self, count: int, dtype: npt.DTypeLike) -> Memory:
        size = count * np.dtype(dtype).itemsize
        if count > self.device.elements or size > self.device.buffer_bytes:
            raise MemoryError(
                f"needs a buffer of {count} elements and {size} bytes, but the device's largest "
                f"has {self.device.elements} elements and {self.device.buffer_bytes} bytes"
            )
        return Memory(size)

    def constant(
        self, data: Any, dtype: npt.DTypeLike | None = None, key: Hashable = None
    ) -> Memory:
        """`data` may be a view: it is made dense only if the device does not have it yet."""
        array = np.asarray(data)
        target = np.dtype(dtype or array.dtype)

        def contents() -> Array:
            with np.errstate(over="ignore"):
                return np.require(array, target, ["C", "A"])

        return Memory(self.scratch(array.size, target).size, contents, key and (key, target))

    def walk(
        self, shape: Sequence[Any], *strides: Sequence[int], starts: Sequence[int] = ()
    ) -> Memory:
        """The table for `locate`, with the strides of up to three tensors along `shape`."""
        axes: list[list[int]] = []
        for axis in reversed(range(len(shape))):
            if shape[axis] <= 1:
                continue
            steps = [*(own[axis] for own in strides), 0, 0, 0][:3]
            if axes and steps == [step * axes[-1][3] for step in axes[-1][:3]]:
                axes[-1][3] *= shape[axis]
            else:
                axes.append([*steps, shape[axis]])
        axes = axes or [[0, 0, 0, 1]]
        return self.constant([[*[*starts, 0, 0, 0][:3], len(axes)], *axes], np.int32)

    def group_sizes(self) -> list[int]:
        """Powers of two. The last is for a kernel that takes too many registers for the others."""
        most = 1 << self.device.work_group_size.bit_length() - 1
        return list(dict.fromkeys(min(size, most) for size in (*_GROUP_SIZES, 16)))

    def add(self, problem: str, work: int, variants: dict[str, Launch]) -> None:
        if next(iter(variants.values())).groups:
            self.steps.append(Step(self.node, problem, work, variants))

    def each(
        self, kernel: str, dtype: DType, count: Any, *arguments: Any, extra: Sequence[str] = ()
    ) -> None:
        """Runs `kernel`, named `file.function`, with `count` work-items and `count` in front."""
        file, function = kernel.split(".")
        program = Program(file, (*macros(dtype), *extra))
        variants = {
            str(size): Launch(program, function, (count, *arguments), -(-count // size), size)
            for size in self.group_sizes()
        }
        self.add(" ".join([kernel, dtype.name, *extra, f"2^{count.bit_length()}"]), count, variants)


def dense(shape: Sequence[Any]) -> list[int]:
    """The strides of a row-major tensor."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def broadcast(shape: Sequence[Any], rank: int) -> list[int]:
    """The strides of a row-major tensor as it broadcasts to `rank` axes."""
    own = [0 if size == 1 else stride for size, stride in zip(shape, dense(shape), strict=True)]
    return [0] * (rank - len(shape)) + own
