"""Another runtime's graph, as far as choosing pieces needs to know it."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from nnhal.model.model import Model

Tensor = TypeVar("Tensor", bound=Hashable)
# Positions in `HostGraph.nodes`, in order.
Group: TypeAlias = tuple[int, ...]


class HostNode(NamedTuple):
    """`number` is the host's own. `sources` are what the adapter calls the node and its parts.

    `reads` includes stored constants. `obstacle` says why the node stays with the host in any case.
    """

    number: int
    kind: str
    sources: Sequence[str]
    reads: Sequence[Hashable]
    writes: Sequence[Hashable]
    obstacle: str | None


class HostGraph(ABC, Generic[Tensor]):
    """`nodes` are in an order in which they can run.

    Those in `constant` depend on stored constants alone, as the dequantizing of weights does. Each
    piece that reads one converts it too, so that weights stay constants.
    """

    def __init__(
        self, nodes: Sequence[HostNode], stored: Collection[Tensor], outputs: Collection[Tensor]
    ) -> None:
        self.nodes, self._stored, self._outputs = nodes, stored, outputs
        self.makers: dict[Hashable, int] = {}
        self.readers = defaultdict[Hashable, list[int]](list)
        self.constant: set[int] = set()
        for index, node in enumerate(nodes):
            for tensor in node.reads:
                self.readers[tensor].append(index)
            if node.reads and all(map(self._is_constant, node.reads)):
                self.constant.add(index)
            self.makers.update(dict.fromkeys(node.writes, index))

    @abstractmethod
    def groups(self, wanted: Sequence[int]) -> list[Group]:
        """Few and large, and such that the host can run each as one node."""

    @abstractmethod
    def convert(self, members: Group, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Model:
        """Raises an `nnhal.Error` if it cannot."""

    def border_obstacle(self, tensor: Tensor, is_input: bool) -> str | None:
        """Why the tensor cannot pass between the host and a piece."""
        return None

    def write_source(self, group: Group, path: Path) -> bool:
        """Whether it has written what the plugin needs to compile the piece again."""
        return False

    def _is_constant(self, tensor: Hashable) -> bool:
        return tensor in self._stored or self.makers.get(tensor) in self.constant

    def with_own_constants(self, group: Iterable[int], left: Collection[int] = ()) -> Group:
        """With the constant nodes that nothing else needs."""
        members = set(group)
        for index in sorted(self.constant.difference(left), reverse=True):
            writes = self.nodes[index].writes
            readers = {reader for tensor in writes for reader in self.readers[tensor]}
            if readers and readers <= members and not any(t in self._outputs for t in writes):
                members.add(index)
        return tuple(sorted(members))

    def parts(self, group: Group) -> tuple[Group, list[Tensor], list[Tensor]]:
        """What `convert` takes for a group."""
        members, pending = set(group), list(group)
        while pending:
            makers = {self.makers.get(tensor, -1) for tensor in self.nodes[pending.pop()].reads}
            pending += (fresh := makers.intersection(self.constant) - members)
            members |= fresh
        ordered, inside = tuple(sorted(members)), set(group)
        read: dict[Any, None] = dict.fromkeys(t for i in ordered for t in self.nodes[i].reads)
        written: list[Any] = [t for i in group for t in self.nodes[i].writes]
        return (
            ordered,
            [t for t in read if t not in self._stored and self.makers.get(t) not in members],
            [t for t in written if t in self._outputs or not inside.issuperset(self.readers[t])],
        )
