"""A trial in a process of its own, which a driver that crashes or hangs can only end."""

import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

import cloudpickle

from nnhal.compiler.options import Options
from nnhal.compiler.report import Verdict
from nnhal.compiler.trial.comparison import try_device
from nnhal.driver import registry
from nnhal.driver.isolation.channel import Channel
from nnhal.driver.isolation.process import WorkerLost, WorkerProcess
from nnhal.driver.isolation.resources import pickled_drivers
from nnhal.graph import custom
from nnhal.model.model import Model, network_of
from nnhal.model.opaque import OpaqueOperator

_STAGE, _VERDICT = b"stage", b"verdict"
# For the interpreter to start and to take the model in, which is no driver's doing.
_START_SECONDS = 60


def request_for(model: Model, options: Options, name: str) -> list[bytes | memoryview]:
    """Raises `DeviceUnavailableError` if a registered driver cannot be pickled."""
    network, buffers = network_of(model), list[pickle.PickleBuffer]()
    drivers = pickled_drivers([name, "cpu", "reference", *options.op_devices.values()])
    operators = {type(node.op) for node in network.graph.walk() if node.op.namespace}
    definitions = [cls for cls in operators if not issubclass(cls, OpaqueOperator)]
    # Without its way of being called, which would import a framework.
    plain = pickle.dumps(Model(network), 5, buffer_callback=buffers.append)
    head = cloudpickle.dumps((drivers, definitions, options, name))
    return [head, plain, *(buffer.raw() for buffer in buffers)]


def try_in_worker(
    request: Sequence[bytes | memoryview], budget: float, show: Callable[[str], None]
) -> Verdict:
    path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
    worker = WorkerProcess(__name__, path, "tuning_budget")
    channel, left = worker.channel, float(_START_SECONDS)
    try:
        worker.send(channel, request)
        while True:
            start = time.monotonic()
            kind, text = map(bytes, worker.wait(channel, left.__lt__))
            if kind == _VERDICT:
                return Verdict.model_validate_json(text)
            left = left - (time.monotonic() - start) if channel.call else budget
            show(stage := text.decode())
            channel.call = stage
    except WorkerLost as lost:
        own_fault = channel.call and not lost.from_outside
        return Verdict(outcome="failed" if own_fault else "unavailable", reason=lost.message)
    finally:
        worker.stop(at_once=True)


def main(channel: Channel) -> NoReturn:
    message = channel.receive()
    assert message is not None
    head, plain, *buffers = message.parts
    drivers, definitions, options, name = pickle.loads(head)
    for pickled in drivers.values():
        registry.register(pickle.loads(pickled))
    for definition in definitions:
        custom.define(definition)
    known = {n: own for n, own in options.driver_options.items() if n in registry.driver_names()}
    verdict = try_device(
        pickle.loads(plain, buffers=buffers),
        options.model_copy(update={"driver_options": known}),
        name,
        lambda stage: channel.send([_STAGE, stage.encode()]),
    )
    channel.send([_VERDICT, verdict.model_dump_json().encode()])
    os._exit(0)
