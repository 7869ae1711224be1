"""The host takes nothing on trust from a worker."""

import os
import pickle
import socket
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnhal
from nnhal.driver import Graph, Traits
from nnhal.driver.isolation import graphs, memory, protocol
from nnhal.driver.isolation.channel import Channel
from nnhal.model.model import network_of
from tests.hal.graphs import as_built, assert_close, interpret, networks, normal

sizes = st.sampled_from([0, 1, 63, 64, 16_200, 16_384, 100_000])


@given(st.lists(sizes, max_size=5))
def test_parts_arrive_whole_and_aligned(lengths):
    one, other = Channel.pair()
    parts = [np.random.default_rng(index).bytes(size) for index, size in enumerate(lengths)]
    one.send(parts)
    found = other.receive(0).parts
    assert list(map(bytes, found)) == parts and other.receive(0) is None
    assert not any(np.asarray(part).ctypes.data % 8 for part in found if part)


@given(networks())
def test_a_graph_computes_the_same_after_its_journey_and_constants_travel_once(model):

    graph, constants = network_of(model).graph, {}
    first, sent = graphs.pack(graph)
    graphs.unpack(list(map(memoryview, first)), constants)
    second, _ = graphs.pack(graph, sent)
    arrived = graphs.unpack(list(map(memoryview, second)), constants)
    inputs = [normal(*tensor.shape) for tensor in model.inputs]
    assert len(second) == 1 and isinstance(arrived, Graph)
    assert_close(interpret(arrived, inputs), as_built(model, *inputs), 0)


@given(st.binary(min_size=1, max_size=80) | st.sampled_from([b"s", b"\1" + bytes(7) + b"\xff" * 8]))
def test_noise_is_a_message_or_is_refused(noise):
    one, other = Channel.pair()
    os.write(one.fileno(), noise)
    with suppress(ValueError):
        assert sum(map(len, other.receive(0).parts)) <= len(noise)


def test_memory_that_could_shrink_under_the_host_is_refused():
    one, other = Channel.pair()
    loose, sealed = os.memfd_create("loose"), memory.create(4096)
    os.ftruncate(loose, 4096)
    with socket.socket(fileno=os.dup(one.fileno())) as raw:
        socket.send_fds(raw, [b"s"], [loose])
    with pytest.raises(ValueError, match="not sealed"):
        other.receive(0)
    with pytest.raises(PermissionError):
        os.ftruncate(sealed, 0)
    os.close(loose)
    os.close(sealed)


@pytest.mark.parametrize(
    "reply", [pickle.dumps(Traits("a")), b'{"value": 1}', b'{"value": {"fingerprint": []}}', b"["]
)
def test_a_reply_is_json_of_the_expected_type(reply):
    with pytest.raises(ValueError):
        protocol.result([memoryview(reply)], Traits)


def test_a_reply_can_raise_only_nnhal_s_errors():
    with pytest.raises(nnhal.DriverError, match="now"):
        protocol.result([memoryview(b'{"error": "SystemExit", "message": "now"}')], None)
