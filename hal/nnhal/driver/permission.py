"""What certificates allow a device to run."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path

from nnhal.driver.access import OpenDevice
from nnhal.driver.certificate import Certificate
from nnhal.driver.identity import code_digest
from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Node
from nnhal.ops.cases.calibration import type_name


def element_type(node: Node) -> str:
    """The type under which cases and certificates file the node, such as `float32` or `qint8`."""
    return type_name((*node.inputs, *node.outputs)[node.typed_by].type)


def permits(paths: Sequence[Path], device: OpenDevice) -> Callable[[Node], str | None] | None:
    """None if no certificate is for the device. Else a function that says why a node is barred."""
    loaded = [(path, Certificate.load(path)) for path in paths]
    own = [(path, found) for path, found in loaded if found.device == device.info.name]
    if not own:
        return None
    # One may be for each instruction set or build that a fleet has.
    differences = [_difference(certificate, device) for _, certificate in own]
    if all(differences):
        raise InvalidArgumentError(
            f"the certificate {own[0][0]} no longer matches device '{device.info.name}': "
            f"{differences[0]}. Certify it again with `nnhal conform`."
        )
    current = [pair for pair, difference in zip(own, differences, strict=True) if not difference]
    for path, certificate in current:
        if certificate.breaches or not any(entry.passed for entry in certificate.operators):
            failed = ", ".join(certificate.breaches)
            problem = f"broke the driver contract ({failed})" if failed else "passed no case"
            raise InvalidArgumentError(
                f"by the certificate {path}, device '{device.info.name}' {problem}. "
                "Leave the device out, or certify a repaired driver."
            )
    judges = [_judge(certificate, device.settings.precision) for _, certificate in current]
    return lambda node: next(filter(None, (judge(node) for judge in judges)), None)


def _difference(certificate: Certificate, device: OpenDevice) -> str | None:
    behaviour = certificate.precisions.get(device.settings.precision)
    traits = device.traits()
    facts = {
        "the driver's version": (certificate.driver_version, device.driver.version),
        "the digest of the driver's code": (
            certificate.driver_digest,
            code_digest(device.driver),
        ),
        "the driver's options": (
            certificate.options,
            json.loads(json.dumps(dict(device.settings.options), default=str)),
        ),
        "the fingerprint": (behaviour and behaviour.fingerprint, traits.fingerprint),
        "the list of deviations": (
            behaviour and sorted(behaviour.deviations),
            sorted(str(deviation.name).lower() for deviation in traits.deviations),
        ),
    }
    changed = (f"{what} changed from {a!r} to {b!r}" for what, (a, b) in facts.items() if a != b)
    return next(changed, None)


def _judge(certificate: Certificate, precision: str) -> Callable[[Node], str | None]:
    entries = {(entry.operator, entry.type): entry for entry in certificate.operators}

    def judge(node: Node) -> str | None:
        subject = f"{node.op.name} on {element_type(node)}"
        entry = entries.get((node.op.name, element_type(node)))
        if entry is not None and entry.failed:
            return f"by its certificate, it failed {subject}"
        if entry is None or entry.passed == entry.relaxed * (precision == "exact"):
            return f"its certificate does not cover {subject}"
        types = {type_name(value.type) for value in node.inputs + node.outputs}
        if others := sorted(types.difference(entry.tensor_types)):
            return f"its certificate does not cover {subject} with {', '.join(others)}"
        return None

    return judge
