"""Finds prepared partitions in a model's file or in the cache, and puts new ones in the cache."""

from collections.abc import Iterator

import numpy as np

import _nnhal
from nnhal.compiler.cache.folder import Folder
from nnhal.compiler.cache.keys import device_key
from nnhal.compiler.selection import Selection
from nnhal.driver.access import importable
from nnhal.errors import Error, InvalidModelError
from nnhal.graph.types import Array
from nnhal.model.file import Attachment
from nnhal.program.program import Program
from nnhal.runtime.host import Loaded

_KIND = "partition"
_Shape = tuple[int, ...]


def _identity(program: Program, partition: int) -> tuple[str, ...]:
    device = program.device_of(partition)
    return program.digests[partition], *map(program.string, (device.name, device.settings))


class Partitions:
    """`found` and `missed` count the partitions that drivers imported, and those they did not.

    The exports of a `shipped` program serve any other that has the same partitions.
    """

    def __init__(
        self, selection: Selection, folder: Folder | None, shipped: Program | None, notes: list[str]
    ) -> None:
        self._selection, self._folder, self.shipped = selection, folder, shipped
        self._shipped: dict[tuple[str, ...], dict[_Shape, Attachment]] = {}
        for partition, sizes, attachment in shipped.exported() if shipped else ():
            assert shipped
            self._shipped.setdefault(_identity(shipped, partition), {})[sizes] = attachment
        # What drivers may point to.
        self._imported: dict[tuple[Program, int, _Shape], Array] = {}
        self.found = self.missed = 0
        self._notes = notes

    def shipped_shapes(self, program: Program) -> Iterator[tuple[int, _Shape]]:
        for index, row in enumerate(program.partitions if self._shipped else ()):
            shapes = self._shipped.get(_identity(program, index), ())
            yield from ((index, sizes) for sizes in shapes if len(sizes) == row.symbols.count)

    def prepare(self, preparation: object, loaded: Loaded, partition: int, sizes: _Shape) -> bool:
        """Whether it has imported or built the partition."""
        program, device, folder = loaded.program, loaded.device_of(partition), self._folder
        if not device.exports:
            return False
        key = device_key(self._selection, [device])
        key |= {"sizes": sizes, "tuning": device.settings.tuning.hex()}
        place = (program, partition, sizes)
        for data in (
            [self._imported[place]] if place in self._imported else self._stored(*place, key)
        ):
            try:
                reason = "" if _nnhal.import_partition(preparation, data) else "it is unfit"
            except Error as error:
                reason = str(error)
            if not reason:
                self._imported[place] = data
                self.found += 1
                return True
            self._notes.append(f"'{device.info.name}' prepared a stored partition again: {reason}")
        _nnhal.build_partition(preparation)
        self.missed += 1
        try:
            if folder and (exported := _nnhal.export_partition(preparation)) is not None:
                data = np.frombuffer(exported, np.uint8)
                folder.put(_KIND, program.digests[partition], key, [Attachment.of(data)])
        except Error as error:
            self._notes.append(f"'{device.info.name}' could not export a partition: {error}")
        return True

    def _stored(
        self, program: Program, partition: int, sizes: _Shape, key: dict[str, object]
    ) -> Iterator[Array]:
        if shipped := self._shipped.get(_identity(program, partition), {}).get(sizes):
            try:
                yield importable(shipped.checked())
            except InvalidModelError:
                self._notes.append("a partition in the model's file is damaged")
        if self._folder:
            entry = _KIND, program.digests[partition], key
            if (cached := self._folder.get(*entry, lambda found: found[0].checked())) is not None:
                yield importable(cached)
