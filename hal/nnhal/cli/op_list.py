"""`nnhal op list`."""

import argparse
import inspect
from collections.abc import Iterator, Sequence
from typing import Any

from nnhal.adapter.custom import model_of
from nnhal.cli.console import show
from nnhal.driver.access import OpenDevice
from nnhal.driver.graphs import graph_of
from nnhal.driver.registry import survey
from nnhal.errors import Error, InvalidArgumentError, InvalidModelError, UnsupportedError
from nnhal.graph import custom
from nnhal.graph.nodes import Graph, Operator
from nnhal.graph.operator import Composite
from nnhal.ops.cases.examples import sample_of

_SAMPLES = 4


def run(args: argparse.Namespace) -> int:
    names = args.names or custom.names()
    records, errors = [], {}
    usable, absent = survey() if names else ([], {})
    devices = [OpenDevice(device.name) for device in usable if device.kind != "tool"]
    for name in names:
        try:
            custom.find(name)
            records += [_record(cls, devices, absent) for cls in custom.versions(name).values()]
        except Error as error:
            errors[name] = str(error)
    lines = [line for record in records for line in _describe(record)]
    result = {"operators": records, "errors": errors}
    show(args, result, lines or ["no usable custom operator is installed"])
    if errors:
        raise UnsupportedError("\n".join(errors.values()))
    return 0


def _samples(definition: type[Operator]) -> Iterator[Graph]:
    for dtype in definition.dtypes:
        for seed in range(_SAMPLES):
            try:
                sample = sample_of(definition, str(dtype), seed)
            except InvalidModelError:
                break
            yield graph_of(model_of(sample.op, [(x.data.dtype, x.shape) for x in sample.operands]))


def _claims(device: OpenDevice, definition: type[Operator], graphs: Sequence[Graph]) -> bool:
    if not graphs:
        # With no case to ask about, only the declarations can tell.
        driver = device.info.driver
        return driver == "reference" or definition.kernel_for(driver) is not None
    try:
        return any(device.support(graph) == [None] for graph in graphs)
    except InvalidArgumentError:
        raise
    except Error:
        # A broken driver is no fault of the operator.
        return False


def _record(
    definition: type[Operator], devices: Sequence[OpenDevice], absent: dict[str, str]
) -> dict[str, Any]:
    graphs = list(_samples(definition))
    operands = [operand.name for operand in definition.operands()]
    drivers = {device.info.driver for device in devices}
    return {
        "name": definition.name,
        "version": definition.version,
        "package": custom.package_of(definition.name),
        "path": inspect.getfile(definition),
        "inputs": operands,
        "attributes": {a.name: a.kind + "[]" * a.many for a in definition.schema()},
        "dtypes": list(map(str, definition.dtypes)),
        "decomposition": issubclass(definition, Composite),
        "kernels": [
            {
                "driver": kernel.driver,
                "dtypes": list(map(str, kernel.dtypes)),
                "layouts": {name: kernel.layouts.get(name, "dense") for name in operands},
                "path": kernel.path,
                "unavailable": None
                if kernel.driver in drivers
                else absent.get(kernel.driver, f"driver '{kernel.driver}' is not installed"),
            }
            for kernel in definition.kernels
        ],
        "devices": [device.info.name for device in devices if _claims(device, definition, graphs)],
        "mappings": [{"framework": m.framework, "name": m.name} for m in definition.mappings],
    }


def _describe(record: dict[str, Any]) -> Iterator[str]:
    attributes = (f"{name}: {kind}" for name, kind in record["attributes"].items())
    signature = f"{record['name']}({', '.join([*record['inputs'], *attributes])})"
    yield f"{signature}, version {record['version']}, from {record['package'] or record['path']}"
    others = "; any other through its decomposition" * record["decomposition"]
    yield f"  devices   {', '.join(record['devices']) or 'none'}{others}"
    for kernel in record["kernels"]:
        layouts = ", ".join(dict.fromkeys(kernel["layouts"].values()))
        problem = f" ({kernel['unavailable']})" if kernel["unavailable"] else ""
        yield f"  kernel    {kernel['driver']}: {', '.join(kernel['dtypes'])}; {layouts}{problem}"
    for mapping in record["mappings"]:
        yield f"  mapping   {mapping['framework']}: {mapping['name']}"
