"""`nnhal certificate`."""

import argparse
from collections.abc import Iterator
from pathlib import Path

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.cli.remote import add_remote, subject_of
from nnhal.compiler.options import Options, Precision
from nnhal.driver.access import OpenDevice
from nnhal.driver.certificate import Certificate
from nnhal.driver.contract import Settings
from nnhal.driver.permission import difference
from nnhal.driver.signing import PrivateKey, public_key
from nnhal.errors import DeviceUnavailableError, InvalidArgumentError

help = "show, sign or verify a certificate"

_ACTIONS = {
    "show": "print what a certificate says",
    "sign": "sign a certificate with an Ed25519 key",
    "verify": "fail unless a certificate is sound, current, of no failed run, and signed as asked",
}


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    for name, about in _ACTIONS.items():
        action = actions.add_parser(name, help=about, description=about)
        add = action.add_argument
        add("file", type=Path, metavar="FILE")
        if name == "sign":
            add("--key", type=Path, required=True, metavar="FILE", help="a private key, in PEM")
            add("-o", "--output", type=Path, required=True, metavar="FILE", help="the signed copy")
        if name == "verify":
            about = "a public key, in PEM, of which one must have signed it; repeatable"
            add("--key", type=Path, action="append", default=[], metavar="FILE", help=about)
            add("--match", action="store_true", help="it must also match its device, as it is now")
            add_remote(action)
        flags.add_json(action)


def run(args: argparse.Namespace) -> int:
    certificate = Certificate.load(args.file)
    if args.action == "sign":
        certificate.signer()
        certificate = certificate.signed(PrivateKey(args.key))
        certificate.save(args.output)
    problems, signer = [], None
    try:
        signer = certificate.signer()
    except InvalidArgumentError:
        problems.append("it has been changed since it was signed")
    signature = f"by {signer}" if signer else "FALSE" if problems else "none"
    lines = [*_lines(certificate), f"signature: {signature}"]
    if args.action == "verify":
        problems += _problems(args, certificate, signer)
        unknown = "; without --key, anyone may have made it" * (not args.key)
        lines += [] if problems else [f"VERIFIED{unknown}"]
    lines += [f"NOT VALID: {problem}" for problem in problems]
    facts = {"outdated": certificate.outdated, "signer": signer, "problems": problems}
    show(args, certificate.model_dump(mode="json") | facts, lines)
    return int(bool(problems))


def _problems(args: argparse.Namespace, found: Certificate, signer: str | None) -> Iterator[str]:
    if args.key and signer not in list(map(public_key, args.key)):
        yield "none of the given keys has signed it"
    if found.verdict == "failed":
        yield "the device failed"
    if found.outdated:
        yield f"it is of suite {found.suite_version}, and this is suite {found.SUITE_VERSION}"
    if args.match or args.remote:
        try:
            with subject_of(args, Options(devices=[found.device])) as subject, subject.in_use():
                for precision in Precision:
                    device = OpenDevice(found.device)
                    options = device.driver.checked_options(found.options, {})
                    device.settings = Settings(precision.value, options=options)
                    if change := difference(found, device):
                        yield f"it does not match the device: {change}"
                        return
        except DeviceUnavailableError as error:
            yield f"it matches no device: {error}"


def _lines(found: Certificate) -> Iterator[str]:
    yield f"device: {found.device} {found.driver_version}"
    yield f"verdict: {'; '.join([found.verdict, *found.remarks])}"
    yield f"date: {found.date or 'not recorded'}"
    yield f"suite: {found.suite_version}{' (outdated)' * found.outdated}, seed {found.seed}"
    yield f"profiles: {', '.join(found.profiles) or 'none'}"
    yield f"cases: {', '.join(f'{count:,} {kind}' for kind, count in found.counts.items())}"
    yield f"code: {found.driver_digest}"
    yield f"options: {found.options or 'none'}"
    for precision, behaviour in found.precisions.items():
        deviations = ", ".join(behaviour.deviations) or "none"
        yield f"{precision}: {behaviour.fingerprint}; deviations: {deviations}"
    if found.breaches:
        yield f"broke the contract, and may run nothing: {', '.join(found.breaches)}"
        return
    groups: dict[tuple[str, str], list[str]] = {}
    for entry in found.operators:
        enough = entry.passed_under("exact") >= found.LEAST_CASES
        if entry.failed or entry.passed:
            status = "failed" if entry.failed else "permitted" if enough else "too few cases"
            groups.setdefault((status, entry.type), []).append(entry.operator)
    for (status, type), names in sorted(groups.items()):
        yield f"{status} on {type}: {' '.join(sorted(names))}"
