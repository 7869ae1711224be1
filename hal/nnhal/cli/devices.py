"""`nnhal devices`."""

import argparse
from dataclasses import asdict

from nnhal.cli import flags
from nnhal.cli.console import show
from nnhal.compiler.report import table
from nnhal.driver.registry import survey

help = "list the usable devices, and say why other drivers have none"


def configure(parser: argparse.ArgumentParser) -> None:
    flags.add_json(parser)


def run(args: argparse.Namespace) -> int:
    usable, absent = survey()
    rows = [(d.name, d.kind, d.version, d.feature_level, d.description) for d in usable]
    lines = table(["device", "kind", "version", "feature level", "description"], rows)
    result = {"devices": [asdict(device) for device in usable], "unavailable": absent}
    show(args, result, [*lines, *absent.values()])
    return 0
