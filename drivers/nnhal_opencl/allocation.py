"""Gives a plan's memories their buffers."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from nnhal_opencl.hardware import Hardware
from nnhal_opencl.plan import Memory, Step


def allocate(
    hardware: Hardware,
    weights: dict[Hashable, Any],
    steps: Sequence[Step],
    kept: Sequence[Memory],
) -> dict[Memory, Any]:
    """Memories that are not needed at the same time share a buffer, but for those in `kept`.

    `weights` has the constants that are on the device already, and gets the new ones.
    """
    last_use = {memory: step for step in steps for memory in _memories(step)}
    buffers: dict[Memory, Any] = {}
    tables: dict[bytes, Any] = {}
    free: list[Any] = []

    def place(memory: Memory) -> Any:
        if memory.contents is None:
            fitting = [buffer for buffer in free if buffer.size >= memory.size]
            if not fitting:
                return hardware.allocate(memory.size)
            best = min(fitting, key=lambda buffer: buffer.size)
            free.remove(best)
            return best
        if memory.key is None:
            data = memory.contents()
            if (key := data.tobytes()) not in tables:
                tables[key] = hardware.upload(data)
            return tables[key]
        if memory.key not in weights:
            weights[memory.key] = hardware.upload(memory.contents())
        return weights[memory.key]

    for memory in dict.fromkeys(kept):
        buffers[memory] = place(memory)
    lasting = set(kept)
    for step in steps:
        used = dict.fromkeys(_memories(step))
        buffers |= {memory: place(memory) for memory in used if memory not in buffers}
        ended = (m for m in used if last_use[m] is step and m.contents is None)
        free += [buffers[memory] for memory in ended if memory not in lasting]
    return buffers


def _memories(step: Step) -> Iterator[Memory]:
    for launch in step.variants.values():
        yield from (argument for argument in launch.arguments if isinstance(argument, Memory))
