"""Runs a graph of which the device refuses a part, by way of the host's decompositions."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import nnhal
from nnhal.driver import Array, Graph, OpenDevice
from nnhal_conformance.running.saving import model_of


class FallbackPartition:
    """`elsewhere` has the device of each operator that fell back, by its recorded name."""

    def __init__(
        self, graph: Graph, device: OpenDevice, options: Mapping[str, Any], fallback: bool
    ) -> None:
        model, settings, name = model_of(graph), device.settings, device.info.name
        with warnings.catch_warnings(action="ignore"):
            self._compiled = nnhal.compile(
                model,
                options=nnhal.Options(
                    devices=[name],
                    fallback=fallback,
                    threads=settings.threads,
                    driver_options={device.info.driver: dict(options)},
                    precision=nnhal.Precision(settings.precision),
                    preference=nnhal.Preference(settings.preference),
                ),
            )
        report, sources = self._compiled.report, {op.name: op.source for op in model.ops}
        if name in report.skipped_devices:
            raise nnhal.DriverError(report.skipped_devices[name])
        self.used = any(entry.device == name for entry in report.partitions)
        self.elsewhere = {
            sources[op] or op: entry.device
            for entry in report.partitions
            if entry.device != name
            for op in entry.ops
        }

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        return list(self._compiled.run({f"x{i}": x for i, x in enumerate(inputs)}).values())
