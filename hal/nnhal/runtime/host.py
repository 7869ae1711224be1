"""Loads programs into the executor, and answers what that asks of Python."""

from functools import partial
from typing import Any, NamedTuple

import _nnhal
from nnhal.driver.access import OpenDevice
from nnhal.driver.contract import Traits
from nnhal.driver.flat import FlatMemory
from nnhal.errors import Error, InvalidArgumentError, InvalidModelError
from nnhal.graph.size_check import SizeCheck
from nnhal.graph.types import DTYPES
from nnhal.program.program import Program
from nnhal.program.tables import code
from nnhal.runtime.driver_tables import table_for
from nnhal.runtime.python_driver import PythonContext
from nnhal.runtime.signature import Signature


class Loaded(NamedTuple):
    """A program, with the device for each entry of its table."""

    program: Program
    devices: list[OpenDevice]

    def device_of(self, partition: int) -> OpenDevice:
        device: OpenDevice = self.devices[self.program.partitions[partition].device]
        return device


class Host:
    """Of one model. It stores no partition, and allows no fallback.

    `traits` has the devices at which calls take turns, and `cores` is what they share.
    """

    def __init__(self, traits: dict[OpenDevice, Traits], cores: int) -> None:
        self._traits, self._cores = traits, cores
        # By the numbers that the executor knows them by.
        self.devices: list[OpenDevice] = []
        self._memory = FlatMemory()
        self._checks: dict[tuple[Program, int], SizeCheck] = {}

    def open(
        self,
        loaded: Loaded,
        priority: int = 0,
        profile: bool = False,
        stores: bool = False,
        device_timeout: float = _nnhal.DEVICE_TIMEOUT_SECONDS,
        prepared_bytes: int = _nnhal.PREPARED_BYTES,
    ) -> _nnhal.Model:
        """The model keeps this host, and so the host must not keep the model."""
        self.signature = signature = Signature(loaded.program)
        model = _nnhal.Model(
            self,
            signature,
            signature.input_names,
            signature.output_names,
            DTYPES,
            priority,
            self._cores,
            profile,
            stores,
            device_timeout,
            prepared_bytes,
        )
        self.add(model, loaded, preferred=True)
        return model

    def add(self, model: _nnhal.Model, loaded: Loaded, preferred: bool) -> None:
        program, described = loaded.program, list[Any]()
        for device in loaded.devices:
            self.devices += [device] * (device not in self.devices)
            table = self._memory.keep(table_for(device))
            settings = table.settings or partial(PythonContext, device, program)
            number, traits = self.devices.index(device), self._traits.get(device)
            # Of the host's own devices, the one in C is `cpu`.
            interruptible = traits.interruptible if traits else bool(table.settings)
            abilities = (interruptible, bool(traits and traits.memory_per_shape))
            kind, preference = device.info.kind, device.settings.preference
            codes = (
                code(f"NNHAL_KIND_{kind.upper()}"),
                code(f"NNHAL_PREFERENCE_{preference.upper()}"),
            )
            threads = device.settings.threads if traits else 0
            layout = (device.host_buffers.alignment, device.host_buffers.padding)
            described.append((*table[:2], settings, number, *codes, threads, *abilities, *layout))
        if flaw := model.add(loaded, program.data, program.constants, (*described,), preferred):
            raise InvalidModelError(flaw)

    def prepare(
        self,
        preparation: object,
        loaded: Loaded,
        partition: int,
        values: tuple[int, ...],
        address: int,
        worth_storing: bool,
    ) -> None:
        """For custom operators, whose `infer` must see each set of sizes, and for stored shapes."""
        program = loaded.program
        if program.has_flag(partition, "CUSTOM"):
            graph, sizes = program.graph(partition), program.sizes(partition, values)
            if (program, partition) not in self._checks:
                self._checks[program, partition] = SizeCheck(
                    n for n in graph.nodes if n.op.namespace
                )
            if problem := self._checks[program, partition].problem(sizes):
                node, reason = problem
                given = ", ".join(sorted(f"{s.name}={sizes[s.name]}" for s in node.symbols))
                message = f"it cannot take {given}: {reason}"
                raise InvalidArgumentError(message, operation=graph.nodes.index(node))
            self._memory.attach_kernels(address, graph, loaded.device_of(partition).driver.name)
        if not (worth_storing and self.prepare_stored(preparation, loaded, partition, values)):
            _nnhal.build_partition(preparation)

    def prepare_stored(
        self, preparation: object, loaded: Loaded, partition: int, values: tuple[int, ...]
    ) -> bool:
        """Whether it has imported or built the partition."""
        return False

    def fall_back(
        self, model: _nnhal.Model, device: int, lasting: bool, avoided: int, error: Error
    ) -> bool:
        """See `Host` in `hal/runtime/executor/executor.h`."""
        return False

    def close(self) -> None:
        """The model is gone."""
