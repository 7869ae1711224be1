"""Gives a plan's memories their buffers."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from nnhal_opencl.hardware import Hardware
from nnhal_opencl.plan import Memory, Step


@dataclass(frozen=True)
class Allocation:
    """Constants have their buffers. Any other memory has a slot, an index into `sizes`."""

    constants: dict[Memory, Any]
    slots: dict[Memory, int]
    # From the largest, so that each plan's large tensors meet in the same slots.
    sizes: list[int]


class Scratch:
    """The buffers for the slots of many plans.

    Runs follow each other on the device, so one set serves them all. `buffers` is only replaced,
    never changed, because a partition may be released at any moment, without the hardware's lock.
    """

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self.buffers: dict[int, Any] = {}

    def bind(self, allocation: Allocation) -> dict[Memory, Any]:
        """A buffer for each of the plan's memories."""
        wanted = dict(enumerate(allocation.sizes))
        self.buffers = kept = {i: b for i, b in self.buffers.items() if b.size >= wanted.get(i, 0)}
        made = {i: self._hardware.allocate(size) for i, size in wanted.items() if i not in kept}
        self.buffers = buffers = kept | made
        return allocation.constants | {memory: buffers[i] for memory, i in allocation.slots.items()}

    def release(self, allocation: Allocation) -> None:
        """Frees the buffers that were sized for a plan which will not run again."""
        own = dict(enumerate(allocation.sizes))
        self.buffers = {i: b for i, b in self.buffers.items() if b.size != own.get(i)}


def allocate(
    hardware: Hardware,
    weights: dict[Hashable, Any],
    steps: Sequence[Step],
    kept: Sequence[Memory],
) -> Allocation:
    """Memories that are not needed at the same time share a slot, but for those in `kept`.

    `weights` has the constants that are on the device already, and gets the new ones.
    """
    last_use = {memory: step for step in steps for memory in _memories(step)}
    lasting = set(kept)
    # For each memory, the one that its slot was made for.
    owners = {memory: memory for memory in kept if memory.contents is None}
    free: list[Memory] = []
    for step in steps:
        used = [memory for memory in dict.fromkeys(_memories(step)) if memory.contents is None]
        for memory in (memory for memory in used if memory not in owners):
            fitting = (owner for owner in free if owner.size >= memory.size)
            owners[memory] = min(fitting, key=lambda owner: owner.size, default=memory)
            if owners[memory] is not memory:
                free.remove(owners[memory])
        free += [owners[m] for m in used if last_use[m] is step and m not in lasting]
    ranked = sorted(dict.fromkeys(owners.values()), key=lambda owner: -owner.size)
    numbers = {owner: slot for slot, owner in enumerate(ranked)}

    memories = dict.fromkeys([*kept, *last_use])
    shared = {m.key: m.size for m in memories if m.key is not None}
    hardware.require_room(sum(shared.values()) + sum(owner.size for owner in ranked))
    tables: dict[Hashable, Any] = {}
    constants: dict[Memory, Any] = {}
    for memory in memories:
        if memory.contents is not None:
            known = tables if memory.key is None else weights
            key = memory.contents().tobytes() if memory.key is None else memory.key
            if key not in known:
                known[key] = hardware.upload(memory.contents())
            constants[memory] = known[key]
    slots = {memory: numbers[owner] for memory, owner in owners.items()}
    return Allocation(constants, slots, [max(owner.size, 1) for owner in ranked])


def _memories(step: Step) -> Iterator[Memory]:
    for launch in step.variants.values():
        yield from (argument for argument in launch.arguments if isinstance(argument, Memory))
