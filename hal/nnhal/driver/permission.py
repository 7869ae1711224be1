"""What certificates allow a device to run."""

import json
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from nnhal.driver.access import OpenDevice
from nnhal.driver.certificate import Certificate
from nnhal.driver.identity import LINKED_IN, code_digest
from nnhal.driver.signing import public_key
from nnhal.errors import InvalidArgumentError
from nnhal.graph.nodes import Node
from nnhal.ops.cases.calibration import type_name


def element_type(node: Node) -> str:
    """The type under which cases and certificates file the node, such as `float32` or `qint8`."""
    return type_name((*node.inputs, *node.outputs)[node.typed_by].type)


class Certificates:
    """Those of a model's options. With `certifiers`, one of these keys must have signed each."""

    def __init__(self, paths: Sequence[Path], certifiers: Sequence[Path]) -> None:
        self.given = {path: Certificate.load(path) for path in paths}
        # By device name.
        self.applied: dict[str, dict[Path, Certificate]] = {}
        keys = list(map(public_key, certifiers))
        for path, certificate in self.given.items():
            if keys and certificate.signer() not in keys:
                raise InvalidArgumentError(f"none of the certifiers has signed {path}")

    def permit(self, device: OpenDevice) -> Callable[[Node], str | None] | None:
        """None if none is for the device. Else a function that says why a node is barred."""
        name = device.info.name
        # One may be for each instruction set or build that a fleet has.
        changes = {p: difference(c, device) for p, c in self.given.items() if c.device == name}
        if not changes:
            return None
        if all(changes.values()):
            path, change = next(iter(changes.items()))
            raise InvalidArgumentError(
                f"the certificate {path} no longer matches device '{name}': {change}. "
                "Certify it again with `nnhal conform`."
            )
        matching = {path: self.given[path] for path, change in changes.items() if not change}
        for path, certificate in matching.items():
            if certificate.breaches or not any(entry.passed for entry in certificate.operators):
                failed = ", ".join(certificate.breaches)
                problem = f"broke the driver contract ({failed})" if failed else "passed no case"
                raise InvalidArgumentError(
                    f"by the certificate {path}, device '{name}' {problem}. "
                    "Leave the device out, or certify a repaired driver."
                )
        self.applied[name] = matching
        judges = [_judge(found, device.settings.precision) for found in matching.values()]
        return lambda node: next(filter(None, (judge(node) for judge in judges)), None)

    def lack(self, device: str) -> str | None:
        """Why the device does not count as certified, where that is demanded."""
        if not (applied := self.applied.get(device)):
            return "it has no certificate"
        current = any(not certificate.outdated for certificate in applied.values())
        return None if current else "its certificate is of an earlier suite"

    def remarks(self) -> Iterator[tuple[Certificate, str]]:
        """On those that are outdated, or apply to no device."""
        for path, found in self.given.items():
            if path not in self.applied.get(found.device, ()):
                whose = "another build of " * (found.device in self.applied)
                subject = f"{whose}'{found.device}'"
                yield found, f"the certificate {path} matches no device in use: it is for {subject}"
            elif found.outdated:
                versions = f"suite {found.suite_version}, and this is suite {found.SUITE_VERSION}"
                yield found, f"the certificate {path} is of {versions}; certify the device again"


def difference(certificate: Certificate, device: OpenDevice) -> str | None:
    """What keeps the certificate from matching the device, under its settings."""
    behaviour = certificate.precisions.get(device.settings.precision)
    traits = device.traits()
    facts = {
        "the driver's version": (certificate.driver_version, device.driver.version),
        **_code(certificate, device),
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


def _code(certificate: Certificate, device: OpenDevice) -> dict[str, tuple[object, object]]:
    """A driver that is linked in has no file of its own, and is known by its `build_id`."""
    digests = certificate.driver_digest, code_digest(device.driver)
    if any(digest.startswith(LINKED_IN) for digest in digests):
        return {"the driver's build": (certificate.driver_build or None, device.info.build_id)}
    return {"the digest of the driver's code": digests}


def _judge(certificate: Certificate, precision: str) -> Callable[[Node], str | None]:
    entries = {(entry.operator, entry.type): entry for entry in certificate.operators}

    def judge(node: Node) -> str | None:
        subject = f"{node.op.name} on {element_type(node)}"
        entry = entries.get((node.op.name, element_type(node)))
        if entry is not None and entry.failed:
            return f"by its certificate, it failed {subject}"
        if entry is None or (passed := entry.passed_under(precision)) < 1:
            return f"its certificate does not cover {subject}"
        if passed < certificate.LEAST_CASES:
            return f"its certificate has too few cases of {subject}"
        types = {type_name(value.type) for value in node.inputs + node.outputs}
        if others := sorted(types.difference(entry.tensor_types)):
            return f"its certificate does not cover {subject} with {', '.join(others)}"
        return None

    return judge
