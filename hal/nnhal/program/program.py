"""A program with its constants."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

from pydantic import BaseModel, JsonValue

import _nnhal
from nnhal.errors import InvalidModelError
from nnhal.graph import pages
from nnhal.graph.cached import cached_property
from nnhal.graph.nodes import Graph, new_id
from nnhal.graph.types import Array
from nnhal.model import container, structure
from nnhal.model.file import Attachment
from nnhal.program.graphs import read_graph
from nnhal.program.tables import Constant, Reader, code


class Notes(BaseModel, defer_build=True):
    """What Python needs of a program beside what the runtime does. Operators go by their names."""

    input_names: tuple[str, ...]
    output_names: tuple[str, ...]
    structure: JsonValue
    # The inputs' shapes at the model's examples, if it has all.
    example_shapes: list[list[int]] | None
    # For the report: what each partition stands for, and (operator, device, reason).
    partitions: list[list[str]]
    folded: list[str]
    host: list[str]
    refusals: list[tuple[str, str, str]]
    # The name, the version and the digest of the code of each custom operator that it depends on.
    custom_operators: list[tuple[str, int, str]]


class Export(NamedTuple):
    partition: int
    sizes: tuple[int, ...]
    attachment: Attachment


class Program(Reader):
    """Its last constants may be exported partitions. `graphs` spares it reading those back."""

    def __init__(
        self, data: Array, constants: list[Constant], graphs: Mapping[int, Graph] | None = None
    ) -> None:
        if flaw := _nnhal.find_flaw(data):
            raise InvalidModelError(flaw)
        super().__init__(data)
        self.constants, self._graphs = constants, dict(graphs or {})
        self._checksums: dict[int, str] = {}
        self.notes = notes = Notes.model_validate_json(self.string(self.header.notes.first))
        self.structure = structure.decode(notes.structure, len(notes.output_names))
        listed = (notes.input_names, notes.example_shapes or notes.input_names)
        if (
            {*map(len, listed)} != {self.header.inputs.count}
            or len(notes.output_names) != self.header.outputs.count
            or len(notes.partitions) != len(self.partitions)
            or not len(self.exports) <= len(constants) == self.header.constant_count
        ):
            raise InvalidModelError("its notes do not fit it")

    @classmethod
    def stored(cls, attachments: Sequence[Attachment]) -> Self:
        """From `attachments`. It checks all but the exports, which may never be needed."""
        data, *constants = attachments
        arrays = [attachment.data for attachment in constants]
        program = cls(data.checked(), [Constant(x, new_id(), pages.is_mapped(x)) for x in arrays])
        for attachment in constants[: program._own_constants]:
            attachment.checked()
        program._checksums = dict(enumerate(attachment.checksum for attachment in constants))
        return program

    @property
    def _own_constants(self) -> int:
        return len(self.constants) - len(self.exports)

    def _attachment(self, constant: int) -> Attachment:
        data = self.constants[constant].data
        if constant not in self._checksums:
            self._checksums[constant] = container.checksum(data)
        return Attachment(data, self._checksums[constant])

    def attachments(self, exports: Sequence[Export] = ()) -> list[Attachment]:
        """All that a file holds of it, with these `exports` for its own."""
        rows, sizes, count = [], list[int](), self._own_constants
        for number, export in enumerate(exports, start=count):
            rows.append((export.partition, number, (len(sizes), len(export.sizes))))
            sizes += export.sizes
        data = self.with_tables({"exports": rows, "export_sizes": sizes}, count + len(rows))
        constants = map(self._attachment, range(count))
        return [Attachment.of(data), *constants, *(export.attachment for export in exports)]

    def exported(self) -> list[Export]:
        return [
            Export(
                r.partition, (*self.rows("export_sizes", r.sizes),), self._attachment(r.constant)
            )
            for r in self.exports
        ]

    def has_flag(self, partition: int, flag: str) -> bool:
        return bool(self.partitions[partition].flags & code(f"PARTITION_{flag}"))

    def device_of(self, partition: int) -> Any:
        return self.devices[self.partitions[partition].device]

    def is_for_host(self, partition: int) -> bool:
        return bool(self.device_of(partition).flags & code("DEVICE_FOR_HOST"))

    @property
    def sample_shapes(self) -> list[list[int]]:
        """Of the inputs, at plausible sizes."""
        bounds = (self.rows("dims", port.bounds) for port in self.rows("ports", self.header.inputs))
        return [[dim.value for dim in dims[len(dims) // 3 * 2 :]] for dims in bounds]

    def needs_python(self) -> dict[str, list[str]]:
        """By device, the operators that an application in C could not run."""
        found: dict[str, list[str]] = {}
        for index, names in enumerate(self.notes.partitions):
            device, graph = self.device_of(index), self.stored_graphs[index]
            if not device.flags & code("DEVICE_IN_PYTHON"):
                rows = graph.operations if self.has_flag(index, "KERNELS") else ()
                names = [
                    name for row in rows if not row.number for name in graph.names(row.origins)
                ]
            if names:
                found.setdefault(self.string(device.name), []).extend(names)
        return found

    @cached_property
    def stored_graphs(self) -> list[Reader]:
        words = self.bytes_of("graphs").view(self.data.dtype)
        return [Reader(words[row.graph.first :][: row.graph.count]) for row in self.partitions]

    def graph(self, partition: int) -> Graph:
        if partition not in self._graphs:
            listed = self.rows("constant_refs", self.partitions[partition].constants)
            constants = [self.constants[index] for index in listed]
            self._graphs[partition] = read_graph(self.stored_graphs[partition], constants)
        return self._graphs[partition]

    def sizes(self, partition: int, values: Sequence[int]) -> dict[str, int]:
        """The values of a partition's symbols, by name."""
        return dict(zip(self._symbol_names[partition], values, strict=True))

    @cached_property
    def _symbol_names(self) -> list[list[str]]:
        return [[graph.string(row.name) for row in graph.symbols] for graph in self.stored_graphs]

    @cached_property
    def digests(self) -> list[str]:
        """Of each partition's graph and constants: the same on every machine."""
        digests = []
        for index, (row, graph) in enumerate(zip(self.partitions, self.stored_graphs, strict=True)):
            sums = [self._attachment(i).checksum for i in self.rows("constant_refs", row.constants)]
            custom = self.notes.custom_operators if self.has_flag(index, "CUSTOM") else ()
            words = [*sums, *(digest for *_, digest in custom)]
            digests.append(
                hashlib.sha256(graph.data.tobytes() + " ".join(words).encode()).hexdigest()
            )
        return digests
