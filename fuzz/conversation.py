"""A host that uses each function of a remote driver, with a real agent or with given replies."""

import sysconfig
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import nnhal
import nnhal_sample
from nnhal.driver import (
    Execution,
    Graph,
    OpenDevice,
    QueuedRemoteDriver,
    Settings,
    graph_of,
    register,
    unregister,
)
from nnhal.driver.remote import wire
from nnhal.driver.remote.connection import Connection


@cache
def _graph() -> Graph:
    b = nnhal.Builder()
    b.output("y", b.linear(b.input("x", "float16", [2, 8]), np.ones((4, 8), np.float16)))
    return graph_of(b.build())


def _converse(driver: QueuedRemoteDriver) -> None:
    driver.name, graph = "fuzzed", _graph()
    register(driver)
    try:
        device = OpenDevice(driver.name, Settings(options={"memory_mb": 64}))
        device.support(graph)
        partition = (context := device.context()).prepare(graph)
        x, y = (np.ones(128, np.float16)[: 2 * n].reshape(2, n) for n in (8, 4))
        partition.execute([x], [y], Execution(1, 1 << 62, np.zeros(1, "i4"), np.zeros(1, "u8")))
        context.import_partition(graph, partition.export() or b"")
        partition.traits()
        source, target = device.allocate(x.nbytes), device.allocate(y.nbytes)
        source.map()[:] = 1
        source.unmap()
        run = partition.enqueue([source], [target])
        device.copy(target, device.host_buffers.empty((2, 4), y.dtype), [run]).wait()
        run.wait()
        driver.usage()
        device.import_memory(source.export("file"))
    finally:
        unregister(driver.name)


def recorded() -> tuple[list[bytes], list[bytes]]:
    """The bodies of the requests to an agent with `sample`, and those of its replies."""
    command = f"'{Path(sysconfig.get_path('scripts'), 'nnhal-agent')}'"
    with (
        mock.patch.object(wire, "frame", wraps=wire.frame) as sent,
        mock.patch.object(wire, "replies", wraps=wire.replies) as received,
        QueuedRemoteDriver(f"{command} '{nnhal_sample.driver().library}'") as driver,
    ):
        _converse(driver)
    return [c.args[1] for c in sent.call_args_list], [c.args[0] for c in received.call_args_list]


class _Scripted(Connection):
    def __init__(self, bodies: Sequence[bytes]) -> None:
        self._bodies, self.released, self.command = deque(bodies), deque(), "a script"
        self._thread = mock.Mock(depth=0)

    def new_number(self) -> int:
        return 1

    def close(self) -> None:
        return None

    def ask(self, commands: Sequence[wire.Command], meanwhile: Any = None) -> list[wire.Reply]:
        first = int(bool(self.released))
        self.released.clear()
        body = self._bodies.popleft() if self._bodies else b""
        return wire.replies(body, first + len(commands))[first:]


def attempt(data: bytes) -> None:
    """Reads the input as a stream of frames, and then as the fields of one, each a reply."""
    with suppress(wire.Garbled):
        list(wire.FrameParser().feed(data))
    bodies = []
    ((_, body),) = wire.FrameParser().feed(wire.frame(0, data))
    with suppress(wire.Garbled):
        fields = wire.Reader(body)
        while fields:
            bodies.append(bytes(fields.data()))
    with mock.patch("nnhal.driver.remote.proxy.Connection", lambda *_: _Scripted(bodies)):
        _converse(QueuedRemoteDriver(""))
