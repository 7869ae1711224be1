import pytest

from nnhal.driver import DeviceInfo, register, unregister
from nnhal_reference import ReferenceDriver


class Picky(ReferenceDriver):
    """The reference, for the nodes that `takes` accepts. It records what it is given."""

    def __init__(self, name, takes, kind):
        self.name, self.takes, self.kind = name, takes, kind
        self.prepared, self.released = [], []

    def devices(self):
        return [DeviceInfo("", self.kind)]

    def support(self, device, settings, graph):
        super().support(device, settings, graph)
        return [None if self.takes(node) else "not on the list" for node in graph.nodes]

    def prepare(self, context, graph):
        assert all(map(self.takes, graph.nodes))
        self.prepared.append(graph)
        return super().prepare(context, graph)

    def release_partition(self, partition):
        self.released.append(partition)


@pytest.fixture
def device():
    """Installs a test driver for the length of a test."""
    names = set()

    def install(name="picky", takes=lambda node: True, kind="tool", **methods):
        driver = type("Custom", (Picky,), methods)(name, takes, kind)
        register(driver)
        names.add(name)
        return driver

    yield install
    for name in names:
        unregister(name)
